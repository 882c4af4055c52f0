// Command peers is the Go side of `cargo bench-peers`: one contender doing one piece of work.
// It prints what it measured as a line of JSON, as `contend` does on the Rust side.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"iter"
	"os"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

type job struct {
	kubeconfig string
	namespace  string
	objects    int
	namesFile  string
	updates    int
	revision   string
	serverPID  int
	list       bool
}

var commands = map[string]func(context.Context, job) (sample, error){
	"pods":            syncPods,
	"apps":            syncApps,
	"cache":           syncCache,
	"updates":         followUpdates,
	"controller":      runController,
	"queue-alone":     queueAlone,
	"queue-contended": queueContended,
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 0 || commands[args[0]] == nil {
		return errors.New("usage: peers pods|apps|cache|updates|controller|queue-alone|queue-contended [flags]")
	}
	var j job
	flags := flag.NewFlagSet(args[0], flag.ExitOnError)
	flags.StringVar(&j.kubeconfig, "kubeconfig", "", "the server's kubeconfig")
	flags.StringVar(&j.namespace, "namespace", "", "where the objects are")
	flags.IntVar(&j.objects, "objects", 0, "how many objects the namespace has, or how many keys to queue")
	flags.StringVar(&j.namesFile, "names", "", "a file with the objects' names, one on each line")
	flags.IntVar(&j.updates, "updates", 0, "how many updates to wait for")
	flags.StringVar(&j.revision, "revision", "", "what the controller writes to each status")
	flags.IntVar(&j.serverPID, "server-pid", 0, "the API server's process, to measure its CPU time")
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	j.list = os.Getenv("KUBE_FEATURE_WatchListClient") == "false"
	result, err := commands[args[0]](context.Background(), j)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

func (j job) names() (iter.Seq[string], error) {
	text, err := os.ReadFile(j.namesFile)
	return strings.SplitSeq(string(text), "\n"), err
}

// config reads only the file that was named, and turns the client's rate limit off.
func (j job) config() (*rest.Config, error) {
	if j.kubeconfig == "" {
		return nil, errors.New("--kubeconfig is required")
	}
	config, err := clientcmd.BuildConfigFromFlags("", j.kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	return config, nil
}
