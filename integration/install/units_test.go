package install

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

func TestUnits(t *testing.T) {
	t.Parallel()
	h := newHost(t, kubeadm)
	h.follow("Install")
	h.Run("cri-ledger", "enable", "--mode", "enforce", "--reclaim-grace", "0s")
	for _, story := range []struct {
		name string
		play func(*host)
	}{
		{"pods start though the proxy is killed", killedWhilePodsAreMade},
		{"the hardened service reclaims on the host", reclaimsOnTheHost},
		{"the watchdog minds the proxy and not the runtime", watchdog},
		{"calls wait while the service is down", callsWait},
		{"the socket outlasts many restarts", restartTheSocketOften},
		{"the proxy starts between the runtime and the kubelet", order},
	} {
		t.Run(story.name, func(t *testing.T) { story.play(h.with(t)) })
	}
}

// By default systemd refuses a unit's sixth start in ten seconds.
func restartTheSocketOften(h *host) {
	h.Run("sh", "-ec", "for _ in 1 2 3 4 5 6; do systemctl restart cri-ledger.socket; done; systemctl start cri-ledger")
	same(h.t, "the socket", h.property("cri-ledger.socket", "ActiveState"), "active")
}

// kill signals the proxy, and waits until systemd has replaced it.
func (h *host) kill(signal string) {
	h.t.Helper()
	pid := h.property("cri-ledger", "MainPID")
	h.Run("systemctl", "kill", "--signal", signal, "cri-ledger")
	h.Await("a new proxy", func() bool {
		return h.property("cri-ledger", "MainPID") != pid && h.property("cri-ledger", "ActiveState") == "active"
	})
}

func killedWhilePodsAreMade(h *host) {
	others := func() string { return h.property("kubelet", "MainPID") + " " + h.property(h.RuntimeUnit(), "MainPID") }
	before := others()
	var names []string
	// Each round is cut at a later step of making its pods.
	for round, begun := range []func(pods []string) bool{
		func([]string) bool { return true },
		func(pods []string) bool { return len(h.Direct().Sandboxes(pods...)) > 0 },
		func(pods []string) bool { return len(h.Direct().Containers(pods...)) > 0 },
	} {
		var pods []string
		for i := range 4 {
			pods = append(pods, fmt.Sprintf("pod-%d-%d", round, i))
			h.Create(node.NewPod(pods[i], corev1.RestartPolicyAlways, "sleep 1000"))
		}
		h.Await("the pods to be begun", func() bool { return begun(pods) })
		h.kill("KILL")
		names = append(names, pods...)
	}
	h.AwaitRuns(1, names...)
	h.AwaitPhase(corev1.PodRunning, names...)
	same(h.t, "the kubelet's and the runtime's processes", others(), before)
}

func reclaimsOnTheHost(h *host) {
	pod := node.NewPod("scratch", corev1.RestartPolicyNever,
		"mkdir /disk/d && touch /disk/d/f /memory/f && chown -R 1:1 /disk/d && chmod 1700 /disk/d && "+node.Gate("scratch"))
	for name, medium := range map[string]corev1.StorageMedium{"disk": "", "memory": corev1.StorageMediumMemory} {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: medium}}})
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
	}
	h.Create(pod)
	h.AwaitPhase(corev1.PodRunning, "scratch")
	uid := string(h.Pod("scratch").UID)
	slice := "pod" + strings.ReplaceAll(uid, "-", "_") + ".slice"
	held := func() []int {
		return []int{len(h.Mounts(uid)), len(h.VolumeFiles(uid)), len(h.Cgroups(slice)), strings.Count(h.Run("systemctl", "list-units"), slice)}
	}
	h.Await("the pod to hold a mount, files, cgroups and a unit", func() bool { return !slices.Contains(held(), 0) })

	h.Run("systemctl", "stop", "kubelet")
	defer h.Run("systemctl", "start", "kubelet")
	h.Open("scratch")
	if out, err := h.Try("cri-ledger", "wait", "scratch", "--timeout", "1m"); err != nil {
		h.t.Fatalf("%v\n%s", err, out)
	}
	same(h.t, "mounts, files, cgroups and units", fmt.Sprint(held()), "[0 0 0 0]")
}

func watchdog(h *host) {
	const dropIn = "/etc/systemd/system/cri-ledger.service.d/quick.conf"
	h.WriteFile(dropIn, "[Service]\nWatchdogSec=4\n")
	h.Run("sh", "-ec", "systemctl daemon-reload; systemctl restart cri-ledger")
	defer h.Run("sh", "-ec", "rm "+dropIn+"; systemctl daemon-reload; systemctl restart cri-ledger")

	pid := h.property("cri-ledger", "MainPID")
	h.Run("systemctl", "stop", h.RuntimeUnit())
	stopped := h.microseconds(h.RuntimeUnit(), "InactiveEnterTimestampMonotonic")
	h.Await("the watchdog to be fed beyond its limit", func() bool { return h.microseconds("cri-ledger", "WatchdogTimestampMonotonic") > stopped+5e6 })
	h.Run("systemctl", "start", h.RuntimeUnit())
	same(h.t, "the proxy's process after the runtime's outage", h.property("cri-ledger", "MainPID"), pid)

	h.kill("STOP")
	check.Contains(h.t, h.Run("journalctl", "--no-pager", "_PID=1"), "Watchdog timeout")
}

func callsWait(h *host) {
	const dropIn, down = "/etc/systemd/system/cri-ledger.service.d/down.conf", "/run/down"
	h.WriteFile(down, "")
	h.WriteFile(dropIn, "[Service]\nExecStartPre=/bin/sh -c 'test ! -e "+down+" || { echo >>"+down+"; exit 1; }'\n")
	h.Run("systemctl", "daemon-reload")
	defer h.Run("sh", "-ec", "rm -f "+down+" "+dropIn+"; systemctl daemon-reload")
	h.Run("systemctl", "kill", "--signal", "KILL", "cri-ledger")
	failedStarts := func() int { return len(h.ReadFile(down)) }
	h.Await("a start to fail", func() bool { return failedStarts() > 0 })

	client := h.CRI(h.ProxySocket())
	answer := make(chan error, 1)
	go func() {
		_, err := client.Version(h.t.Context(), &runtimeapi.VersionRequest{})
		answer <- err
	}()
	before := failedStarts()
	h.Await("more starts to fail than systemd allows by default", func() bool { return failedStarts() > before+6 })
	if len(answer) > 0 {
		h.t.Fatalf("the call ended while the service was down: %v", <-answer)
	}
	h.Run("sh", "-ec", "rm "+dropIn+"; systemctl daemon-reload")
	h.Must(<-answer)
	same(h.t, "CRI-O's name for the socket", h.Run("readlink", "-e", "/run/cri-ledger/run/crio/crio.sock"), "/run/cri-ledger/cri-ledger.sock")
}

func order(h *host) {
	h.Run("systemctl", "stop", "kubelet", "cri-ledger.socket", "cri-ledger", h.RuntimeUnit())
	h.WriteFile(node.Units+"/boot.target", "[Unit]\nWants=kubelet.service cri-ledger.service "+h.RuntimeUnit()+".service\n")
	h.Run("sh", "-ec", "systemctl daemon-reload; systemctl start boot.target")
	for before, after := range map[string]string{h.RuntimeUnit(): "cri-ledger", "cri-ledger": "kubelet"} {
		if h.microseconds(after, "InactiveExitTimestampMonotonic") < h.microseconds(before, "ActiveEnterTimestampMonotonic") {
			h.t.Errorf("%s started before %s was ready", after, before)
		}
	}
	h.Run("cri-ledger", "doctor")
}

func (h *host) microseconds(unit, property string) int {
	h.t.Helper()
	n, err := strconv.Atoi(h.property(unit, property))
	h.Must(err)
	return n
}
