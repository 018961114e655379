package main

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// realStage is a kubelet, an API server and a runtime. The pods are static, as the kubelet alone remembers those.
type realStage struct{ *node.Node }

func newRealStage(t node.T, config node.Config) stage {
	n := node.Start(t, config)
	n.Install(programs.Kubelet(config.Kubelet), programs.Etcd, programs.ControlPlane)
	return realStage{n}
}

func (n realStage) runJobs() {
	n.UpInCluster()
	for _, job := range jobs {
		n.AddStatic(node.NewPod(job.name, corev1.RestartPolicyNever, fmt.Sprint("exit ", job.exitCode)))
	}
	n.awaitRest()
}

func (n realStage) prune() { n.Direct().Prune() }

func (n realStage) restartKubelet() {
	n.Restart(node.Kubelet)
	n.awaitRest()
}

// awaitRest waits until the kubelet holds every job for finished, after which
// it starts none, and has stopped their sandboxes.
func (n realStage) awaitRest() {
	for _, job := range jobs {
		n.Await(job.name+" to finish", func() bool {
			phase := n.Phase(job.name)
			return phase == corev1.PodSucceeded || phase == corev1.PodFailed
		})
	}
	n.Await("the sandboxes to stop", func() bool {
		return !slices.ContainsFunc(n.Direct().Sandboxes(), func(s *runtimeapi.PodSandbox) bool {
			return s.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY
		})
	})
}

func (n realStage) outcome(job string) outcome {
	return outcome{n.Runs(job), n.Pod(job).Status.ContainerStatuses[0].State.Terminated.ExitCode}
}

func (n realStage) ledger() string { return n.Run(n.LedgerCommand("pods")...) }
