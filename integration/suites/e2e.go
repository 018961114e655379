package main

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
)

var (
	//go:embed e2e-skips.txt
	e2eSkips string
	//go:embed e2e-long.txt
	e2eLong string
)

const (
	e2eVersion    = "1.37.2"
	notStandalone = "!(Feature: containsAny StandaloneMode)"
	// The suite runs in the folder of its binary, and looks for the kubelet there.
	e2eDir = "/var/lib/e2e"
)

var (
	e2ePause   = pauseImage("pause:3.10.2")
	e2eBusybox = image{names: "busybox:1.37.0-2", borrowed: []string{"pgrep", "ipcs"}}
)

var e2e = suite{
	name:    "e2e",
	systemd: true,
	tools: []programs.Tool{
		programs.Busybox, programs.Kubelet("1.37"), e2eTests(),
		built("agnhost", programs.Kubernetes(e2eVersion, map[string]string{"agnhost": "test/images/agnhost"})),
		built("ginkgo", programs.GoModule{
			Path: "github.com/onsi/ginkgo/v2", Version: "v2.32.0", Builds: map[string]string{"ginkgo": "ginkgo"},
		}),
	},
	images: []image{
		e2ePause, e2eBusybox,
		agnhostImage("agnhost:2.66.1"),
		agnhostImage("agnhost:2.55"),
		webImage("nginx:1.27.0-2", 80),
		setuidImage("nonewprivs:1.4"),
		{names: "nonroot:1.5", user: "1234"},
		{names: "ipc-utils:1.4", borrowed: []string{"ipcs", "ipcmk"}},
		{names: "glibc-dns-testing:2.1.1"},
	},
	phases: []phase{
		// Most of a spec's time is spent waiting, so many run at once.
		{name: "parallel", labels: "!Serial && " + notStandalone, procs: 28, focus: []string{`\[NodeConformance\]`}},
		{name: "serial", labels: "Serial && " + notStandalone, procs: 1, focus: []string{
			`\] (Containers Lifecycle|Not Change Container Status|Pods status phase|Restart|Unknown Pods)`,
			`\] (MirrorPod|StaticPod|GarbageCollect)`,
		}},
		{name: "standalone", labels: "Feature: containsAny StandaloneMode", procs: 1, flags: []string{"--standalone-mode"}},
	},
	skips:   patterns(e2eSkips),
	long:    patterns(e2eLong),
	minimum: 300,
	prepare: prepareE2E,
}

func e2eTests() programs.Tool {
	tests := programs.Kubernetes(e2eVersion, map[string]string{"e2e_node.test": "test/e2e_node"})
	tests.Test = true
	return built("e2e_node.test", tests)
}

// The specs on runtime classes expect this handler.
const secondHandler = `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.test-handler]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = true}
`

// Some specs stop or kill the runtime, and count on systemd to bring it back.
const runtimeUnit = `[Service]
Type=notify
Environment=PATH=%s:/usr/sbin:/usr/bin:/sbin:/bin
ExecStart=%s
StandardOutput=append:/var/log/runtime.log
Delegate=yes
KillMode=process
TasksMax=infinity
Restart=always
`

// The suite starts a kubelet of its own, and builds on this configuration.
const e2eKubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
cgroupRoot: /
podCIDR: 10.100.0.0/24
fileCheckFrequency: 10s
volumeStatsAggPeriod: 10s
serializeImagePulls: false
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
resolvConf: ""
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volumeplugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 250Mi}
`

func prepareE2E(n *node.Node, p phase, ginkgo []string) []string {
	startE2ERuntime(n)
	n.StartProxy("--kubelet-root", node.KubeletRoot)
	return e2eCommand(n, p, ginkgo)
}

func startE2ERuntime(n *node.Node) {
	command := n.RuntimeCommand()
	config := command[slices.Index(command, "--config")+1]
	n.WriteFile(config, n.ReadFile(config)+secondHandler)
	n.WriteFile(node.Units+"/containerd.service", fmt.Sprintf(runtimeUnit, node.Bin, strings.Join(command, " ")))
	n.Run("systemctl", "start", "containerd.service")
	n.Await("the runtime", runtimeAnswers(n))
	// The API server finds its address through the default route, which leads nowhere.
	n.Run("busybox", "ip", "route", "add", "default", "dev", "node0")
}

// e2eCommand installs the suite, and returns the command that runs a phase.
func e2eCommand(n *node.Node, p phase, ginkgo []string) []string {
	writeE2EFiles(n, node.Bin)
	n.Run("ln", "-s", node.Bin+"/e2e_node.test", node.Bin+"/kubelet", e2eDir)
	return slices.Concat([]string{"ginkgo"}, prefixed("--", ginkgo), []string{
		fmt.Sprint("--procs=", p.procs), "--output-dir", reportDir, "--json-report", reportFile,
		e2eDir + "/e2e_node.test", "--", "--kubelet-flags=--node-ip=" + node.IP, "--report-dir", reportDir,
	}, e2eFlags(n), p.flags)
}

// writeE2EFiles puts the suite's settings in e2eDir, and a sudo in bin.
func writeE2EFiles(n *node.Node, bin string) {
	n.WriteProgram(bin+"/sudo", "#!/bin/sh\nexec \"$@\"\n")
	n.WriteFile(e2eDir+"/kubeletconfig.yaml", e2eKubeletConfig)
	n.WriteFile(e2eDir+"/system.yaml", "os: Linux\n")
}

func e2eFlags(n *node.Node) []string {
	return []string{
		"--node-name", node.Name, "--container-runtime-endpoint", "unix://" + n.Socket(), "--container-runtime-pid-file=",
		"--prepull-images=false", "--system-spec-file", e2eDir + "/system.yaml",
	}
}
