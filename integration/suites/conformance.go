package main

import (
	_ "embed"
	"os"
	"runtime"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
)

//go:embed conformance-skips.txt
var conformanceSkips string

var conformance = suite{
	name: "conformance",
	tools: []programs.Tool{programs.Busybox, built("critest", programs.GoModule{
		Path: "sigs.k8s.io/cri-tools", Version: "v1.37.0", Test: true, Builds: map[string]string{"critest": "cmd/critest"},
	})},
	images: []image{
		pauseImage("pause:3.9"),
		{names: "busybox:1.29-2", borrowed: []string{"pgrep", "ipcs"}},
		webImage("nginx:1.14-2", 80),
		webImage("httpd:2.4.39-4", 80),
		webImage("hostnet-nginx-"+runtime.GOARCH+":latest", 12003),
		setuidImage("nonewprivs:1.3"),
		{names: "test-image-latest:latest"},
		{names: "test-image-1:latest"},
		{names: "test-image-2:latest"},
		{names: "test-image-3:latest"},
		{names: "test-image-tag:test"},
		{names: "test-image-tag:all"},
		{names: "test-image-tags:1 test-image-tags:2 test-image-tags:3"},
		{names: "test-image-user-uid:latest", user: "1002"},
		{names: "test-image-user-username:latest", user: "www-data"},
		{names: "test-image-user-uid-group:latest", user: "1003:1003"},
		{names: "test-image-user-username-group:latest", user: "www-data:www-data"},
		{names: "test-image-predefined-group:latest", user: "1000", files: accounts("default-user")},
	},
	phases: []phase{{name: "all"}},
	skips:  patterns(conformanceSkips),
	// On the test node CRI-O cannot start privileged pods, or set limits and sysctls.
	minimum: map[bool]int{false: 120, true: 105}[os.Getenv("RUNTIME") == "crio"],
	prepare: func(n *node.Node, _ phase, ginkgo []string) []string {
		n.StartDaemon(node.Runtime, runtimeAnswers(n), n.RuntimeCommand()...)
		n.StartProxy("--kubelet-root", node.KubeletRoot)
		endpoint := "unix://" + n.Socket()
		return append([]string{
			"critest", "-runtime-endpoint", endpoint, "-image-endpoint", endpoint, "-nri-socket", "/run/nri/nri.sock",
			"-ginkgo.json-report", reportDir + "/" + reportFile,
		}, prefixed("-ginkgo.", ginkgo)...)
	},
}
