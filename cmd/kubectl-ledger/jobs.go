package main

import (
	"context"
	"encoding/json"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// A Job deletes its pods at its deadline, and a node may not read Jobs. The plugin's user may.

// addJobStatus adds to the cause of a deleted pod how its Job stands, if that still exists and has stopped its pods.
func (f *fleet) addJobStatus(ctx context.Context, pod *adminpb.Pod) {
	name, ofJob := strings.CutPrefix(pod.GetOwner(), "Job/")
	if !ofJob || pod.GetCauseCode() != state.CauseDeleted {
		return
	}
	key := [2]string{pod.GetNamespace(), name}
	if _, asked := f.jobs[key]; !asked {
		f.jobs[key] = f.jobStatus(ctx, pod.GetNamespace(), name)
	}
	if status := f.jobs[key]; status != "" {
		pod.Cause = "the pod was deleted, and " + pod.GetOwner() + " reports " + status
	}
}

func (c *cluster) jobStatus(ctx context.Context, namespace, name string) string {
	var job batchv1.Job
	text, err := c.client.Get().AbsPath("/apis/batch/v1").Namespace(namespace).Resource("jobs").Name(name).SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil || json.Unmarshal(text, &job) != nil {
		return "" // the node's own word stands
	}
	for _, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobFailureTarget || c.Type == batchv1.JobFailed || c.Type == batchv1.JobSuspended) {
			return c.Reason + ": " + c.Message
		}
	}
	return ""
}
