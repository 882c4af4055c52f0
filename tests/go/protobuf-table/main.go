// Command protobuf-table writes the table from which watchkeep-client decodes Kubernetes' protobuf.
// It reads the source of k8s.io/api for each release, and compiles none of it.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"

	"watchkeep/tests/go/committed"
)

// output is relative to the module's root, where `go -C tests/go run` starts the program.
const output = "../../client/src/format/protobuf/table.txt"

// releases has one module version for each Kubernetes version that k8s-openapi offers, oldest first.
var releases = []string{"v0.33.13", "v0.34.13", "v0.35.12", "v0.36.8", "v0.37.4"}

const header = `# Kubernetes' built-in kinds as protobuf messages. Do not edit: run "go -C tests/go run ./protobuf-table".
# Made from the Go types of k8s.io/api and k8s.io/apimachinery %s,
# which are copyright The Kubernetes Authors and under the Apache License 2.0.
#
# A message is its name, followed by its apiVersion if it is a kind. Each field is: number, JSON name, shape, type.
#   one      JSON has it whenever the wire has it
#   nonzero  JSON leaves out a zero value
#   list     it is repeated
#   map      it is repeated, with a string as field 1 and the value as field 2
#   inline   JSON has its fields in the message that holds it
`

func main() {
	log.SetFlags(0)
	check := flag.Bool("check", false, "write nothing, and fail if the table would change")
	flag.Parse()
	if err := generate(*check); err != nil {
		log.Fatal(err)
	}
}

func generate(check bool) error {
	var tables []table
	for _, release := range releases {
		modules := map[string]string{}
		for _, module := range []string{"k8s.io/api", "k8s.io/apimachinery"} {
			folder, err := download(module + "@" + release)
			if err != nil {
				return err
			}
			modules[module] = folder
		}
		messages, err := readRelease(modules)
		if err != nil {
			return fmt.Errorf("%s: %w", release, err)
		}
		tables = append(tables, messages)
	}
	text := fmt.Sprintf(header, strings.Join(releases, ", ")) + merge(tables).String()
	return committed.Save(output, []byte(text), check)
}

func download(module string) (string, error) {
	command := exec.Command("go", "mod", "download", "-json", module)
	// Outside our module, whose go.sum would otherwise grow.
	command.Dir, command.Stderr = os.TempDir(), os.Stderr
	answer, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("downloading %s: %w: %s", module, err, answer)
	}
	var downloaded struct{ Dir string }
	err = json.Unmarshal(answer, &downloaded)
	return downloaded.Dir, err
}
