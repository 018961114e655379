package install

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

// Neither k3s nor RKE2 can be had from the project's sources of programs. A script stands in for each, under
// their unit's name and with their files. It gives a real kubelet its containerd, and then each kubelet-arg.
const rancherStandIn = `#!/bin/sh
set -- --node-ip=` + node.IP + ` --config=` + kubeletConfig + ` --container-runtime-endpoint=unix:///run/k3s/containerd/containerd.sock
for arg in $(cat /etc/rancher/%[1]s/config.yaml /etc/rancher/%[1]s/config.yaml.d/*.yaml | sed -n 's/^ *- "\(.*\)"$/\1/p'); do
	set -- "$@" "--$arg"
done
%[2]s "$@"
`

func TestEnableOnK3sAndRKE2(t *testing.T) {
	t.Parallel()
	h := newHost(t, standalone)
	if h.RuntimeUnit() != "containerd" {
		t.Skip("both have their own containerd")
	}
	h.follow("Install")
	h.Run("sh", "-ec", "systemctl stop kubelet; rm "+kubeletService+"; mkdir -p /run/k3s/containerd; ln -s "+h.RuntimeSocket()+" /run/k3s/containerd/containerd.sock")
	h.Run("ln", "-s", "kubelet", node.Bin+"/k3s-agent")
	// k3s is its own kubelet, where RKE2's is a child.
	for name, kubelet := range map[string]string{"k3s": "exec " + node.Bin + "/k3s-agent", "rke2": node.Bin + "/kubelet"} {
		t.Run(name, func(t *testing.T) {
			h, unit, dir := h.with(t), name+"-agent.service", "/etc/rancher/"+name
			h.WriteProgram("/usr/local/bin/"+name, fmt.Sprintf(rancherStandIn, name, kubelet))
			h.WriteFile("/etc/systemd/system/"+unit, "[Service]\nEnvironmentFile=-/etc/default/%N\nRestart=always\nExecStart=/usr/local/bin/"+name+" agent --node-name worker\n")
			h.WriteFile(dir+"/config.yaml", "kubelet-arg:\n  - \"root-dir=/var/lib/kubelet-"+name+"\"\n")
			h.Run("sh", "-ec", "systemctl daemon-reload; systemctl start "+unit)
			defer h.Run("systemctl", "stop", unit)
			h.awaitKubelet()

			check.Contains(t, h.Run("cri-ledger", "enable"), "edit "+dir+"/config.yaml.d/zz-cri-ledger.yaml", "+ kubelet-arg+:", "restart "+unit, "done: the kubelet goes through the proxy")
			check.Contains(t, h.ReadFile(node.ServiceSettings), "runtime-endpoint: /run/k3s/containerd/containerd.sock", "node-name: worker",
				"kubelet-root: /var/lib/kubelet-"+name, "kubeconfig: /var/lib/rancher/"+name+"/agent/kubelet.kubeconfig")
			check.Contains(t, h.Run("cri-ledger", "enable"), "already done")
			h.refusesRemoval(dir)
			check.Contains(t, h.Run("cri-ledger", "disable"), "restart "+unit, "done: the node does not use the proxy")
			same(t, "the files", strings.Join(strings.Fields(h.Run("find", dir, "-type", "f")), " "), dir+"/config.yaml")
			h.Run("rm", node.ServiceSettings)
		})
	}
}
