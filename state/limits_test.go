package state

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func after(p *Pod, now time.Time, inputs ...Input) *Pod {
	for _, in := range inputs {
		p, _ = Step(p, Policy{}, p.pod.node, in, now)
	}
	return p
}

// pruned returns a kubelet's pod whose one sandbox, with a status of this size, is lost.
func pruned(i, size int) *Pod {
	uid := strconv.Itoa(i)
	return after(New(uid, epoch.Add(time.Duration(i))), epoch,
		Adopted{Status: Status{Kind: Sandbox, ID: uid, State: Exited, Wire: make([]byte, size)}, Pod: &Identity{Origin: FromAPI}}, NotFound{ID: uid})
}

func taskOf(p *Pod) Task { return p.Next(Policy{}, Try{}, epoch).Task }

func foundNothing(task Task) Try { return Try{Task: task, Holdings: holdings(nil), Taken: Actions()} }

func uids(pods []*Pod) (all []string) {
	for _, p := range pods {
		all = append(all, p.UID())
	}
	return all
}

func TestAtThePodLimitTheOldestGonePodsMakeRoomAndThenThoseWithNoTrace(t *testing.T) {
	var pods []*Pod
	for i := range MaxPods {
		pods = append(pods, pruned(i, 1))
	}
	if over := OverPodLimit(pods); len(over) != 0 {
		t.Fatalf("%d pods that have a tombstone would be dropped", len(over))
	}
	pods[0] = after(pods[0], epoch, CallBegan{Call{Verb: Remove, Target: "0"}}, CallEnded{Outcome: Done})
	pods[1], pods[2] = after(pods[1], epoch.Add(time.Second), Deleted{}), after(pods[2], epoch, Deleted{})
	if got := uids(OverPodLimit(pods)); !slices.Equal(got, []string{"2", "1", "0"}) {
		t.Fatalf("would drop %v", got)
	}
	for i := range MaxPods / 10 {
		pods[i] = after(pods[i], epoch, Deleted{})
	}
	if over := OverPodLimit(pods); len(over) != MaxPods/20 {
		t.Fatalf("would drop %d pods", len(over))
	}
}

func TestTombstonesKnownElsewhereAreEvictedFirstAndThenTheOldest(t *testing.T) {
	var pods []*Pod
	for i := range 6 {
		pods = append(pods, pruned(i, MaxTombstoneBytes/4))
	}
	pods[4], _ = Step(pods[4], Policy{}, Observation{API: &Listing{Origin: FromAPI, Phase: PodSucceeded}}, Tick{}, epoch)
	over := OverTombstoneLimit(pods)
	for _, p := range over {
		pods[slices.Index(pods, p)] = after(p, epoch, TombstonesEvicted{})
	}
	if got := uids(over); !slices.Equal(got, []string{"4", "0"}) || OverTombstoneLimit(pods) != nil {
		t.Errorf("evicted %v", got)
	}
}

func TestLargePodsLoseTheirTombstonesBeforeASmallOlderOne(t *testing.T) {
	pods := []*Pod{pruned(0, fairShare), pruned(1, MaxTombstoneBytes/2-1), pruned(2, MaxTombstoneBytes/2)}
	if got := uids(OverTombstoneLimit(pods)); !slices.Equal(got, []string{"2"}) {
		t.Errorf("would evict %v", got)
	}
}

func TestHistoryKeepsTheNewestEvents(t *testing.T) {
	s := &step{pod: &pod{}}
	for i := range 3 * maxHistory {
		s.note("test", strconv.Itoa(i)+strings.Repeat("é", maxDetail))
	}
	last := s.History[len(s.History)-1].Detail
	if len(s.History) != maxHistory || !strings.HasPrefix(last, strconv.Itoa(3*maxHistory-1)) || len(last) > maxDetail+len("…") {
		t.Errorf("%d events, the last %q", len(s.History), last)
	}
}

func TestAClockThatWentBackDelaysNeitherGraceNorRetention(t *testing.T) {
	past := epoch.AddDate(-1, 0, 0)
	p := after(after(New("uid", epoch), epoch, Deleted{}), past, Tick{})
	task := taskOf(p)
	p = after(p, past, foundNothing(task))
	if !task.Since.Equal(past) || !p.Next(Policy{Retention: time.Hour}, Try{}, past.Add(time.Hour)).Expired {
		t.Errorf("inactive since %v, gone at %v", task.Since, p.pod.GoneAt)
	}
}

func TestWorkForAnEarlierTaskIsRefusedAndDoesNotCount(t *testing.T) {
	terminal := Observation{Kubelet: Kubelet{State: KubeletStopped}, API: &Listing{Origin: FromAPI, Phase: PodFailed}}
	live := Observation{Kubelet: terminal.Kubelet, API: &Listing{Origin: FromAPI}}
	p, _ := Step(New("uid", epoch), Policy{}, terminal, Tick{}, epoch)
	earlier := taskOf(p)
	p, _ = Step(p, Policy{}, live, Tick{}, epoch)
	p, _ = Step(p, Policy{}, terminal, Tick{}, epoch) // at the very same time
	if _, effects := Step(p, Policy{}, terminal, CallBegan{Call{Verb: Stop, Task: &earlier}}, epoch); effects.Refusal == nil || p.Next(Policy{}, Try{Task: earlier}, epoch).Look != "" {
		t.Error("the earlier task may go on")
	}
	if after(p, epoch, foundNothing(earlier)).Summary().Reclaimed {
		t.Error("its result counts")
	}
	if p.Next(Policy{}, Try{Task: taskOf(p)}, epoch).Look == "" {
		t.Error("the present task may not go on")
	}
}
