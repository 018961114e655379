//go:build slow

package integration

import (
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// fullNode is the kubelet's default limit of pods.
const fullNode = 110

// Every fifth pod is in its preStop hook at the crash, and the others in their shutdown.
func TestFullNodeThatStopsAtOnceSurvivesACrash(t *testing.T) {
	n := node.Start(t, node.Config{Protected: !*stock, Systemd: true})
	n.StartAPIServer()
	n.StartRuntime()
	n.InstallService(clusterSettings)
	n.Service().Start()
	n.StartKubelet("--kubeconfig", node.KubeletKubeconfig)

	// So many gates that poll would take a whole processor. Opening a pipe waits for its writer.
	const pipe, gate = "/var/lib/runs/pipe", ": </runs/pipe"
	n.Run("sh", "-ec", "mkdir -p /var/lib/runs; mkfifo "+pipe)
	const noteHookBegan = "hook-began"
	var names []string
	want, atCrash := map[string][]string{}, map[string][]string{}
	for i := range fullNode {
		name := fmt.Sprint("database-", i)
		pod := databasePod(name, "")
		pod.Spec.Containers[0] = node.NewContainer(name, fmt.Sprintf("trap '%s; %s; %s; exit 0' TERM; %s; sleep 2147483647 & wait",
			node.Note(name, noteSignalled), gate, node.Note(name, noteClean), node.Note(name, noteUp)))
		want[name] = []string{noteUp, noteSignalled, noteClean}
		if i%5 == 0 {
			script := node.Note(name, noteHookBegan) + "; " + gate + "; " + node.Note(name, noteHookEnded)
			pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", script}}}}
			want[name] = []string{noteUp, noteHookBegan, noteHookEnded, noteSignalled, noteClean}
		}
		names, atCrash[name] = append(names, name), want[name][:2]
		n.Create(pod)
		// A few at a time start within the kubelet's timeouts.
		if i >= 10 {
			n.AwaitNote(noteUp, names[i-10])
		}
	}
	n.AwaitNote(noteUp, names...)
	n.AwaitPhase(running, names...)
	notes := func() map[string][]string {
		all := map[string][]string{}
		for _, name := range names {
			all[name] = n.Notes(name)
		}
		return all
	}

	logged := len(n.Log(node.Kubelet))
	n.Delete(names...)
	for _, name := range names {
		n.AwaitNote(atCrash[name][1], name)
	}
	n.Service().Crash()
	before := relists(n)
	n.Await("a whole relist", func() bool { return relists(n) >= before+2 })
	expect(t, "the notes after the crash", notes(), atCrash)

	writer, err := os.OpenFile(n.Path(pipe), os.O_RDWR, 0)
	n.Must(err)
	defer writer.Close()
	awaitDeleted(n, names...)
	expect(t, "the notes", notes(), want)
	expect(t, "the kubelet's calls that failed", failedCalls(n.Log(node.Kubelet)[logged:]), "")
	expect(t, "the containers that still run", isRunning(n), false)
}
