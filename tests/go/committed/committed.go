// Package committed keeps generated files that are in the repository up to date.
package committed

import (
	"bytes"
	"fmt"
	"os"
)

// Save writes the file. With check, it writes nothing and fails if the file has other content.
func Save(path string, content []byte, check bool) error {
	if !check {
		return os.WriteFile(path, content, 0o644)
	}
	committed, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if !bytes.Equal(committed, content) {
		return fmt.Errorf("%s is out of date: run this command without -check, and read the diff", path)
	}
	return nil
}
