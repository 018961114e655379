package node

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// A Cluster is a control plane that kubeadm has set up, on a node with no kubelet. Its workers are nodes of their own.
type Cluster struct {
	*Node
	joinFile string
	workers  int
}

// A Worker is a node with systemd and a running runtime, whose network is joined to the control plane's.
type Worker struct {
	*Node
	Name, IP string
}

const workerIP = "WORKER_IP"

// StartCluster starts one with no worker.
func StartCluster(t T) *Cluster {
	t.Helper()
	n := Start(t, Config{})
	return &Cluster{Node: n, joinFile: n.ReadFile(n.startKubeadmControlPlane(workerIP, ""))}
}

// AddWorker starts one that pulls images from an address of the control plane. It has yet to Join.
func (c *Cluster) AddWorker(registry string) Worker {
	c.t.Helper()
	c.workers++
	w := Worker{Start(c.t, Config{Systemd: true}), fmt.Sprint("worker-", c.workers), fmt.Sprint(strings.TrimSuffix(IP, "1"), 10+c.workers)}
	c.Install(programs.Busybox)
	w.Install(programs.Busybox, programs.ControlPlane, programs.Kubelet(""))
	c.Run("sh", "-ec", `busybox ip link add type veth; busybox ip link set veth0 name "$0"; busybox ip link set "$0" master node0 up`, w.Name)
	// Only the host has an id for the worker's init, which names its network.
	c.Must(c.inNamespace("net", func() error {
		return runBusybox("ip", "link", "set", "veth1", "netns", fmt.Sprint(w.pid.Load()))
	}))
	w.Run("sh", "-ec", `busybox ip address flush dev node0; busybox ip address add "$1/24" dev node0; busybox ip link set veth1 master node0 up
		busybox hostname "$0"; echo "$1 $0" >>/etc/hosts`, w.Name, w.IP)
	w.WriteFile(pki+"ca.crt", c.ReadFile(pki+"ca.crt")) // the kubelet's config has it there
	w.UseRegistry(registry)
	w.PrepareForPackages()
	w.WriteFile("/etc/systemd/system/kubelet.service", kubeadmKubeletUnit)
	w.Run("systemctl", "daemon-reload")
	return w
}

func runBusybox(args ...string) error {
	dir, err := programs.Busybox.Dir()
	if err != nil {
		return err
	}
	if out, err := exec.Command(filepath.Join(dir, "busybox"), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w: %s", args, err, out)
	}
	return nil
}

// Join has a worker join with a NoSchedule taint unless that key is empty, and waits until it is Ready.
func (c *Cluster) Join(w Worker, taint string) {
	c.t.Helper()
	const file = "/var/lib/tmp/join.yaml"
	text := strings.Replace(c.joinFile, workerIP, w.IP, 1)
	if taint != "" {
		text += "  taints: [{key: " + taint + ", effect: NoSchedule}]\n"
	}
	w.WriteFile(file, text)
	w.Run("kubeadm", "join", "--config", file)
	c.Run("kubectl", "wait", "--for", "create", "--timeout", Patience.String(), "node/"+w.Name)
	c.Run("kubectl", "wait", "--for", "condition=Ready", "--timeout", Patience.String(), "node/"+w.Name)
}
