package integration

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// startAgent installs the plugin, and starts a pod that it takes for the DaemonSet's.
func startAgent(n *node.Node) {
	plugin, err := programs.Plugin()
	n.Must(err)
	n.Link(plugin, "kubectl-ledger")
	agent := ownedBy(node.NewPod("cri-ledger", always, node.Forever), "DaemonSet")
	agent.Labels = map[string]string{"app.kubernetes.io/name": "cri-ledger"}
	c := &agent.Spec.Containers[0]
	c.Env = []corev1.EnvVar{{Name: "CRI_LEDGER_LISTEN", Value: "/proxy.sock"}}
	for inside, outside := range map[string]string{"/bin/cri-ledger": n.Run("realpath", node.Bin+"/cri-ledger"), "/proxy.sock": n.ProxySocket()} {
		name := fmt.Sprint("host", len(c.VolumeMounts))
		agent.Spec.Volumes = append(agent.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: outside}}})
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: inside, ReadOnly: true})
	}
	n.Create(agent)
	n.AwaitPhase(running, "cri-ledger")
}

// playPlugin asks about the pods that playCauses and playPostMortem have deleted.
func playPlugin(t *testing.T, n *node.Node) {
	startAgent(n)
	ledger := func(args string) (string, error) { return n.Try(strings.Fields("kubectl ledger " + args)...) }
	for args, want := range map[string]string{
		"inspect main":                        `(?s)Node: +` + node.Name + `\nOwner: +Job/nightly\n.*exited with code 7`,
		"logs main -c setup":                  `^set up$`,
		"pods --owner job/nightly --since 1h": `^NODE .*\n` + node.Name + ` .* main +Failed +7 .*$`,
		"incidents --since 1h":                `1 of 1 node answered`,
		"calls -o json":                       `"answered": 1`,
		"pods --owner job/late":               `the pod was deleted, and Job/late reports DeadlineExceeded`,
		"wait main":                           `^$`,
	} {
		if out, err := ledger(args); err != nil || !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("%s: want %s, got %v:\n%s", args, want, err, out)
		}
	}
	out, err := ledger("wait cri-ledger --for terminal --timeout 0")
	expectIn(t, "a wait that times out", fmt.Sprint(err, out), "exit status 124", "1 pod is not terminal", "DaemonSet/nightly")
	_, err = ledger("incidents --node " + node.Name + ",absent")
	expectIn(t, "a partial answer", fmt.Sprint(err), "exit status 3", "no answer from absent")
	n.ForceDelete("cri-ledger")
}
