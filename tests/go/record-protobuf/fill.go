package main

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// filler gives fields random values, with a liking for those at which the two encodings could part.
type filler struct {
	*rand.Rand
	// The chance, in percent, that a field is filled at all.
	density int
	// The structs that are being filled. The table leaves out a field that repeats one.
	within []reflect.Type
}

func pick[T any](f filler, choices ...T) T {
	return choices[f.IntN(len(choices))]
}

func (f filler) text() string {
	plain := string(rune('a'+f.IntN(26))) + string(rune('a'+f.IntN(26)))
	return pick(f, plain, plain, plain, plain, "", "é<\"\\\n😀", "a\xf0\x9f\x98b\xff")
}

func (f filler) time() time.Time {
	return time.Unix(pick(f, 0, -1, f.Int64N(1<<32)), f.Int64N(1e9))
}

func (f filler) json() []byte {
	return []byte(pick(f, `{}`, `{"f:a":{".":{}}}`, `{"a":[1,-2.5,true,"é"]}`))
}

func (f filler) fill(value reflect.Value) {
	switch target := value.Addr().Interface().(type) {
	case *metav1.TypeMeta:
	case *metav1.Time:
		target.Time = f.time()
	case *metav1.MicroTime:
		target.Time = f.time()
	case *metav1.FieldsV1:
		_ = target.UnmarshalJSON(f.json())
	case *runtime.RawExtension:
		target.Raw = f.json()
	case *resource.Quantity:
		*target = resource.MustParse(pick(f, "0", "0.5", "64Mi", "-3", "1e9"))
	case *intstr.IntOrString:
		*target = pick(f, intstr.FromInt32(0), intstr.FromInt32(-f.Int32()), intstr.FromString(f.text()))
	case *[]byte:
		*target = []byte(f.text())
	default:
		f.fillByKind(value)
	}
}

func (f filler) fillByKind(value reflect.Value) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(f.text())
	case reflect.Bool:
		value.SetBool(pick(f, true, false))
	case reflect.Int32:
		value.SetInt(pick[int64](f, 0, 1, -1, 300, math.MinInt32, math.MaxInt32))
	case reflect.Int64:
		value.SetInt(pick[int64](f, 0, 1, -1, 300, math.MinInt64, math.MaxInt64))
	case reflect.Pointer:
		value.Set(f.filled(value.Type().Elem()).Addr())
	case reflect.Slice:
		if slices.Contains(f.within, value.Type().Elem()) {
			return
		}
		for range pick(f, 1, 1, 1, 2) {
			value.Set(reflect.Append(value, f.filled(value.Type().Elem())))
		}
	case reflect.Map:
		value.Set(reflect.MakeMap(value.Type()))
		for range pick(f, 1, 2) {
			value.SetMapIndex(f.filled(value.Type().Key()), f.filled(value.Type().Elem()))
		}
	case reflect.Struct:
		f.within = append(f.within, value.Type())
		for n := range value.NumField() {
			if f.IntN(100) < f.density {
				f.fill(value.Field(n))
			}
		}
	default:
		panic("cannot fill a " + value.Type().String())
	}
}

func (f filler) filled(of reflect.Type) reflect.Value {
	value := reflect.New(of).Elem()
	f.fill(value)
	return value
}
