//go:build slow

package integration

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

var restarts = flag.Int("restarts", 100, "how many times the runtime is restarted or killed under a churn of Jobs")

// A restart of containerd can fail a start or undo it, on any node.
const cutStart = "failed starts"

type shortJob struct {
	name   string
	policy corev1.RestartPolicy
	code   int32
}

func TestRuntimeRestartsUnderShortJobs(t *testing.T) {
	needContainerd(t)
	seed := chosenSeed(t)
	var with, without map[string][]string
	var both sync.WaitGroup
	both.Go(func() {
		t.Run("protected", func(t *testing.T) { with = restartUnderJobs(node.Start(t, protected), seed) })
	})
	both.Go(func() {
		t.Run("stock", func(t *testing.T) { without = restartUnderJobs(node.Start(t, node.Config{}), seed) })
	})
	both.Wait()
	for _, kind := range []string{"", secondRun, wrongResult, hang, cutStart} {
		t.Logf("%-28s stock %3d, protected %3d", map[bool]string{true: "unharmed", false: kind}[kind == ""], len(without[kind]), len(with[kind]))
	}
	t.Log("failed starts on the protected node:", with[cutStart])
	for _, story := range slices.Concat(with[secondRun], with[wrongResult], with[hang]) {
		t.Error("on the protected node:", story)
	}
	if len(without[secondRun]) == 0 || len(without[wrongResult]) == 0 {
		t.Error("the stock node must show both kinds of harm")
	}
}

// restartUnderJobs returns the Jobs by the kind of harm that they came to.
func restartUnderJobs(n *node.Node, seed uint64) map[string][]string {
	n.UpInCluster()
	n.StartControllerManager()
	random, harmed := rand.New(rand.NewPCG(seed, 0)), map[string][]string{}
	pause := func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(most)))) }
	var open []shortJob
	judge := func(last bool) {
		open = slices.DeleteFunc(open, func(job shortJob) bool {
			kind, story := job.harm(n)
			if kind == hang && !last {
				return false
			}
			harmed[kind] = append(harmed[kind], story)
			n.Must(n.Kube().BatchV1().Jobs(metav1.NamespaceDefault).Delete(context.Background(), job.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
			return true
		})
	}
	for round := range *restarts {
		jobs := []shortJob{{fmt.Sprint("fails", round), never, 3}, {fmt.Sprint("works", round), never, 0}, {fmt.Sprint("retries", round), onFailure, 0}}
		for _, job := range jobs {
			job.create(n, random.IntN(3))
		}
		// The first to run shows that the kubelet is back at work. The others are then starting, running or ending.
		n.Await("a Job to run", func() bool { return slices.ContainsFunc(jobs, func(job shortJob) bool { return hasRun(n, job.name) }) })
		pause([]time.Duration{100 * time.Millisecond, time.Second}[random.IntN(2)])
		[]func(string){n.Stop, n.Kill}[round%2](node.Runtime)
		pause(3 * time.Second)
		n.Resume(node.Runtime)
		open = append(open, jobs...)
		judge(false)
	}
	node.Within(2*node.Patience, func() bool { judge(false); return len(open) == 0 })
	judge(true)
	return harmed
}

func (job shortJob) create(n *node.Node, seconds int) {
	pod := node.NewPod(job.name, job.policy, fmt.Sprintf("sleep %d; %s; exit %d", seconds, node.Note(job.name, noteDone), job.code))
	_, err := n.Kube().BatchV1().Jobs(metav1.NamespaceDefault).Create(context.Background(), &batchv1.Job{
		ObjectMeta: pod.ObjectMeta,
		Spec:       batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: pod.Spec}, BackoffLimit: new(map[bool]int32{false: 100}[job.policy == never])},
	}, metav1.CreateOptions{})
	n.Must(err)
}

// harm is hang for as long as the Job's pod has not ended.
func (job shortJob) harm(n *node.Node) (kind, story string) {
	pods, err := n.Pods().List(context.Background(), metav1.ListOptions{LabelSelector: "job-name=" + job.name})
	n.Must(err)
	if len(pods.Items) == 0 {
		return hang, job.name + " has no pod"
	}
	pod := &pods.Items[0]
	end, runs, done := ending(pod, job.name), n.Runs(job.name), len(n.Notes(job.name))
	switch {
	case end == nil || pod.Status.Phase != succeeded && pod.Status.Phase != failed:
		return hang, fmt.Sprint(job.name, &pod.Status)
	case done > 1 || runs > 1 && job.policy == never:
		kind = secondRun
	case done == 1 && end.ExitCode != job.code || done == 0 && end.ExitCode == 0:
		kind = wrongResult
	case done == 0:
		kind = cutStart
	}
	story = fmt.Sprintf("%s: %d runs, %d to the end, code %d, %s %s", job.name, runs, done, end.ExitCode, end.Reason, end.Message)
	if n.Protected && (kind == secondRun || kind == wrongResult) {
		story += "\n" + n.Run(n.LedgerCommand("inspect", pod.Name)...)
	}
	return kind, story
}
