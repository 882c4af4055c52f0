// Command etcd is the etcd server, at the version that go.mod names.
// kube-apiserver serves streaming lists only on 3.4.31, 3.5.13 or later, and conda-forge has 3.4.16.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}
