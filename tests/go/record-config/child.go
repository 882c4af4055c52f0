package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"time"
)

const (
	kubeconfigKind = "kubeconfig"
	proxyKind      = "proxy"
)

// ask has a case judged in a new process, with env as its whole environment.
// Go reads the proxy variables, and client-go the home directory, only once in a process.
func ask(kind, dir string, env map[string]string, question, verdict any) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	input, err := json.Marshal(question)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	var stderr bytes.Buffer
	child := exec.CommandContext(ctx, self, "-judge", kind)
	child.Dir, child.Stdin, child.Stderr = dir, bytes.NewReader(input), &stderr
	child.Env = []string{} // A nil Env would inherit ours.
	for name, value := range env {
		child.Env = append(child.Env, name+"="+value)
	}
	output, err := child.Output()
	if err != nil {
		return fmt.Errorf("%w: %s", err, &stderr)
	}
	return json.Unmarshal(output, verdict)
}

// answer is the child's side of ask. An error from judge is a fault of this program, never a verdict.
func answer[Q, V any](judge func(Q) (V, error)) error {
	var question Q
	if err := json.NewDecoder(os.Stdin).Decode(&question); err != nil {
		return err
	}
	verdict, err := judge(question)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(verdict)
}
