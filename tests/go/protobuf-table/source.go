package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"strconv"
	"strings"
)

// A typeName is a Go type's package path and name.
type typeName struct{ pkg, name string }

// A declaration is a named type, with what is needed to resolve the names in it.
type declaration struct {
	typeName
	definition ast.Expr
	// Package paths by the names under which the type's file imports them.
	imports map[string]string
}

type goPackage struct {
	types map[string]*declaration
	// Types that have their own MarshalJSON, and types that are messages on the wire.
	customJSON, messages map[string]bool
	// The constant GroupName, if the package has it.
	group *string
}

// source parses the packages of one release as they are needed.
type source struct {
	// Each module's folder.
	modules  map[string]string
	packages map[string]*goPackage
}

func (s *source) load(pkg string) (*goPackage, error) {
	if loaded, ok := s.packages[pkg]; ok {
		return loaded, nil
	}
	segments := strings.Split(pkg, "/")
	root, ok := s.modules[path.Join(segments[:min(2, len(segments))]...)]
	if !ok {
		return nil, fmt.Errorf("%s is in no module that was read", pkg)
	}
	files, err := filepath.Glob(filepath.Join(root, path.Join(segments[2:]...), "*.go"))
	if err != nil {
		return nil, err
	}
	loaded := &goPackage{types: map[string]*declaration{}, customJSON: map[string]bool{}, messages: map[string]bool{}}
	for _, name := range files {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		loaded.add(pkg, file)
	}
	s.packages[pkg] = loaded
	return loaded, nil
}

func (p *goPackage) add(pkg string, file *ast.File) {
	imports := map[string]string{}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.ImportSpec:
			imported := unquote(node.Path)
			if node.Name != nil {
				imports[node.Name.Name] = imported
			} else {
				imports[path.Base(imported)] = imported
			}
		case *ast.TypeSpec:
			p.types[node.Name.Name] = &declaration{typeName{pkg, node.Name.Name}, node.Type, imports}
		case *ast.ValueSpec:
			if node.Names[0].Name == "GroupName" {
				group := unquote(node.Values[0].(*ast.BasicLit))
				p.group = &group
			}
		case *ast.FuncDecl:
			p.addMethod(node)
			return false
		}
		return true
	})
}

func (p *goPackage) addMethod(function *ast.FuncDecl) {
	if function.Recv == nil {
		return
	}
	receiver, _ := withoutPointer(function.Recv.List[0].Type)
	if name, ok := receiver.(*ast.Ident); ok {
		switch function.Name.Name {
		case "MarshalJSON":
			p.customJSON[name.Name] = true
		case "MarshalToSizedBuffer":
			p.messages[name.Name] = true
		}
	}
}

// resolve gives the name that expression has in this declaration, if it is a name.
func (d *declaration) resolve(expression ast.Expr) (typeName, bool) {
	switch expression := expression.(type) {
	case *ast.Ident:
		return typeName{d.pkg, expression.Name}, true
	case *ast.SelectorExpr:
		return typeName{d.imports[expression.X.(*ast.Ident).Name], expression.Sel.Name}, true
	}
	return typeName{}, false
}

func withoutPointer(expression ast.Expr) (target ast.Expr, wasPointer bool) {
	if pointer, ok := expression.(*ast.StarExpr); ok {
		return pointer.X, true
	}
	return expression, false
}

// unquote cannot fail on a string literal that the parser has accepted.
func unquote(literal *ast.BasicLit) string {
	text, _ := strconv.Unquote(literal.Value)
	return text
}
