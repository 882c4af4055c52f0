// Command record-protobuf encodes seeded random objects of every built-in kind, both as JSON and as protobuf.
// client/tests/vectors/README.md has the format.
package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"watchkeep/tests/go/committed"
)

type recordedList struct {
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	JSON       runtime.Object `json:"json"`
	Protobuf   []byte         `json:"protobuf"`
}

func main() {
	log.SetFlags(0)
	check := flag.Bool("check", false, "write nothing, and fail if the recording would change")
	out := flag.String("out", "../../client/tests/vectors/protobuf.jsonl", "where to write")
	objects := flag.Int("objects", 1, "objects of each kind")
	flag.Parse()

	var recording bytes.Buffer
	known := scheme.Scheme.AllKnownTypes()
	byName := func(a, b schema.GroupVersionKind) int { return strings.Compare(a.String(), b.String()) }
	for _, kind := range slices.SortedFunc(maps.Keys(known), byName) {
		if !strings.HasPrefix(known[kind].PkgPath(), "k8s.io/api/") || !isListed(kind) {
			continue
		}
		list, err := randomList(kind, *objects)
		if err == nil {
			err = json.NewEncoder(&recording).Encode(list)
		}
		if err != nil {
			log.Fatalf("%v: %v", kind, err)
		}
	}
	if err := committed.Save(*out, recording.Bytes(), *check); err != nil {
		log.Fatal(err)
	}
}

func listOf(kind schema.GroupVersionKind) schema.GroupVersionKind {
	return kind.GroupVersion().WithKind(kind.Kind + "List")
}

func isListed(kind schema.GroupVersionKind) bool {
	return scheme.Scheme.Recognizes(listOf(kind))
}

func randomList(kind schema.GroupVersionKind, objects int) (*recordedList, error) {
	list, err := scheme.Scheme.New(listOf(kind))
	if err != nil {
		return nil, err
	}
	var seed [32]byte
	copy(seed[:], kind.Kind+kind.Version+kind.Group)
	random := rand.New(rand.NewChaCha8(seed))
	var items []runtime.Object
	for n := range objects {
		item := reflect.New(scheme.Scheme.AllKnownTypes()[kind])
		// From half full to full, so that a large run reaches the deepest fields.
		filler{Rand: random, density: 50 + (n+3)%6*10}.fill(item.Elem())
		items = append(items, item.Interface().(runtime.Object))
	}
	if err := meta.SetList(list, items); err != nil {
		return nil, err
	}
	list.GetObjectKind().SetGroupVersionKind(listOf(kind))

	// A server sends what it has read back from etcd, where an empty list or map has become nil.
	serializer := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	stored, err := runtime.Encode(serializer, list)
	if err != nil {
		return nil, err
	}
	if list, err = runtime.Decode(serializer, stored); err != nil {
		return nil, fmt.Errorf("reading back: %w", err)
	}
	list.GetObjectKind().SetGroupVersionKind(listOf(kind))
	sent, err := runtime.Encode(serializer, list)
	return &recordedList{kind.GroupVersion().String(), kind.Kind, list, sent}, err
}
