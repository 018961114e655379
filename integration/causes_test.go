package integration

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// Each of these pods ends with code 143.
func playCauses(t *testing.T, n *node.Node) {
	stoppable := func(name string) *corev1.Pod {
		pod := node.NewPod(name, never, "trap 'exit 143' TERM; "+node.Note(name, "ready")+"; sleep 1000 & wait")
		pod.Spec.TerminationGracePeriodSeconds = new(int64(60))
		pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "[ ! -e /runs/" + name + ".open ]"}}},
			PeriodSeconds: 1, TimeoutSeconds: 60, FailureThreshold: 1,
		}
		return pod
	}
	n.StartControllerManager()
	defer n.Stop(node.ControllerManager)
	jobs := n.Kube().BatchV1().Jobs(metav1.NamespaceDefault)
	_, err := jobs.Create(t.Context(), &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: "late"}, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: stoppable("late").Spec}},
	}, metav1.CreateOptions{})
	n.Must(err)
	n.Create(stoppable("drained"), stoppable("unhealthy"), stoppable("overdue"), stoppable("forced"))
	n.AwaitNote("ready", "late", "drained", "unhealthy", "overdue", "forced")
	n.AwaitPhase(running, "drained") // a pending pod is deleted with no word of an eviction

	n.Must(n.Pods().EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "drained"}}))
	n.Open("unhealthy")
	n.ForceDelete("forced")
	for _, object := range []string{"pod/overdue", "job/late"} {
		n.Run("kubectl", "patch", object, "-p", `{"spec": {"activeDeadlineSeconds": 1}}`)
	}
	n.AwaitPhase(failed, "unhealthy", "overdue")
	n.Delete("unhealthy", "overdue")
	n.Await("the pods to be gone", func() bool {
		return !slices.ContainsFunc(n.LedgerPods(), func(p *adminpb.Pod) bool { return !p.GetGone() || !p.GetReclaimed() })
	})

	t.Log("\n" + n.Run(n.LedgerCommand("pods")...))
	causes := map[string]string{}
	for _, p := range n.LedgerPods() {
		causes[cmp.Or(p.GetOwner(), p.GetName())] = fmt.Sprint(p.GetExitCode(), " ", p.GetCauseCode())
	}
	expect(t, "the causes", causes, map[string]string{
		"drained": "143 EvictionByEvictionAPI", "unhealthy": "143 ProbeFailed", "overdue": "143 DeadlineExceeded", "forced": "143 Deleted", "Job/late": "143 Deleted",
	})
	expectIn(t, "incidents, where nothing has pruned", n.Run(n.LedgerCommand("incidents")...), "Harmless:   0 pruned pods")
}

func playTerminating(t *testing.T, n *node.Node) {
	const driver = node.CSIDriver("slow.example.com")
	n.StartCSI(driver)
	pod := node.NewPod("lingering", always, "trap '"+node.Gate("stop")+"; exit 0' TERM; "+node.Note("lingering", "ready")+"; sleep 1000 & wait")
	pod.Finalizers, pod.Spec.TerminationGracePeriodSeconds = []string{"example.com/keep"}, new(int64(600))
	pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", node.Gate("hook")}}}}
	mount(pod, "/data", driver.Inline())
	n.Create(pod)
	n.AwaitNote("ready", pod.Name)
	n.AwaitPhase(running, pod.Name)
	n.SetCSIFault(driver, node.CSIHangs)
	waitsFor := func(want ...string) *adminpb.Terminating {
		t.Helper()
		var terminating *adminpb.Terminating
		if !node.Within(node.Patience, func() bool {
			terminating = n.LedgerPod(pod.Name).GetPod().GetTerminating()
			return slices.EqualFunc(terminating.GetWaitsFor(), want, func(w *adminpb.Wait, code string) bool { return w.GetCode() == code })
		}) {
			t.Fatalf("it should wait for %q: %v", want, terminating)
		}
		t.Log("\n" + n.Run(n.LedgerCommand("pods", "--name", pod.Name)...))
		return terminating
	}

	n.Delete(pod.Name)
	first := waitsFor("Hook", "Finalizer")
	expect(t, "the deadline", first.GetDeadline().AsTime(), n.Pod(pod.Name).DeletionTimestamp.UTC())
	expect(t, "the grace period", first.GetDeadline().AsTime().Sub(first.GetSince().AsTime()), 600*time.Second)
	n.Open("hook")
	waitsFor("Stop", "Finalizer")
	n.Open("stop")
	expectIn(t, "the mount", waitsFor("Mount", "Finalizer").GetWaitsFor()[0].GetSubject(), "csi volume")
	n.SetCSIFault(driver, node.CSIWorks)
	expect(t, "since when, in the end", waitsFor("Finalizer").GetSince().AsTime(), first.GetSince().AsTime())
	n.Run("kubectl", "patch", "pod", pod.Name, "-p", `{"metadata": {"finalizers": null}}`)
	waitsFor()
}
