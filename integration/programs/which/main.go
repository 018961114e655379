// Command which prints the path of each program that it is given, and installs
// the ones that are missing.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

func main() {
	log.SetFlags(0)
	tools := []programs.Tool{
		programs.Linter, programs.Busybox, programs.CNI, programs.Runc, programs.Containerd(""),
		programs.Kubelet(""), programs.Crictl, programs.Etcd, programs.ControlPlane,
	}
	for _, name := range os.Args[1:] {
		i := slices.IndexFunc(tools, func(t programs.Tool) bool { return slices.Contains(t.Programs, name) })
		if i < 0 {
			log.Fatalf("no tool has a program named %q", name)
		}
		dir, err := tools[i].Dir()
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(filepath.Join(dir, name))
	}
}
