package integration

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// unitCapabilities returns the bounding set of the packaged unit, in setpriv's names.
func unitCapabilities(n *node.Node) []string {
	unit, err := os.ReadFile("../packaging/systemd/cri-ledger.service")
	n.Must(err)
	_, rest, _ := strings.Cut(string(unit), "\nCapabilityBoundingSet=")
	set, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(strings.ToLower(strings.ReplaceAll(set, "CAP_", "")))
}

// replaceProxyWithin starts a new proxy that has only these capabilities.
func replaceProxyWithin(n *node.Node, capabilities []string) {
	if n.Running(node.Proxy) {
		n.Stop(node.Proxy)
	}
	setpriv := []string{"setpriv", "--no-new-privs", "--inh-caps=-all", "--bounding-set=-all,+" + strings.Join(capabilities, ",+")}
	n.StartDaemon(node.Proxy, func() bool {
		_, err := n.Admin().Status(context.Background(), &adminpb.StatusRequest{})
		return err == nil
	}, append(setpriv, n.ProxyCommand()...)...)
}

// replaceKubeletAs starts a new kubelet whose program has this name, and whose arguments begin with these.
func replaceKubeletAs(n *node.Node, program string, first ...string) {
	if n.Running(node.Kubelet) {
		n.Kill(node.Kubelet)
	}
	command := n.KubeletCommand()
	n.Link(command[0], program)
	n.StartDaemon(node.Kubelet, func() bool {
		_, err := n.Get("http://127.0.0.1:10248/healthz")
		return err == nil
	}, slices.Concat([]string{node.Bin + "/" + program}, first, command[1:])...)
}

// replaceKubeletAsMicroShift starts a kubelet whose command line begins with "microshift run". As a kubelet
// takes no subcommand, a flag of the same length holds its place, and is overwritten once it has been parsed.
func replaceKubeletAsMicroShift(n *node.Node) {
	replaceKubeletAs(n, "microshift", "-v2")
	proc := fmt.Sprint("/proc/", n.Process(node.Kubelet).Pid)
	stat, err := os.ReadFile(proc + "/stat")
	n.Must(err)
	const argStartField = 48
	arguments, err := strconv.ParseInt(strings.Fields(string(stat))[argStartField-1], 10, 64)
	n.Must(err)
	memory, err := os.OpenFile(proc+"/mem", os.O_WRONLY, 0)
	n.Must(err)
	defer memory.Close()
	_, err = memory.WriteAt([]byte("run"), arguments+int64(len(node.Bin+"/microshift\x00")))
	n.Must(err)
}

// expectRecognition checks what the proxy and doctor make of a kubelet that uses the proxy.
func expectRecognition(t *testing.T, n *node.Node, want bool) {
	t.Helper()
	kubeletCanary(n)
	expect(t, "the proxy has seen the kubelet", proxyStatus(n).GetKubeletSeenAt() != nil, want)

	doctor := n.ProxyCommand()
	doctor[1] = "doctor"
	findings, _ := n.Try(doctor...) // it exits with 1 on any fault
	const confusion = "cannot tell it from other clients"
	if !want {
		expectIn(t, "doctor's findings", findings, confusion)
		return
	}
	expectIn(t, "doctor's findings", findings, "goes through the proxy")
	if strings.Contains(findings, confusion) {
		t.Errorf("doctor doubts a kubelet that is recognised:\n%s", findings)
	}
}

func TestKubeletIsRecognisedOrDoctorSaysSo(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	// One group is exempt from hidepid, and that is root's unless another is named.
	n.Run("mount", "-o", "remount,hidepid=2,gid=4242", "/proc")
	capabilities := unitCapabilities(n)
	n.StartRuntime()
	replaceProxyWithin(n, capabilities)
	n.StartKubelet()

	t.Run("under hidepid", func(t *testing.T) { expectRecognition(t, n.With(t), true) })
	t.Run("under hidepid without CAP_SYS_PTRACE", func(t *testing.T) {
		n := n.With(t)
		replaceProxyWithin(n, slices.DeleteFunc(slices.Clone(capabilities), func(c string) bool { return c == "sys_ptrace" }))
		expectRecognition(t, n, false)
	})
	t.Run("in MicroShift", func(t *testing.T) {
		n := n.With(t)
		replaceKubeletAsMicroShift(n)
		replaceProxyWithin(n, capabilities)
		expectRecognition(t, n, true)
	})
	t.Run("in an unknown program", func(t *testing.T) {
		n := n.With(t)
		replaceKubeletAs(n, "node-agent")
		replaceProxyWithin(n, capabilities)
		expectRecognition(t, n, false)
	})
}
