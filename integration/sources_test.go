package integration

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// listed returns "PHASE by SOURCE" for a pod, from `cri-ledger pods`.
func listed(n *node.Node, name string) string {
	var list adminpb.ListPodsResponse
	n.Must(protojson.Unmarshal([]byte(n.Run(n.LedgerCommand("pods", "-o", "json")...)), &list))
	for _, pod := range list.GetPods() {
		if pod.GetName() == name {
			return pod.GetPhase() + " by " + pod.GetSource()
		}
	}
	return ""
}

// The proxy has only the kubelet's credentials, under the Node authorizer.
func TestPhasesAreKnownWithoutTheKubelet(t *testing.T) {
	t.Parallel()
	n := node.Start(t, protected)
	n.UpInCluster()
	_, err := n.Try("kubectl", "--kubeconfig", node.KubeletKubeconfig, "get", "--raw", "/api/v1/pods")
	expectIn(t, "a list of every pod with those credentials", fmt.Sprint(err), "Forbidden", "system:node:"+node.Name)
	n.Create(node.NewPod("good", onFailure, node.Gate("end")), node.NewPod("bad", never, node.Gate("end")+"; exit 3"),
		node.NewPod("server", always, node.Gate("end")))
	n.AwaitPhase(running, "good", "bad", "server")
	awaitSynced(n, "api-server")

	n.Kill(node.Kubelet)
	n.Open("end")
	awaitExit(n, "good", "bad", "server")
	want := map[string]string{"good": "Succeeded by spec", "bad": "Failed by spec", "server": "Stopped by runtime"}
	deadline := time.Now().Add(3 * time.Second)
	for pod, want := range want {
		if !node.Within(time.Until(deadline), func() bool { return listed(n, pod) == want }) {
			t.Errorf("3 seconds after its exit %s is %s, want %s", pod, listed(n, pod), want)
		}
	}

	t.Log("a restored record is an Event")
	n.Direct().Prune("bad")
	n.Await("the Event", func() bool { return strings.Contains(n.Run("kubectl", "describe", "pod", "bad"), "RecordRestored") })

	t.Log("the watch resumes after the API server restarts")
	n.Restart(node.APIServer)
	setPhase(n, "server", failed, "Terminated")
	n.Await("the API server's word", func() bool { return listed(n, "server") == "Failed by api-server" })
}

func TestBadKubeconfigIsOneWarningUntilItIsPutRight(t *testing.T) {
	t.Parallel()
	const file = "/var/lib/pki/proxy.conf"
	n := node.Start(t, protected)
	n.StartAPIServer()
	n.StartRuntime()
	createNode := func(n *node.Node, name string) {
		_, err := n.Kube().CoreV1().Nodes().Create(context.Background(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		n.Must(err)
	}
	createNode(n, node.Name)
	createNode(n, "other")
	kubelet, admin := n.ReadFile(node.KubeletKubeconfig), n.ReadFile(node.AdminKubeconfig)
	useAdmin := func(n *node.Node) { n.WriteFile(file, admin) }

	for _, c := range []struct {
		name, kubeconfig, nodeName, cause string
		putRight                          func(*node.Node)
	}{
		{"malformed", "clusters: [", node.Name, "yaml|malformed", useAdmin},
		{"expired", strings.Replace(kubelet, "token: ", "token: old", 1), node.Name, "unauthorized|expired|credentials", useAdmin},
		{"forbidden", kubelet, "other", "forbidden", useAdmin},
		{"no such node", admin, "misspelt", "misspelt", func(n *node.Node) { createNode(n, "misspelt") }},
	} {
		t.Run(c.name, func(t *testing.T) {
			n := n.With(t)
			warnings := func() []logLine { return proxyLog(n, func(l logLine) bool { return l.Level == "warn" }) }
			earlier := len(warnings())
			n.WriteFile(file, c.kubeconfig)
			n.StartProxy("--kubeconfig", file, "--node-name", c.nodeName)
			defer n.Kill(node.Proxy)
			n.Await("a warning", func() bool { return len(warnings()) > earlier })
			startBareSandbox(n, nextCanary(), "").remove(n)

			c.putRight(n)
			awaitSynced(n, "api-server")
			got := warnings()[earlier:]
			if len(got) != 1 || !regexp.MustCompile("(?i)"+c.cause).MatchString(got[0].Msg+got[0].Error) {
				t.Errorf("want one warning that matches %q, got %+v", c.cause, got)
			}
		})
	}
}
