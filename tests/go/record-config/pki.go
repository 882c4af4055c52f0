package main

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// pki holds the fixed certificates and keys, as PEM, by file name.
type pki map[string][]byte

func readPKI(dir string) (pki, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	p := pki{}
	for _, entry := range entries {
		if p[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name())); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p pki) base64(name string) string {
	return base64.StdEncoding.EncodeToString(p[name])
}

// expand fills in the placeholders of a case that is laid out in dir.
func (p pki) expand(text, dir string) (string, error) {
	pairs := []string{"${dir}", dir}
	for name, content := range p {
		pairs = append(pairs, "${pem:"+name+"}", string(content), "${base64:"+name+"}", p.base64(name))
	}
	text = strings.NewReplacer(pairs...).Replace(text)
	if strings.Contains(text, "${") {
		return "", fmt.Errorf("unknown placeholder in %q", text)
	}
	return text, nil
}

// certificate names the file that holds the certificate with this DER subject; no two share one.
func (p pki) certificate(subject []byte) (string, error) {
	return p.find(".crt", func(der []byte) bool {
		certificate, err := x509.ParseCertificate(der)
		return err == nil && bytes.Equal(certificate.RawSubject, subject)
	})
}

// key names the file that holds the key as PKCS#8, whatever form the case gave it in.
func (p pki) key(key crypto.PrivateKey) (string, error) {
	return p.find("-pkcs8.key", func(der []byte) bool {
		known, err := x509.ParsePKCS8PrivateKey(der)
		return err == nil && known.(interface{ Equal(crypto.PrivateKey) bool }).Equal(key)
	})
}

func (p pki) find(suffix string, matches func(der []byte) bool) (string, error) {
	for name, content := range p {
		if block, _ := pem.Decode(content); block != nil && strings.HasSuffix(name, suffix) && matches(block.Bytes) {
			return name, nil
		}
	}
	return "", fmt.Errorf("client-go loaded something that no *%s file holds", suffix)
}
