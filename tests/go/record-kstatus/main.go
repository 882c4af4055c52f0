// Command record-kstatus writes seeded random objects, one on each line, with the verdict of kstatus on each.
package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"log"
	"math/rand/v2"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"watchkeep/tests/go/committed"
)

type recorded struct {
	Verdict status.Status   `json:"verdict"`
	Object  json.RawMessage `json:"object"`
}

func main() {
	log.SetFlags(0)
	check := flag.Bool("check", false, "write nothing, and fail if the recording would change")
	flag.Parse()

	var recording bytes.Buffer
	random := generator{rand.New(rand.NewPCG(1, 1))}
	for _, kind := range kinds {
		for range kind.objects {
			line, err := judge(random.object(kind))
			if err == nil {
				err = json.NewEncoder(&recording).Encode(line)
			}
			if err != nil {
				log.Fatal(err)
			}
		}
	}
	if err := committed.Save("../../runtime/tests/vectors/kstatus.jsonl", recording.Bytes(), *check); err != nil {
		log.Fatal(err)
	}
}

// judge decodes the object as a client would, so that its numbers have the types that kstatus expects.
func judge(object fields) (recorded, error) {
	text, err := json.Marshal(object)
	if err != nil {
		return recorded{}, err
	}
	var decoded unstructured.Unstructured
	if err := decoded.UnmarshalJSON(text); err != nil {
		return recorded{}, err
	}
	result, err := status.Compute(&decoded)
	if err != nil {
		// This is what kstatus's own poller reports for an error.
		return recorded{status.UnknownStatus, text}, nil
	}
	return recorded{result.Status, text}, nil
}
