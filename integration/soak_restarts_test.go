//go:build slow

package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

var rounds = flag.Int("rounds", 100, "how many times the soak of restarts kills the proxy, reloads it and kills the kubelet")

const (
	proxyKill   = "kill of the proxy"
	proxyReload = "reload"
	kubeletKill = "kill of the kubelet"
)

const (
	// So many crashes within crashWindow would have the proxy only forward.
	crashLimit  = 5
	crashWindow = 21 * time.Second
	// Each database's shutdown lasts for so many blows. Every other one spends them in its preStop hook.
	databaseEvery = 10
	// A job that has succeeded stays for so many blows, in which it could run again.
	jobStays = 9
)

// A blow is one fault, which lands while a job of its own is starting.
type blow struct {
	fault string
	// step is where the job's start is held. If it is empty, the fault races the start.
	step node.Step
	// late keeps the job held until just before the next fault.
	late bool
}

func planBlows(random *rand.Rand) (blows []blow) {
	faults, steps := []string{proxyKill, proxyReload, kubeletKill}, []node.Step{node.Network, node.RuncCreate, node.RuncStart, ""}
	for range *rounds {
		for _, i := range random.Perm(len(faults)) {
			blows = append(blows, blow{faults[i], steps[random.IntN(len(steps))], random.IntN(2) == 0})
		}
	}
	return blows
}

// harm names the pods that came to each kind of harm.
type harm struct{ Failed, RanTwice, KilledEarly []string }

func TestSoakOfRestarts(t *testing.T) {
	blows := planBlows(rand.New(rand.NewPCG(chosenSeed(t), 0)))
	t.Run("protected", func(t *testing.T) {
		n := node.Start(t, withUnits)
		expect(t, "harm", strike(t, n, blows), harm{})
		// The runtime is never down, so only the proxy can be the cause of this code.
		expect(t, "the kubelet's calls that were lost", linesWith(n.Log(node.Kubelet), "code = Unavailable"), nil)
	})
	t.Run("stock", func(t *testing.T) {
		kills := slices.DeleteFunc(slices.Clone(blows), func(b blow) bool { return b.fault != kubeletKill })
		got := strike(t, node.Start(t, node.Config{Systemd: true}), kills)
		// containerd undoes a start whose caller has left. CRI-O lets the kubelet try again.
		cut := slices.ContainsFunc(kills, func(b blow) bool { return b.step == node.RuncCreate && b.late })
		if cut && !onCRIO() && len(got.Failed) == 0 {
			t.Error("no job failed, so the kills missed the starts")
		}
	})
}

// A striker deals blows to a node, and keeps count.
type striker struct {
	*node.Node
	t       *testing.T
	crashes []time.Time
	// live has the number of the blow of each job that is still in the API server.
	live   map[string]int
	phases map[string]corev1.PodPhase
	// hookRuns has how often the preStop hook of a database ought to run: once for each kubelet.
	hookRuns map[string]int
}

func strike(t *testing.T, n *node.Node, blows []blow) (h harm) {
	upAsService(n)
	s := &striker{Node: n, t: t, live: map[string]int{}, phases: map[string]corev1.PodPhase{}, hookRuns: map[string]int{}}
	var databases []string
	var held []node.Hold
	release := func() {
		for _, hold := range held {
			hold.Release()
		}
		held = nil
	}
	for i, b := range blows {
		if i%databaseEvery == 0 {
			databases = append(databases, fmt.Sprint("database-", i))
			s.beginShutdown(databases[len(databases)-1], len(databases)%2 == 0)
		}
		database := databases[len(databases)-1]

		job := fmt.Sprint("job-", i)
		s.live[job] = i
		if b.step == "" {
			release()
			n.Create(node.NewPod(job, never, "true"))
			n.Await("the sandbox of "+job, func() bool { return len(n.Direct().Sandboxes(job)) > 0 })
		} else {
			hold := n.Hold(b.step, job)
			n.Create(node.NewPod(job, never, "true"))
			hold.Await()
			release()
			held = append(held, hold)
		}
		s.deal(b.fault, func() {
			if !b.late || b.fault == kubeletKill && blocksNewKubelet(b.step) {
				release()
			}
		})
		if b.fault == kubeletKill && s.hookRuns[database] > 0 {
			s.hookRuns[database]++
			n.AwaitRuns(s.hookRuns[database], hookOf(database))
		}

		if i%databaseEvery == databaseEvery-1 || i == len(blows)-1 {
			n.Open(database)
			t.Logf("%d of %d blows", i+1, len(blows))
		}
		s.collect(i - jobStays)
	}
	release()
	node.Within(node.Patience, func() bool { return s.collect(len(blows)) == 0 })

	for i, b := range blows {
		job := fmt.Sprint("job-", i)
		story := fmt.Sprintf("%s (%+v): %q after %d runs", job, b, s.phases[job], n.Runs(job))
		if n.Runs(job) > 1 {
			h.RanTwice = append(h.RanTwice, story)
		} else if s.phases[job] != succeeded || n.Runs(job) == 0 {
			h.Failed = append(h.Failed, story)
		}
	}
	for _, database := range databases {
		awaitDeleted(n, database)
		want := []string{noteUp, noteSignalled, noteClean}
		if s.hookRuns[database] > 0 {
			want = slices.Insert(want, 1, noteHookEnded)
		}
		if got := n.Notes(database); !slices.Equal(got, want) {
			h.KilledEarly = append(h.KilledEarly, fmt.Sprint(database, got))
		}
		if n.Runs(database) > 1 {
			h.RanTwice = append(h.RanTwice, database)
		}
		if runs := n.Runs(hookOf(database)); runs > s.hookRuns[database] {
			h.RanTwice = append(h.RanTwice, fmt.Sprintf("%s: %d runs under %d kubelets", hookOf(database), runs, s.hookRuns[database]))
		}
	}
	t.Logf("a %s node, %d faults, %d jobs, %d databases: %d failed, %d ran twice, %d were killed early",
		n.Kind(), len(blows), len(blows), len(databases), len(h.Failed), len(h.RanTwice), len(h.KilledEarly))
	return h
}

// beginShutdown runs a database, and returns when it is shutting down or in its hook.
func (s *striker) beginShutdown(name string, hooked bool) {
	pod := databasePod(name, name)
	if hooked {
		// Only the latest run notes its end, as a runtime may let that of a dead kubelet go on.
		script := fmt.Sprintf(`echo run >>/runs/%[1]s; mine=$(wc -l </runs/%[1]s); %s; [ "$(wc -l </runs/%[1]s)" != "$mine" ] || %[3]s`,
			hookOf(name), node.Gate(name), node.Note(name, noteHookEnded))
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", script}}}}
		s.hookRuns[name] = 1
	}
	s.Create(pod)
	s.AwaitNote(noteUp, name)
	s.AwaitPhase(running, name)
	s.Delete(name)
	if hooked {
		s.AwaitRuns(1, hookOf(name))
	} else {
		s.AwaitNote(noteSignalled, name)
	}
}

// deal calls meanwhile as soon as it can: for the kubelet, while that is down.
func (s *striker) deal(fault string, meanwhile func()) {
	switch fault {
	case proxyKill:
		if before := len(s.crashes) - (crashLimit - 1); before >= 0 {
			time.Sleep(time.Until(s.crashes[before].Add(crashWindow)))
		}
		s.Service().Crash()
		s.crashes = append(s.crashes, time.Now())
		expect(s.t, "the mode after a crash", proxyStatus(s.Node).GetMode(), "enforce")
	case proxyReload:
		s.Service().Reload()
	case kubeletKill:
		s.Kill(node.Kubelet)
		defer s.Resume(node.Kubelet)
	}
	meanwhile()
}

// collect deletes the jobs that succeeded before a blow, and returns how many are left.
// Failed ones go at once: the cgroup of a cut start delays each new kubelet by seconds.
func (s *striker) collect(before int) (left int) {
	pods, err := s.Pods().List(s.t.Context(), metav1.ListOptions{})
	s.Must(err)
	for _, pod := range pods.Items {
		if i, ok := s.live[pod.Name]; ok {
			s.phases[pod.Name] = pod.Status.Phase
			if pod.Status.Phase == failed || pod.Status.Phase == succeeded && i < before {
				s.Delete(pod.Name)
				delete(s.live, pod.Name)
			}
		}
	}
	return len(s.live)
}
