//go:build slow

package fleet

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/release"
	"github.com/cri-ledger/cri-ledger/internal/check"
)

const (
	taint  = "cri-ledger.io/not-ready"
	prefix = "/var/lib/other-prefix"
	doctor = "PATH=" + prefix + "/bin:/usr/local/bin:$PATH cri-ledger doctor"
)

const values = `startupTaint: ` + taint + `
podMonitor: {enabled: true, interval: 2s}
prometheusRule: {enabled: true}
dashboard: {enabled: true}
`

func TestFleet(t *testing.T) {
	f := newFleet(t)
	f.Join(f.addWorker(), "")
	f.Join(f.addWorker(), "")
	checkJobs := f.churn()

	f.WriteFile(workDir+"/values.yaml", values+"settings: {keep-logs: 16KiB}\n")
	f.pushImage()
	f.follow("Install")
	f.everyNode(doctor, "not running", "goes straight to")
	f.follow("Observe")
	f.checkOneNodeAtATime()
	f.joinWithNoTaint()
	f.everyNode(doctor+"; cat "+node.ServiceSettings, release.Old+" runs in observe mode", "goes through the proxy", "keep-logs: ")
	f.secondRun()

	t.Log("a setting is removed, and the prefix moves")
	f.WriteFile(workDir+"/values.yaml", values+"prefix: "+prefix+"\n")
	kubelets := f.kubelets()
	f.follow("Enforce")
	f.everyNode(doctor+"; grep -q keep-logs "+node.ServiceSettings+" || echo no logs; readlink /proc/$(systemctl show -P MainPID cri-ledger)/exe",
		"runs in enforce mode", "no logs", prefix+"/bin/cri-ledger")

	f.version = release.New
	f.pushImage()
	f.upgradePastABadNode()
	f.everyNode(doctor, release.New+" runs in enforce mode", "goes through the proxy")
	f.follow("Roll back")
	f.everyNode(doctor, release.Old+" runs in enforce mode", "goes through the proxy")
	if now := f.kubelets(); now != kubelets {
		t.Errorf("a kubelet was restarted after it was enabled: %s, and before %s", now, kubelets)
	}

	f.joinWithTheTaint()
	f.follow("Uninstall")
	f.everyNode(doctor+"; ls /etc/systemd/system/kubelet.service.d | wc -l | sed s/$/-drop-ins/", "not running", "goes straight to", "0-drop-ins")
	checkJobs()
}

func (f *fleet) kubelets() (pids string) {
	for _, w := range f.workers {
		pids += w.Run("systemctl", "show", "-P", "MainPID", "kubelet") + " "
	}
	return pids
}

// checkOneNodeAtATime is for a rollout that restarts kubelets, each of which calls its pod Ready for a moment.
func (f *fleet) checkOneNodeAtATime() {
	f.t.Helper()
	var list corev1.PodList
	f.decode(&list, "pods", "-o", "json", "-l", podLabel, "--sort-by", ".metadata.creationTimestamp")
	for i, next := range list.Items[1:] {
		for _, c := range list.Items[i].Status.Conditions {
			if c.Type == corev1.PodReady && next.CreationTimestamp.Before(&c.LastTransitionTime) {
				f.t.Errorf("%s was begun at %s, and the node before it was done at %s", next.Spec.NodeName, next.CreationTimestamp, c.LastTransitionTime)
			}
		}
	}
}

// joinWithNoTaint holds one Job in its start, so that enable meets one however fast the others are.
func (f *fleet) joinWithNoTaint() {
	w := f.addWorker()
	held := "for-" + w.Name + "-0"
	w.EnableHolds()
	start := w.Hold(node.RuncStart, held)
	f.queueFor(w)
	f.Join(w, "")
	start.Await()
	f.awaitLogLine("waiting: container " + held + " of pod")
	start.Release()
	f.awaitRollout("3")
}

func (f *fleet) joinWithTheTaint() {
	w := f.addWorker()
	f.queueFor(w)
	f.Join(w, taint)
	f.awaitRollout("4")
	// It is written as the kubelet starts on the proxy.
	pointed, err := os.Stat(w.Path("/run/cri-ledger/kubelet.env"))
	f.Must(err)
	w.AwaitRuns(1, "for-"+w.Name+"-0")
	for _, pod := range f.pods("for=" + w.Name) {
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionTrue && c.LastTransitionTime.Time.Before(pointed.ModTime().Truncate(time.Second)) {
				f.t.Errorf("%s was scheduled at %s, before the node was protected", pod.Name, c.LastTransitionTime)
			}
		}
	}

	f.checkRights(w)
}

// checkRights acts as the account of a worker's pod.
func (f *fleet) checkRights(w node.Worker) {
	f.t.Helper()
	config := f.Run("kubectl", "config", "view", "--raw", "--flatten")
	f.WriteFile(workDir+"/account.conf", strings.Replace(config, "\n  user:\n", `
  user:
    as: system:serviceaccount:kube-system:cri-ledger
    as-user-extra: {authentication.kubernetes.io/node-name: [`+w.Name+"]}\n", 1))
	account, err := clientcmd.BuildConfigFromFlags("", f.Path(workDir, "account.conf"))
	f.Must(err)
	account.Dial = f.Dial
	client, err := kubernetes.NewForConfig(account)
	f.Must(err)
	for _, c := range []struct{ node, patch, refusal string }{
		{w.Name, `{"metadata": {"labels": {"a": "b"}}}`, "may only remove the taint"},
		{w.Name, `{"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}`, "may only remove the taint"},
		{f.workers[0].Name, `{"spec": {"taints": []}}`, "may change only its own node"},
	} {
		_, err := client.CoreV1().Nodes().Patch(f.t.Context(), c.node, types.MergePatchType, []byte(c.patch), metav1.PatchOptions{})
		check.Contains(f.t, fmt.Sprint(err), c.refusal)
	}
}

// secondRun has a Job's pod end and be pruned while its kubelet is down. The churn stays off that node meanwhile, as the stop is the test's own.
func (f *fleet) secondRun() {
	w := f.workers[1]
	f.startPrometheus()
	// A Never pod that is known to be Running would get a wrong result instead.
	f.Must(f.createJob(newJob("pay", w.Name, corev1.RestartPolicyOnFailure, node.Gate("paid"))))
	w.AwaitRuns(1, "pay")
	pod := f.pods("job-name=pay")[0].Name
	f.AwaitPhase(corev1.PodRunning, pod)
	f.Run("kubectl", "cordon", w.Name)
	f.Await("the churn to leave "+w.Name, func() bool {
		return !slices.ContainsFunc(f.pods(churnLabel), func(p corev1.Pod) bool { return p.Spec.NodeName == w.Name && p.Status.Phase != corev1.PodSucceeded })
	})
	w.Run("systemctl", "stop", "kubelet")
	w.Open("paid")
	w.Await("the ledger to have the exit", func() bool { return len(w.LedgerPods(pod)) == 1 && w.LedgerPods(pod)[0].ExitCode != nil })
	w.Await("the container to end", func() bool {
		return w.Direct().Containers(pod)[0].GetState() == runtimeapi.ContainerState_CONTAINER_EXITED
	})
	w.Direct().StopSandboxes(pod)
	w.Direct().Prune(pod)
	w.Run("systemctl", "start", "kubelet")
	w.AwaitRuns(2, "pay")
	f.Run("kubectl", "uncordon", w.Name)

	var alerts []map[string]string
	f.Await("an alert", func() bool { alerts = f.query(`ALERTS{alertstate="firing"}`); return len(alerts) > 0 })
	if f.t.Log(alerts); len(alerts) != 1 || alerts[0]["alertname"] != "CriLedgerIncident" || alerts[0]["instance"] != w.Name {
		f.t.Errorf("want only the alert for the incident on %s", w.Name)
	}
	check.Contains(f.t, f.follow("See what it would save"), w.Name, "default/"+pod, "Job/pay", "second run", "3 of 3 nodes answered")
	f.checkDashboard()
	f.Stop("prometheus")
}

// upgradePastABadNode makes every node refuse the new files, so that the first does, whichever that is.
func (f *fleet) upgradePastABadNode() {
	f.everyNode("touch /usr/bin/cri-ledger")
	upgrade, wait, _ := strings.Cut(f.commands("docs/fleet.md", "Upgrade"), "\n")
	f.run(upgrade)
	bad := f.awaitLogLine("delete this pod to try again")
	// That outlasts a probe's period and minReadySeconds, after which a good node would have let the next begin.
	if out, err := f.try("kubectl -n kube-system wait daemonset/cri-ledger --timeout 30s --for jsonpath={.status.updatedNumberScheduled}=2"); err == nil || !strings.Contains(out, "timed out") {
		f.t.Errorf("the rollout went on:\n%s", out)
	}
	check.Contains(f.t, f.run("kubectl -n kube-system get daemonset/cri-ledger -o jsonpath='{.status.updatedNumberScheduled} new, {.status.numberReady} Ready'"), "1 new, 2 Ready")
	f.everyNode("rm /usr/bin/cri-ledger; "+doctor, release.Old+" runs in enforce mode")
	f.run("kubectl -n kube-system delete pod " + bad + "; " + wait)
}
