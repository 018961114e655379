package kubelet

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/state"
)

func TestSpec(t *testing.T) {
	type containers = []corev1.Container
	always, never := new(corev1.ContainerRestartPolicyAlways), new(corev1.ContainerRestartPolicyNever)
	rules := []corev1.ContainerRestartRule{{Action: corev1.ContainerRestartRuleActionRestart}}

	got := specOf(&corev1.PodSpec{
		InitContainers:      containers{{Name: "z"}, {Name: "side", RestartPolicy: always}, {Name: "a"}},
		Containers:          containers{{Name: "main", Image: "app"}},
		EphemeralContainers: []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug", Image: "shell"}}},
	})
	want := state.Spec{Policy: state.Always, Init: []string{"z", "a"}, Sidecars: []string{"side"}, Main: []string{"main"}}
	want.Images = map[string]string{"z": "", "side": "", "a": "", "main": "app", "debug": "shell"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	for name, spec := range map[string]corev1.PodSpec{
		"an init container's policy": {InitContainers: containers{{RestartPolicy: never}, {}}},
		"a sidecar's rules":          {InitContainers: containers{{RestartPolicy: always, RestartPolicyRules: rules}}},
		"a main container's policy":  {Containers: containers{{RestartPolicy: always}, {}}},
		"a main container's rules":   {Containers: containers{{RestartPolicyRules: rules}}},
	} {
		if !specOf(&spec).OwnRules {
			t.Errorf("%s did not set OwnRules", name)
		}
	}
}

func TestAPostStartHookIsKnownOnlyByACommandOfItsOwn(t *testing.T) {
	run := func(command ...string) *corev1.LifecycleHandler {
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: command}}
	}
	got := specOf(&corev1.PodSpec{Containers: []corev1.Container{
		{Name: "own", Lifecycle: &corev1.Lifecycle{PostStart: run("hook", "up"), PreStop: run("hook up")}},
		{Name: "same", Lifecycle: &corev1.Lifecycle{PostStart: run("hook"), PreStop: run("hook")}},
		{Name: "sleeps", Lifecycle: &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{}}, PreStop: run("hook")}},
	}}).PostStartCommands
	if len(got) != 1 || got[0] != (state.HookCommand{Container: "own", Command: state.DigestOf([]string{"hook", "up"})}) || got[0].Command == state.DigestOf([]string{"hook up"}) {
		t.Errorf("got %v", got)
	}
}

func TestOnlyTheAPIServersOwnEndedPodsHaveAPhase(t *testing.T) {
	evicted, running := newPod("a", corev1.PodFailed), newPod("a", corev1.PodRunning)
	evicted.Status.Reason, running.Status.Reason = "Evicted", "NodeLost"
	evicted.Annotations = map[string]string{sourceAnnotation: "file"}
	evicted.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 6}}}}
	running.OwnerReferences = []metav1.OwnerReference{{Kind: "ConfigMap", Name: "other"}, {Kind: "Job", Name: "backup", Controller: new(true)}}
	bare := mirrorOf("static", "a")
	bare.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "static"}

	for name, c := range map[string]struct {
		got  *state.Listing
		want state.Listing
	}{
		"evicted":       {apiListing(evicted), state.Listing{UID: "a", Origin: state.FromAPI, Phase: state.PodFailed, Reason: "Evicted", ExitCodes: map[string]int32{"main": 6}}},
		"running":       {apiListing(running), state.Listing{UID: "a", Origin: state.FromAPI, Owner: "Job/backup"}},
		"mirror":        {apiListing(mirrorOf("static", "a")), state.Listing{UID: "static", Origin: "http", Mirror: true}},
		"bare mirror":   {apiListing(bare), state.Listing{UID: "static", Origin: "file", Mirror: true}},
		"the kubelet's": {localListing(evicted), state.Listing{UID: "a", Origin: "file"}},
	} {
		c.want.Namespace, c.want.Name, c.want.Spec = "ns", "pod-a", state.Spec{Policy: state.Never, Main: []string{"main"}, Images: map[string]string{"main": ""}}
		if diff := cmp.Diff(&c.want, c.got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestClaimsToOneUID(t *testing.T) {
	pods := nodePods{api: &APIServer{source: source{changed: func(string) {}}}, listings: map[types.UID]*state.Listing{}}
	for _, pod := range []*corev1.Pod{
		newPod("real", corev1.PodRunning), mirrorOf("real", "impostor"), mirrorOf("static", "old"), mirrorOf("static", "new"),
	} {
		check.Must(t, pods.Add(pod))
	}
	for range 50 { // whatever the order of the map
		if got := pods.roster().Pods; len(got) != 1 || got["real"] == nil || got["real"].Mirror {
			t.Fatalf("got %v, want the real pod alone", got)
		}
	}
	check.Must(t, pods.Delete(mirrorOf("static", "old")))
	if got := pods.roster().Pods["static"]; got == nil || got.Name != "pod-new" {
		t.Errorf("got %v, want the remaining mirror", got)
	}
}

func TestOnlyADisruptionThatHoldsIsListed(t *testing.T) {
	for status, want := range map[corev1.ConditionStatus]state.Cause{corev1.ConditionTrue: {Code: "PreemptionByScheduler", Detail: "for another"}, corev1.ConditionFalse: {}} {
		pod := newPod("a", corev1.PodRunning)
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.DisruptionTarget, Status: status, Reason: "PreemptionByScheduler", Message: "for another"},
			{Type: corev1.PodReady, Status: corev1.ConditionTrue, Reason: "other"},
		}
		if got := apiListing(pod).Disruption; got != want {
			t.Errorf("%s: got %+v, want %+v", status, got, want)
		}
	}
}
