package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// Until the next reboot, stallingRunc never starts a container whose script has stallMark in it.
const (
	stallMark    = ": stall-this-start"
	stallDir     = "/run/stall"
	stallingRunc = `#!/bin/sh
for id; do
	if [ "$flag" = --bundle ] && grep -q '` + stallMark + `' "$id/config.json"; then marked=1; fi
	flag=$id
done
if [ -n "$marked" ]; then touch "` + stallDir + `/$id.marked"; fi
case " $* " in *" start "*) if mv "` + stallDir + `/$id.marked" "` + stallDir + `/$id.stalled" 2>/dev/null; then exec sleep 1000; fi ;; esac
exec ` + stallDir + `/runc "$@"
`
)

// lateImage reaches the node only after the power cut.
const lateImage = "registry.test/late:1"

func lateContainer(name, script string) corev1.Container {
	container := node.NewContainer(name, script)
	container.Image = lateImage
	return container
}

// halfwayPods returns pods that each get stuck at another point of their start.
func halfwayPods() []*corev1.Pod {
	// The container is created, and not started.
	created := node.NewPod("created", never, stallMark)

	// The same, after two init containers. The main one notes how many runs of those came before it.
	inited := node.NewPod("inited", always, stallMark+"; cat /runs/inited-first /runs/inited-second | wc -l >/runs/inited.saw; "+node.Forever)
	inited.Spec.InitContainers = []corev1.Container{node.NewContainer("inited-first", "true"), node.NewContainer("inited-second", "true")}

	// One init container has finished, and the next waits for its image.
	between := node.NewPod("between", never, "true")
	between.Spec.InitContainers = []corev1.Container{node.NewContainer("between-first", "true"), lateContainer("between-late", "true")}

	// A sidecar runs, and the main container waits for its image.
	escorted := node.NewPod("escorted", never, "true")
	escorted.Spec.Containers[0].Image = lateImage
	withSidecar(escorted, "escorted-sidecar", node.Forever)

	// An init container has finished, and the sidecar after it waits for its image.
	alone := node.NewPod("alone", never, "true")
	alone.Spec.InitContainers = []corev1.Container{node.NewContainer("alone-first", "true")}
	withSidecar(alone, "alone-sidecar", node.Forever).Spec.InitContainers[1].Image = lateImage

	// One container runs, and its sibling waits for its image.
	half := func(name string, policy corev1.RestartPolicy, script string) *corev1.Pod {
		pod := node.NewPod(name, policy, script)
		pod.Spec.Containers = append(pod.Spec.Containers, lateContainer(name+"-late", script))
		return pod
	}
	return []*corev1.Pod{
		created, inited, between, escorted, alone,
		half("half", never, node.Gate("rebooted")), half("retry", onFailure, node.Gate("rebooted")), half("server", always, node.Forever),
	}
}

// cutPowerHalfway reboots a node under halfwayPods, and brings it up with nothing in their way.
func cutPowerHalfway(n *node.Node, reboot func()) {
	n.UpInCluster()
	n.Run("mkdir", stallDir)
	n.Run("mv", node.Bin+"/runc", stallDir)
	n.WriteFile(node.Bin+"/runc", stallingRunc)
	n.Run("chmod", "+x", node.Bin+"/runc")
	pods := halfwayPods()
	n.Create(pods...)
	n.AwaitRuns(1, "escorted-sidecar", "half", "retry", "server")
	for _, name := range []string{"between", "escorted", "alone", "half", "retry", "server"} {
		n.Await(name+" to wait for its image", func() bool {
			status := n.Pod(name).Status
			return slices.ContainsFunc(slices.Concat(status.InitContainerStatuses, status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
				return c.State.Waiting != nil && c.State.Waiting.Reason == "ErrImageNeverPull"
			})
		})
	}
	n.Await("two starts to stall", func() bool {
		stalled, err := filepath.Glob(n.Path(stallDir, "*.stalled"))
		n.Must(err)
		return len(stalled) == 2
	})
	for _, pod := range pods {
		awaitSpec(n, pod.Name, pod.Spec.RestartPolicy)
	}

	reboot()
	n.Open("rebooted")
	n.StartAPIServer()
	n.StartRuntime()
	n.LoadImageAs(lateImage)
	n.StartProxy("--kubeconfig", node.KubeletKubeconfig, "--node-name", node.Name)
	n.StartKubelet("--kubeconfig", node.KubeletKubeconfig, "--sync-frequency", "1s")
}

// A podCourse is a pod's phase, and the runs of its containers in the order of its spec, init containers first.
type podCourse struct {
	Phase corev1.PodPhase
	Runs  []int
}

func courseOf(n *node.Node, name string) podCourse {
	pod := n.Pod(name)
	course := podCourse{Phase: pod.Status.Phase}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		course.Runs = append(course.Runs, n.Runs(container.Name))
	}
	return course
}

// expectCourses waits for the pods to get as far as wanted, and checks that they go no further.
func expectCourses(t *testing.T, n *node.Node, want map[string]podCourse) {
	t.Helper()
	got := map[string]podCourse{}
	look := func() bool {
		for name := range want {
			got[name] = courseOf(n, name)
		}
		return maps.EqualFunc(got, want, func(a, b podCourse) bool { return a.Phase == b.Phase && slices.Equal(a.Runs, b.Runs) })
	}
	if node.Within(node.Patience, look) {
		kubeletCanary(n)
		look()
	}
	expect(t, "the pods' courses", got, want)
}

// awaitSyncsWithoutSandbox waits until the kubelet has several times found that each pod lacks a sandbox.
func awaitSyncsWithoutSandbox(n *node.Node, pods ...string) {
	for _, name := range pods {
		line := fmt.Sprintf(`"No ready sandbox for pod can be found. Need to start a new one" pod="default/%s"`, name)
		n.Await("the kubelet to sync "+name+" four times", func() bool { return strings.Count(n.Log(node.Kubelet), line) >= 4 })
	}
}

const neverStartedEnd = "128/NeverStarted"

// The kubelet makes no second sandbox for a Never pod that has a container's
// record, and does not end it while another container waits.
func TestNoPodIsStrandedByAPowerCut(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		cutPowerHalfway(n, n.Reboot)
		want := map[string]podCourse{
			// A power cut can make containerd forget a start that it has made, so this one may have run.
			"created":  {failed, []int{0}},
			"inited":   {running, []int{2, 2, 1}},
			"between":  {failed, []int{1, 0, 0}},
			"escorted": {failed, []int{1, 0}},
			"alone":    {failed, []int{1, 0, 0}},
			"half":     {failed, []int{1, 0}},
			"retry":    {succeeded, []int{2, 1}},
			"server":   {running, []int{2, 1}},
		}
		if !n.Protected {
			want["created"] = podCourse{corev1.PodPending, []int{0}}
			for _, name := range []string{"between", "escorted", "alone", "half"} {
				want[name] = podCourse{corev1.PodPending, want[name].Runs}
			}
			if kubeletPredates137(n) {
				want["inited"] = podCourse{running, []int{2, 1, 1}}
			}
			awaitSyncsWithoutSandbox(n, "created", "between", "escorted", "alone", "half")
			expectCourses(t, n, want)
			return
		}
		expectCourses(t, n, want)
		expect(t, "runs of init containers before the main one", n.ReadFile("/var/lib/runs/inited.saw"), "4\n")
		expect(t, "the end of the init container that waited", shownEnd(n, "between", "between-late"), neverStartedEnd)
		expect(t, "the end of the container that waited behind a sidecar", shownEnd(n, "escorted", "escorted"), neverStartedEnd)
		expect(t, "the end of the container that waited beside another", shownEnd(n, "half", "half-late"), neverStartedEnd)
	})
}

// With no records, a stock node starts every pod afresh. Tombstones must not strand any.
func TestNoPodIsStrandedByAPowerCutThatWipesTheRuntime(t *testing.T) {
	t.Parallel()
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		cutPowerHalfway(n, n.RebootWiped)
		want := map[string]podCourse{
			"created":  {succeeded, []int{1}},
			"inited":   {running, []int{2, 2, 1}},
			"between":  {succeeded, []int{2, 1, 1}},
			"escorted": {succeeded, []int{2, 1}},
			"alone":    {succeeded, []int{2, 1, 1}},
			"half":     {succeeded, []int{2, 1}},
			"retry":    {succeeded, []int{2, 1}},
			"server":   {running, []int{2, 1}},
		}
		if n.Protected {
			want["half"] = podCourse{failed, []int{1, 0}}
			// Its start got no answer and its record is gone, so for all that the proxy knows it has run.
			want["created"] = podCourse{failed, []int{0}}
		}
		expectCourses(t, n, want)
		expect(t, "runs of init containers before the main one", n.ReadFile("/var/lib/runs/inited.saw"), "4\n")
		if n.Protected {
			expect(t, "the end of the container that waited", shownEnd(n, "half", "half-late"), neverStartedEnd)
			expect(t, "the end of the container whose start got no answer", shownEnd(n, "created", "created"), "255/Unknown")
		}
	})
}

// editStatus changes what a stopped containerd has on its disk about a container.
func editStatus(n *node.Node, id string, edit func(map[string]json.RawMessage)) {
	file := containerdStatuses + "/" + id + "/status"
	var status map[string]json.RawMessage
	n.Must(json.Unmarshal([]byte(n.ReadFile(file)), &status))
	edit(status)
	text, err := json.Marshal(status)
	n.Must(err)
	n.WriteFile(file, string(text))
}

const containerdStatuses = "/var/lib/containerd/io.containerd.grpc.v1.cri/containers"

// The test node's reboot loses no write, so the test takes back containerd's last ones.
func TestResultsOutliveWritesThatTheRuntimeLost(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		unwritten := map[string][]string{"exit": {"FinishedAt", "Reason"}, "start": {"FinishedAt", "Reason", "StartedAt"}}
		ids := map[string]string{}
		n.Up()
		for name := range unwritten {
			n.AddStatic(node.NewPod(name, never, "true"))
			n.AwaitPhase(succeeded, name)
			ids[name] = n.Direct().Containers(name)[0].GetId()
		}
		n.Reboot()
		for name, keys := range unwritten {
			editStatus(n, ids[name], func(status map[string]json.RawMessage) {
				maps.DeleteFunc(status, func(key string, _ json.RawMessage) bool { return slices.Contains(keys, key) })
			})
		}
		n.Up()
		if !n.Protected {
			expectCourses(t, n, map[string]podCourse{"exit": {failed, []int{1}}, "start": {corev1.PodPending, []int{1}}})
			return
		}
		expectCourses(t, n, map[string]podCourse{"exit": {succeeded, []int{1}}, "start": {succeeded, []int{1}}})
		expect(t, "the records that the runtime still has", len(n.Direct().Containers("exit", "start")), 2)
		for name := range unwritten {
			expect(t, "the exit code that clients see for "+name, exitCode(n.CRI(n.Socket()), ids[name]), 0)
			n.Direct().Prune(name)
			expect(t, "the code of its tombstone", exitCode(n.CRI(n.Socket()), ids[name]), 0)
		}
	})
}

// postdateRecords makes a stopped containerd's sandboxes and containers look as if
// its clock had been an hour ahead. The node shares the host's clock, which must not be set.
func postdateRecords(n *node.Node) {
	const root = "/var/lib/containerd"
	for id := range strings.FieldsSeq(n.Run("ls", containerdStatuses)) {
		editStatus(n, id, func(status map[string]json.RawMessage) {
			for _, key := range []string{"CreatedAt", "StartedAt"} {
				at, err := strconv.ParseInt(string(status[key]), 10, 64)
				n.Must(err)
				status[key] = strconv.AppendInt(nil, at+time.Hour.Nanoseconds(), 10)
			}
		})
	}

	db, err := bbolt.Open(n.Path(root, "io.containerd.metadata.v1.bolt/meta.db"), 0o600, &bbolt.Options{Timeout: node.Patience})
	n.Must(err)
	defer db.Close()
	n.Must(db.Update(func(tx *bbolt.Tx) error {
		for _, kind := range []string{"containers", "sandboxes"} {
			records := tx.Bucket([]byte("v1")).Bucket([]byte("k8s.io")).Bucket([]byte(kind))
			if records == nil { // containerd 1 has its sandboxes among the containers
				continue
			}
			if err := records.ForEachBucket(func(id []byte) error {
				ahead, err := time.Now().Add(time.Hour).UTC().MarshalBinary()
				if err != nil {
					return err
				}
				return records.Bucket(id).Put([]byte("createdat"), ahead)
			}); err != nil {
				return err
			}
		}
		return nil
	}))
}

// The kubelet orders records by time. It takes the old ones for the newest, and asks for an attempt that exists.
func TestPodRunsAgainAfterTheClockGoesBack(t *testing.T) {
	t.Parallel()
	needContainerd(t)
	onBoth(t, node.Config{}, func(t *testing.T, n *node.Node) {
		// The proxy comes late, so that it too knows only the times that are ahead.
		n.StartRuntime()
		n.StartKubelet("--container-runtime-endpoint", "unix://"+n.RuntimeSocket())
		n.AddStatic(node.NewPod("server", always, node.Forever))
		n.AwaitPhase(running, "server")
		n.AwaitRuns(1, "server")
		n.Kill(node.Kubelet)
		n.Stop(node.Runtime)
		postdateRecords(n)
		n.Resume(node.Runtime)
		n.StartProxy()
		if n.Protected {
			awaitLedger(n, "server", "has a container", func(p *adminpb.InspectPodResponse) bool { return len(p.GetContainers()) == 1 })
		}

		n.Reboot()
		n.StartRuntime()
		for _, at := range []int64{n.Direct().Sandboxes()[0].GetCreatedAt(), n.Direct().Containers()[0].GetCreatedAt()} {
			if made := time.Unix(0, at); time.Until(made) < time.Hour/2 {
				t.Fatalf("a record was made at %v, which is not ahead", made)
			}
		}
		n.StartProxy()
		n.StartKubelet("--sync-frequency", "1s")

		shownRunning := func() bool {
			statuses := n.Pod("server").Status.ContainerStatuses
			return len(statuses) == 1 && statuses[0].State.Running != nil
		}
		askedTwice := func() bool { return strings.Contains(n.Log(node.Kubelet), "is reserved for") }
		if !n.Protected {
			n.Await("the kubelet to ask for an attempt that exists", askedTwice)
			expect(t, "the container is reported as running", shownRunning(), false)
			return
		}
		n.AwaitRuns(2, "server")
		n.Await("the container to be reported as running", shownRunning)
		kubeletCanary(n)
		expect(t, "the container is still reported as running", shownRunning(), true)
		expect(t, "fate", fateOf(n, "server", "server"), fate{running, 0, 2})
		expect(t, "the kubelet has asked for an attempt that exists", askedTwice(), false)
		expectNoRefusal(t, n)
	})
}
