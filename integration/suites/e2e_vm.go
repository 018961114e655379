package main

import (
	"slices"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// e2eInVM has the specs that need cgroup v2 with its controllers.
var e2eInVM = suite{
	name:    "e2e-vm",
	systemd: true,
	vm:      true,
	tools:   []programs.Tool{programs.Busybox, programs.Kubelet("1.37"), e2eTests()},
	images:  []image{e2ePause, e2eBusybox},
	phases:  []phase{{name: "cgroups", focus: []string{`\] (Cgroup reconciliation|Kubelet Cgroup Manager)`}}},
	minimum: 7,
	prepare: prepareE2EInVM,
}

func prepareE2EInVM(n *node.Node, _ phase, ginkgo []string) []string {
	v := node.VM{Node: n}
	v.UseRegistry(registryAddress)
	v.StartProxy("--kubelet-root", node.KubeletRoot)

	writeE2EFiles(n, e2eDir)
	n.Run("cp", node.Bin+"/e2e_node.test", node.Bin+"/kubelet", e2eDir)
	v.Shell("cp -r " + node.HostRoot + e2eDir + " " + e2eDir)
	return v.Command(slices.Concat(
		[]string{"env", "--chdir", e2eDir, "PATH=" + e2eDir + ":/usr/local/bin:/usr/sbin:/usr/bin", e2eDir + "/e2e_node.test"},
		[]string{"--report-dir", node.VMLogs, "--ginkgo.json-report", node.VMLogs + "/" + reportFile},
		prefixed("--ginkgo.", ginkgo), e2eFlags(n),
	)...)
}
