package main

import (
	"context"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// jobs is a stock node and a protected one, each with its own control plane. One idles while the other works.
type jobs map[bool]*node.Node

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
	made := 0
	turn := func(protected bool, pods int32) float64 {
		made++
		// Or the kubelet's collector would take the sandboxes in the other node's turn.
		defer func() {
			n := nodes[protected]
			n.Await("the pods' directories to go", func() bool { return len(n.PodDirectories()) == 0 })
			n.CRI(n.Socket()).Prune()
		}()
		return timed(func() { runJob(nodes[protected], fmt.Sprint("job", made), pods) }) / 1000
	}
	_, _ = turn(false, 1), turn(true, 1) // until the controllers have begun
	return compare(6, func(protected bool) []float64 { return []float64{turn(protected, 100)} },
		ratio("100 Job pods from creation to deletion, against a stock node", "s", 1.02))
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
