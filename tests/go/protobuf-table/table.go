package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

type shape string

const (
	one     shape = "one"
	nonzero shape = "nonzero"
	list    shape = "list"
	mapped  shape = "map"
	inline  shape = "inline"
)

type field struct {
	name  string
	shape shape
	// A scalar's name, or a message's.
	value string
}

type message struct {
	// Empty unless the message is a kind.
	apiVersion string
	fields     map[int]field
	// Why a field number is left out. A Rust type that wants such a field is served by JSON.
	leftOut map[int]string
}

type table map[string]*message

// merge makes one table for servers of any of the releases.
func merge(oldestFirst []table) table {
	all := table{}
	for _, release := range oldestFirst {
		for name, newer := range release {
			known, ok := all[name]
			if !ok {
				known = &message{fields: map[int]field{}, leftOut: map[int]string{}}
				all[name] = known
			}
			if newer.apiVersion != "" {
				known.apiVersion = newer.apiVersion
			}
			for number, field := range newer.fields {
				known.add(number, field)
			}
		}
	}
	// Without recursion, the table bounds the depth to which any input is decoded.
	for name, m := range all {
		for number, field := range m.fields {
			if all.leadsTo(field.value, name, map[string]bool{}) {
				m.leftOut[number] = field.name + " is recursive"
			}
		}
	}
	return all
}

func (t table) leadsTo(from, to string, visited map[string]bool) bool {
	if from == to || t[from] == nil || visited[from] {
		return from == to
	}
	visited[from] = true
	for _, field := range t[from].fields {
		if t.leadsTo(field.value, to, visited) {
			return true
		}
	}
	return false
}

func (m *message) add(number int, newer field) {
	if older, ok := m.fields[number]; ok && older != newer && m.leftOut[number] == "" {
		m.leftOut[number] = fmt.Sprintf("%v became %v", older, newer)
	}
	m.fields[number] = newer
}

func (f field) String() string {
	return fmt.Sprintf("%s %s %s", f.name, f.shape, f.value)
}

func (t table) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(t)) {
		m := t[name]
		fmt.Fprintf(&text, "\n%s\n", strings.TrimSpace(name+" "+m.apiVersion))
		for _, number := range slices.Sorted(maps.Keys(m.fields)) {
			if why := m.leftOut[number]; why != "" {
				fmt.Fprintf(&text, "# %d is left out: %s\n", number, why)
			} else {
				fmt.Fprintf(&text, "\t%d %v\n", number, m.fields[number])
			}
		}
	}
	return text.String()
}
