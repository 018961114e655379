//go:build slow

package integration

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/node"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

var powerCuts = flag.Int("cuts", 20, "how many times the VM's power is cut")

// The kubelet's log is written outside the VM, so it has every exit code that the kubelet was shown.
var kubeletSawExit = regexp.MustCompile(`container finished" podID="([^"]+)" containerID="(\w+)" exitCode=(\d+)`)

// A blackout is the churn on a VM that loses power.
type blackout struct {
	node.VM
	t *testing.T
	// live has the pods that have yet to be judged, and finished the runs of those whose result was shown before a cut.
	live     map[string]part
	finished map[string]int
	// cut marks those that a cut met earlier.
	cut   map[string]bool
	tally map[string]int
}

func TestVMLosesPower(t *testing.T) {
	random := rand.New(rand.NewPCG(chosenSeed(t), 0))
	b := blackout{joinedVM(t), t, map[string]part{}, map[string]int{}, map[string]bool{}, map[string]int{}}
	protect(b.VM)
	b.Create(node.NewPod("server", always, node.Forever))
	b.AwaitPhase(running, "server")

	for number := range *powerCuts {
		var pods []part
		for i := range 3 {
			p := part{name: fmt.Sprintf("cut%d-%d", number, i), policy: never, static: random.IntN(4) == 0}
			if random.IntN(3) == 0 {
				p.policy = onFailure
			} else {
				p.exitCode = 3 * random.Int32N(2)
			}
			pods = append(pods, p)
		}
		moment, delay := b.moments(pods), time.Duration(random.Int64N(int64(2*time.Second)))
		moment = moment[:1+random.IntN(len(moment))]
		for _, step := range moment {
			step.reach()
		}
		time.Sleep(delay)
		b.CutPower()
		t.Logf("cut %d, %s after %s", number, delay.Round(time.Millisecond), moment[len(moment)-1].name)
		b.noteCut()
		for name := range b.live {
			b.Open(name)
		}
		b.PowerOn()
	}
	b.awaitLedger()
	b.judge()
	b.Await("the server to run again", func() bool { return slices.ContainsFunc(b.Direct().Containers("server"), runsAs("server")) })
	b.Shell("cri-ledger doctor")

	codes := map[string]string{}
	for _, shown := range kubeletSawExit.FindAllStringSubmatch(b.Log(node.Kubelet), -1) {
		if was, ok := codes[shown[2]]; ok && was != shown[3] {
			t.Errorf("the kubelet was shown %s and later %s for container %s of pod %s", was, shown[3], shown[2], shown[1])
		}
		codes[shown[2]] = shown[3]
	}
	t.Logf("%d exit codes followed; pods: %v", len(codes), b.tally)
	if b.tally["finished before a cut"] == 0 && *powerCuts >= 10 {
		t.Error("no cut came after a result had been shown")
	}
}

type moment struct {
	name  string
	reach func()
}

// moments are the steps from a boot on, after any of which the power may go.
func (b blackout) moments(pods []part) []moment {
	first := pods[0].name
	return []moment{
		{"the ledger opened", b.awaitLedger},
		{"a sandbox was listed", func() {
			b.judge()
			for _, p := range pods {
				if b.live[p.name] = p; p.static {
					b.AddStatic(p.pod())
				} else {
					b.Create(p.pod())
				}
			}
			b.Await("a sandbox", func() bool { return len(b.Direct().Sandboxes(first)) > 0 })
		}},
		{"a container ran", func() { b.AwaitNote(noteUp, first) }},
		{"a container ended", func() { b.Open(first); b.Open(pods[1].name); b.AwaitNote(noteDone, first) }},
		{"the kubelet saw a result", func() { b.Await("the kubelet to see the end of "+first, func() bool { return b.shown(pods[0]) }) }},
		{"a prune", func() { b.Direct().StopSandboxes(first); pruneWhatItCan(b.Direct()) }},
	}
}

func (b blackout) awaitLedger() {
	b.Await("the proxy to answer", func() bool {
		_, err := b.Admin().ListPods(b.t.Context(), &adminpb.ListPodsRequest{})
		return err == nil
	})
	status := proxyStatus(b.Node)
	expect(b.t, "the mode, and the ledger's faults", fmt.Sprint(status.GetMode(), status.GetSetAside(), status.GetLedgerError(), status.GetDegraded()), "enforce[]")
	expect(b.t, "the ledger has the server", len(b.LedgerPods("server")), 1)
}

// shown reports whether the kubelet has seen the exit code with which the pod's work ends.
func (b blackout) shown(p part) bool {
	log := b.Log(node.Kubelet)
	uid := regexp.MustCompile(`pod="default/` + p.name + `(?:-` + node.Name + `)?" event={"ID":"([^"]+)"`).FindStringSubmatch(log)
	return uid != nil && slices.ContainsFunc(kubeletSawExit.FindAllStringSubmatch(log, -1), func(exit []string) bool {
		return exit[1] == uid[1] && exit[3] == fmt.Sprint(p.exitCode)
	})
}

func (b blackout) noteCut() {
	for name, p := range b.live {
		if !b.shown(p) {
			b.cut[name] = true
		} else if b.finished[name] == 0 {
			b.finished[name] = b.Runs(name)
		}
	}
}

// judge waits for the live pods to end, and deletes them. Work whose result the kubelet had not
// seen at a cut may fail, or begin again if its policy says so.
func (b blackout) judge() {
	passingCanary(b.Node)
	for _, name := range slices.Sorted(maps.Keys(b.live)) {
		awaitEnd(b.Node, name)
		p, got := b.live[name], fateOf(b.Node, name, name)
		right := got.ExitCode == p.exitCode && (got.Phase == succeeded) == (p.exitCode == 0) && slices.Contains(b.Notes(name), noteDone)
		switch once := got.Runs == 1 || p.policy == onFailure && b.cut[name]; {
		case right && once && got.Runs == b.finished[name]:
			b.tally["finished before a cut"]++
		case right && once && b.finished[name] == 0:
			b.tally["finished after a cut"]++
		case got.Phase == failed && got.Runs <= 1 && p.policy == never && b.finished[name] == 0:
			b.tally["failed by a cut"]++
		default:
			history, _ := b.TryShell("cri-ledger inspect " + p.fullName())
			b.t.Errorf("%s had %d runs when its result was shown, and is now %+v\n%s", p, b.finished[name], got, history)
		}
		if delete(b.live, name); p.static {
			b.RemoveStatic(name)
		} else {
			b.Delete(name)
		}
	}
}
