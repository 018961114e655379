package node

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// The kubelet's folders.
const (
	KubeletRoot = "/var/lib/kubelet"
	Manifests   = "/var/lib/manifests"
)

// The kubelet's API is open, but only the node's own network reaches it.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: %s
cgroupDriver: %s
fileCheckFrequency: 1s
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
resolvConf: ""
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volumeplugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
readOnlyPort: 10255
authentication: {webhook: {enabled: false}, anonymous: {enabled: true}}
authorization: {mode: AlwaysAllow}
`

// KubeletCommand sets the kubelet up and returns its command. A later flag overrides an earlier one.
func (n *Node) KubeletCommand(flags ...string) []string {
	n.t.Helper()
	const config = "/etc/kubernetes/test-kubelet.yaml"
	driver := "cgroupfs"
	if n.Systemd {
		driver = "systemd"
	}
	n.Install(programs.Kubelet(n.Kubelet))
	n.WriteFile(config, fmt.Sprintf(kubeletConfig, Manifests, driver))
	return append([]string{
		Bin + "/kubelet", "--config", config, "--node-ip", IP, "-v", "2", "--container-runtime-endpoint", "unix://" + n.Socket(),
	}, flags...)
}

// StartKubelet starts a kubelet, which is standalone unless --kubeconfig is among the flags.
func (n *Node) StartKubelet(flags ...string) {
	n.t.Helper()
	n.StartDaemon(Kubelet, n.serves("http://127.0.0.1:10248/healthz"), n.KubeletCommand(flags...)...)
}

// Get fetches a URL from inside the node. Any status but 200 is an error.
func (n *Node) Get(url string) ([]byte, error) {
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DialContext: n.Dial, DisableKeepAlives: true}}
	reply, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", url, reply.Status)
	}
	return io.ReadAll(reply.Body)
}

// Metric returns one series, named with its labels, from a daemon's /metrics.
func (n *Node) Metric(address, series string) float64 {
	n.t.Helper()
	var value float64
	// A kubelet serves before it has registered its metrics.
	n.Await("the metric "+series+" at "+address, func() bool {
		text, _ := n.Get("http://" + address + "/metrics")
		_, rest, _ := strings.Cut(string(text), "\n"+series+" ")
		_, err := fmt.Sscan(rest, &value)
		return err == nil
	})
	return value
}

func (n *Node) serves(url string) func() bool {
	return func() bool {
		_, err := n.Get(url)
		return err == nil
	}
}

// AddStatic writes the pods' manifests.
func (n *Node) AddStatic(pods ...*corev1.Pod) {
	n.t.Helper()
	for _, pod := range pods {
		n.WriteYAML(Manifests+"/"+pod.Name+".yaml", pod)
	}
}

// RemoveStatic takes the named pods' manifests away.
func (n *Node) RemoveStatic(names ...string) {
	n.t.Helper()
	for _, name := range names {
		n.Must(os.Remove(n.Path(Manifests, name+".yaml")))
	}
}

// Pod returns a pod as it is reported: a static one by the kubelet, any other by
// the API server. It is empty if there is no such pod or no answer.
func (n *Node) Pod(name string) *corev1.Pod {
	n.t.Helper()
	if !n.Exists(Manifests + "/" + name + ".yaml") {
		return n.apiPod(name)
	}
	var list corev1.PodList
	if text, err := n.Get("http://127.0.0.1:10255/pods"); err == nil {
		n.Must(json.Unmarshal(text, &list))
	}
	for _, pod := range list.Items {
		if isNamed(pod.Name, []string{name}) {
			return &pod
		}
	}
	return &corev1.Pod{}
}

// Phase is that of Pod(name).
func (n *Node) Phase(name string) corev1.PodPhase {
	n.t.Helper()
	return n.Pod(name).Status.Phase
}

// AwaitPhase waits until each named pod is reported in a phase.
func (n *Node) AwaitPhase(want corev1.PodPhase, names ...string) {
	n.t.Helper()
	for _, name := range names {
		if !Within(Patience, func() bool { return n.Phase(name) == want }) {
			n.t.Fatalf("gave up waiting for %s to be %s: %s", name, want, &n.Pod(name).Status)
		}
	}
}
