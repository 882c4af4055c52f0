package main

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
)

// kubeconfig writes a file with one cluster, user and context, from the lines of their bodies.
func kubeconfig(cluster, user string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: main
clusters:
- name: c
  cluster:
%s
contexts:
- name: main
  context:
    cluster: c
    user: u
    namespace: team
users:
- name: u
  user:
%s
`, indent(cluster, "    "), indent(user, "    "))
}

func indent(text, by string) string {
	return by + strings.ReplaceAll(text, "\n", "\n"+by)
}

func lines(each ...string) string {
	return strings.Join(each, "\n")
}

// edit panics if old is absent, since the case would not show what its name says.
func edit(text, old, replacement string) string {
	if !strings.Contains(text, old) {
		panic(fmt.Sprintf("%q is not in %q", old, text))
	}
	return strings.ReplaceAll(text, old, replacement)
}

// wrap breaks text into indented lines, as the base64 command does.
func wrap(text string) string {
	var rows []string
	for row := range slices.Chunk([]byte(text), 76) {
		rows = append(rows, string(row))
	}
	return indent(lines(rows...), "  ")
}

func inUTF16(text string, order binary.AppendByteOrder) []byte {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return encoded
}

type kubeconfigTable []*kubeconfigCase

// add makes a case whose kubeconfig is given by path, in a directory other than the working one.
func (t *kubeconfigTable) add(name, text string) *kubeconfigCase {
	c := t.addBare(name).with("kube/config", text)
	c.Path = "kube/config"
	return c
}

func (t *kubeconfigTable) addBytes(name string, content []byte) {
	t.add(name, "").Files["kube/config"] = file{Bytes: content}
}

func (t *kubeconfigTable) addBare(name string) *kubeconfigCase {
	c := &kubeconfigCase{Name: name, Files: map[string]file{}}
	*t = append(*t, c)
	return c
}

func (c *kubeconfigCase) with(path, text string) *kubeconfigCase {
	c.Files[path] = file{Text: &text}
	return c
}

func (c *kubeconfigCase) list(paths string) *kubeconfigCase {
	c.List = &paths
	return c
}
