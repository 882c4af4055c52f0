// Command record-config records what client-go makes of kubeconfigs and proxy settings.
// It connects to nothing and runs no exec plugin. client/tests/vectors/README.md has the format.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"path/filepath"

	"watchkeep/tests/go/committed"
)

// vectors is relative to the module's root, where `go -C tests/go run` starts the program.
const vectors = "../../client/tests/vectors"

func main() {
	log.SetFlags(0)
	check := flag.Bool("check", false, "write nothing, and fail if the recording would change")
	judge := flag.String("judge", "", "internal: judge one case of this kind, read from standard input")
	flag.Parse()

	var err error
	switch *judge {
	case "":
		err = record(*check)
	case kubeconfigKind:
		err = answer(judgeKubeconfig)
	case proxyKind:
		err = answer(judgeProxy)
	default:
		err = fmt.Errorf("no such kind of case: %q", *judge)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func record(check bool) error {
	pki, err := readPKI(filepath.Join(vectors, "pki"))
	if err != nil {
		return err
	}
	kubeconfigs := kubeconfigCases(pki)
	for _, c := range kubeconfigs {
		if err := c.record(pki); err != nil {
			return fmt.Errorf("%s: %w", c.Name, err)
		}
	}
	proxies := proxyCases()
	for _, c := range proxies {
		if err := c.record(); err != nil {
			return fmt.Errorf("%s: %w", c.Name, err)
		}
	}
	return errors.Join(save("kubeconfigs.json", kubeconfigs, check), save("proxies.json", proxies, check))
}

func save(name string, cases any, check bool) error {
	var recording bytes.Buffer
	encoder := json.NewEncoder(&recording)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(cases); err != nil {
		return err
	}
	return committed.Save(filepath.Join(vectors, name), recording.Bytes(), check)
}
