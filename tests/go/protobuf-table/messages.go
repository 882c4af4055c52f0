package main

import (
	"fmt"
	"go/ast"
	"go/types"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

const meta = "k8s.io/apimachinery/pkg/apis/meta/v1"

// scalars are Go's own types that the decoder knows, by the same names.
var scalars = []string{"string", "bool", "int32", "int64"}

// customJSON names the types whose own MarshalJSON the decoder imitates. Any other such type stops the generator.
var customJSON = map[typeName]string{
	{meta, "Time"}:      "time",
	{meta, "MicroTime"}: "microtime",
	{meta, "FieldsV1"}:  "json",
	{"k8s.io/apimachinery/pkg/runtime", "RawExtension"}:    "json",
	{"k8s.io/apimachinery/pkg/api/resource", "Quantity"}:   "quantity",
	{"k8s.io/apimachinery/pkg/util/intstr", "IntOrString"}: "intorstring",
}

type reader struct {
	source
	table table
}

// readRelease finds the kinds that can be listed, and all the messages in them.
func readRelease(modules map[string]string) (table, error) {
	r := reader{source{modules, map[string]*goPackage{}}, table{}}
	roots := map[typeName]string{{meta, "Status"}: "v1", {meta, "PartialObjectMetadata"}: "meta.k8s.io/v1"}
	folders, err := filepath.Glob(filepath.Join(modules["k8s.io/api"], "*", "v[0-9]*"))
	if err != nil {
		return nil, err
	}
	for _, folder := range folders {
		version := filepath.Base(folder)
		pkg := path.Join("k8s.io/api", filepath.Base(filepath.Dir(folder)), version)
		loaded, err := r.load(pkg)
		if err != nil {
			return nil, err
		}
		for name := range loaded.types {
			if loaded.group != nil && loaded.messages[name+"List"] && hasMetadata(loaded.types[name]) {
				roots[typeName{pkg, name}] = path.Join(*loaded.group, version)
			}
		}
	}
	for root, apiVersion := range roots {
		_, name, err := r.named(root)
		if err != nil {
			return nil, err
		}
		r.table[name].apiVersion = apiVersion
	}
	return r.table, nil
}

// hasMetadata tells whether field 1 of the type is an ObjectMeta, as the decoder expects of a kind.
func hasMetadata(d *declaration) bool {
	definition, ok := d.definition.(*ast.StructType)
	return ok && slices.ContainsFunc(definition.Fields.List, func(f *ast.Field) bool {
		name, _ := d.resolve(f.Type)
		return name == typeName{meta, "ObjectMeta"} && strings.Contains(f.Tag.Value, `protobuf:"bytes,1,`)
	})
}

// typeOf gives the shape and value of a field of this Go type, if it had no tags.
func (r *reader) typeOf(within *declaration, expression ast.Expr) (shape, string, error) {
	written := types.ExprString(expression)
	if written == "[]byte" {
		return one, "bytes", nil
	}
	if slices.Contains(scalars, written) {
		return one, written, nil
	}
	if name, ok := within.resolve(expression); ok {
		return r.named(name)
	}
	var outer shape
	switch container := expression.(type) {
	case *ast.ArrayType:
		outer, expression = list, container.Elt
	case *ast.MapType:
		if _, key, err := r.typeOf(within, container.Key); err != nil || key != "string" {
			return "", "", fmt.Errorf("the keys of %s are not strings", written)
		}
		outer, expression = mapped, container.Value
	default:
		return "", "", fmt.Errorf("the decoder cannot read %s", written)
	}
	inner, value, err := r.typeOf(within, expression)
	if err == nil && inner != one {
		err = fmt.Errorf("the decoder cannot read %s", written)
	}
	return outer, value, err
}

func (r *reader) named(name typeName) (shape, string, error) {
	if value, ok := customJSON[name]; ok {
		return one, value, nil
	}
	loaded, err := r.load(name.pkg)
	if err != nil {
		return "", "", err
	}
	declared := loaded.types[name.name]
	if declared == nil || loaded.customJSON[name.name] {
		return "", "", fmt.Errorf("the decoder cannot read %v", name)
	}
	if definition, ok := declared.definition.(*ast.StructType); ok {
		value, err := r.message(declared, definition)
		return one, value, err
	}
	if _, isName := declared.resolve(declared.definition); isName || !loaded.messages[name.name] {
		return r.typeOf(declared, declared.definition)
	}
	if types.ExprString(declared.definition) == "[]string" {
		return one, "strings", nil
	}
	return "", "", fmt.Errorf("the decoder cannot read %v", name)
}

func (r *reader) message(d *declaration, definition *ast.StructType) (string, error) {
	name := path.Base(path.Dir(d.pkg)) + "." + path.Base(d.pkg) + "." + d.name
	if r.table[name] != nil {
		return name, nil
	}
	m := &message{fields: map[int]field{}}
	r.table[name] = m
	for _, f := range definition.Fields.List {
		// A kind and version travel outside the message.
		if typeName, _ := d.resolve(f.Type); typeName.pkg == meta && typeName.name == "TypeMeta" {
			continue
		}
		number, field, err := r.field(d, f)
		if err != nil {
			return "", fmt.Errorf("%s, field %v: %w", name, f.Names, err)
		}
		m.fields[number] = field
	}
	return name, nil
}

func (r *reader) field(within *declaration, f *ast.Field) (int, field, error) {
	if f.Tag == nil {
		return 0, field{}, fmt.Errorf("it has no tags")
	}
	tags := reflect.StructTag(unquote(f.Tag))
	json := strings.Split(tags.Get("json"), ",")
	number, err := strconv.Atoi(strings.Split(tags.Get("protobuf")+",", ",")[1])
	if err != nil {
		return 0, field{}, err
	}
	target, isPointer := withoutPointer(f.Type)
	shape, value, err := r.typeOf(within, target)
	isScalar := shape == one && !isPointer && (value == "bytes" || slices.Contains(scalars, value))
	switch {
	case err != nil:
	case json[0] == "" && len(f.Names) == 0:
		json[0], shape = "-", inline
	case json[0] == "" || json[0] == "-":
		err = fmt.Errorf("it has no JSON name")
	case slices.Contains(json, "omitzero") && value != "time":
		err = fmt.Errorf("the decoder does not know omitzero")
	case slices.Contains(json, "omitempty") && isScalar:
		shape = nonzero
	}
	return number, field{json[0], shape, value}, err
}
