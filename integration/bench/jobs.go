package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// jobs is a stock node and a protected one, each with its own control plane. One idles while the other works.
type jobs map[bool]*node.Node

// afterwards is long enough for the proxy to reclaim and archive a deleted pod.
const afterwards = 8 * time.Second

func newJobs(t node.T) jobs {
	nodes := jobs{}
	for _, protected := range []bool{false, true} {
		nodes[protected] = node.Start(t, node.Config{Protected: protected})
		nodes[protected].UpInCluster()
		nodes[protected].StartControllerManager()
	}
	return nodes
}

func (nodes jobs) measure() []row {
	made, proxyCPU := 0, []float64{}
	// A turn gives its seconds, and the milliseconds of CPU for each pod in the runtime's daemon and the proxy.
	turn := func(protected bool, pods int32) []float64 {
		n := nodes[protected]
		made++
		runtime, proxy := cpu(n, node.Runtime), cpu(n, node.Proxy)
		took := timed(func() { runJob(n, fmt.Sprint("job", made), pods) }) / 1000
		// Or the kubelet's collector would take the sandboxes in the other node's turn.
		n.Await("the pods' directories to go", func() bool { return len(n.PodDirectories()) == 0 })
		n.CRI(n.Socket()).Prune()
		time.Sleep(afterwards)
		runtime, proxy = (cpu(n, node.Runtime)-runtime)/float64(pods), (cpu(n, node.Proxy)-proxy)/float64(pods)
		if protected && pods > 1 {
			proxyCPU = append(proxyCPU, proxy)
		}
		return []float64{took, runtime}
	}
	_, _ = turn(false, 1), turn(true, 1) // until the controllers have begun
	rows := compare(6, func(protected bool) []float64 { return turn(protected, 100) },
		ratio("100 Job pods from creation to deletion, against a stock node", "s", 1.03), ratio("The runtime's CPU for one of them", "ms", noTarget))
	return append(rows, figure("The proxy's CPU for one", "ms", noTarget, mean(proxyCPU)),
		figure("That, and what the runtime uses more", "ms", 20, mean(proxyCPU)+mean(rows[1].measured)-mean(rows[1].base)))
}

// cpu returns the milliseconds that a daemon has run for, or 0 if the node has none such.
func cpu(n *node.Node, daemon string) float64 {
	if !n.Running(daemon) {
		return 0
	}
	var used unix.Timespec
	n.Must(unix.ClockGettime(int32(^n.Process(daemon).Pid<<3|2), &used)) // as clock_getcpuclockid makes it
	return float64(used.Nano()) / 1e6
}

func runJob(n *node.Node, name string, pods int32) {
	ctx, client := context.Background(), n.Kube().BatchV1().Jobs(metav1.NamespaceDefault)
	_, err := client.Create(ctx, &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: batchv1.JobSpec{
			Completions: &pods, Parallelism: &pods, Template: corev1.PodTemplateSpec{Spec: node.NewPod(name, corev1.RestartPolicyNever, "true").Spec},
		},
	}, metav1.CreateOptions{})
	n.Must(err)
	n.Await("the Job to complete", func() bool {
		job, err := client.Get(ctx, name, metav1.GetOptions{})
		return err == nil && job.Status.Succeeded == pods
	})
	n.Must(client.Delete(ctx, name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	n.Must(n.Pods().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	n.Await("its pods to be gone", func() bool {
		list, err := n.Pods().List(ctx, metav1.ListOptions{Limit: 1})
		return err == nil && len(list.Items) == 0
	})
}
