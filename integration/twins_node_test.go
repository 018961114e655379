//go:build slow

package integration

import (
	"context"
	"fmt"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// A twin is a node on which any fault can come on top of any other, and mend repairs them all.
type twin struct {
	*node.Node
	booted, bypassed, diskFull bool
}

const etcdData, etcdBackup = "/var/lib/etcd", "/var/lib/etcd-backup"

func (w *twin) mend() {
	if !w.Running(node.APIServer) {
		w.StartAPIServer()
	}
	w.mendRuntime()
	if w.diskFull {
		w.limitLedger("unlimited")
	}
	if w.bypassed && w.Running(node.Kubelet) {
		w.Stop(node.Kubelet)
	}
	w.bypassed, w.diskFull = false, false
	if !w.Running(string(csiDriver)) {
		w.StartCSI(csiDriver)
	}
	if !w.Running(node.ControllerManager) {
		w.StartControllerManager()
	}
	if !w.Running(node.Kubelet) {
		w.StartKubelet("--kubeconfig", node.KubeletKubeconfig)
	}
}

// mendRuntime returns once the kubelet's socket answers.
func (w *twin) mendRuntime() {
	if !w.Running(node.Runtime) {
		w.StartRuntime()
	}
	if !w.booted {
		w.booted = true
		w.InstallService(clusterSettings + "cni-bin-dir: " + node.CNIPlugins + "\nreclaim-grace: 2s\nmode: " + *twinMode + "\n")
		w.Service().Start()
	}
	w.Await("the runtime to answer", func() bool {
		_, err := w.CRI(w.Socket()).ListContainers(context.Background(), &runtimeapi.ListContainersRequest{})
		return err == nil
	})
}

func (w *twin) kill(daemons ...string) {
	for _, name := range daemons {
		if w.Running(name) {
			w.Kill(name)
		}
	}
}

// limitLedger fails the proxy's writes past some bytes into any file, which leaves it only its small ones.
func (w *twin) limitLedger(bytes string) {
	if w.Protected {
		w.Run("prlimit", "--fsize="+bytes+":", "--pid", w.Service().PID())
	}
}

func (w *twin) backUpEtcd() {
	defer w.Freeze(node.Etcd)()
	w.Run("sh", "-ec", fmt.Sprintf("rm -rf %[2]s; cp -a %[1]s %[2]s", etcdData, etcdBackup))
}

func (w *twin) suffer(fault string) {
	if strings.HasPrefix(fault, powerCut) {
		w.booted, w.diskFull = false, false
	} else if !w.booted {
		w.mendRuntime()
	}
	switch fault {
	case kubeletKill:
		w.kill(node.Kubelet)
	case runtimeKill:
		w.kill(node.Runtime)
	case apiOutage:
		w.kill(node.APIServer)
	case proxyKill:
		w.Service().Crash()
	case proxyReload:
		if w.Protected {
			_, _ = w.Try("systemctl", "reload", "cri-ledger") // it rightly fails while the disk is full or the runtime is down
		}
	case directPrune:
		w.mendRuntime()
		pruneWhatItCan(w.Direct())
	case proxiedPrune:
		w.mendRuntime()
		pruneWhatItCan(w.CRI(w.Socket()))
	case fullDisk:
		w.diskFull = true
		w.limitLedger("4096")
	case powerCut:
		w.Reboot()
	case wipe:
		w.RebootWiped()
	case movedRoot:
		w.Reboot()
		w.Run("sh", "-ec", fmt.Sprintf("cp -a %[1]s %[1]s.new; rm -r %[1]s; mv %[1]s.new %[1]s", node.KubeletRoot))
	case apiRestore:
		w.kill(node.Kubelet, node.ControllerManager, node.APIServer, node.Etcd)
		w.Run("sh", "-ec", fmt.Sprintf("rm -r %[1]s; cp -a %[2]s %[1]s", etcdData, etcdBackup))
	case bypass:
		w.kill(node.Kubelet)
		w.mendRuntime()
		if w.bypassed = true; !w.Running(node.APIServer) {
			w.StartAPIServer()
		}
		w.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--container-runtime-endpoint", "unix://"+w.RuntimeSocket())
	}
}

// leaks names what pods have left on a node that has none.
func (w *twin) leaks() map[string][]string {
	held := w.Holdings()
	return map[string][]string{
		"directories": w.PodDirectories(), "addresses": held.Addresses, "records": held.Records, "containers and snapshots": held.Stored,
		"cgroups": w.Cgroups("-pod"), "mounts": linesWith(strings.Join(held.Mounts, "\n"), `/pods/|/netns/|/globalmount|/rootfs`),
	}
}

// passingCanary is a kubeletCanary that does not stay.
func passingCanary(n *node.Node) {
	kubeletCanary(n)
	n.Run("find", node.Manifests, "-name", "canary*", "-delete")
}
