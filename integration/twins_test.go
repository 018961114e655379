//go:build slow

package integration

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

var (
	twinFaultCount = flag.Int("faults", 100, "how many faults the twins' script has")
	onlyRound      = flag.Int("round", -1, "play only this round of it")
)

// The kinds of harm.
const (
	secondRun   = "second runs"
	wrongResult = "wrong results"
	hang        = "pods that never end or start"
	earlyKill   = "early kills"
	lostFiles   = "lost files"
	leak        = "leaks"
)

// An injury is one kind of harm to one pod, or the nth leak of its kind.
type injury struct{ kind, to string }

// injuries has the story of each.
type injuries map[injury]string

func (all injuries) count(kind string) int {
	return len(slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(i injury) bool { return i.kind != kind }))
}

// replays is how often a round may be played again on a stock node, to see harm that comes of a race.
const replays = 20

func TestTwins(t *testing.T) {
	script := writeScript(chosenSeed(t), max(*twinFaultCount, (*onlyRound+1)*faultsInRound))
	if *onlyRound >= 0 {
		script = script[*onlyRound:][:1]
	}
	play := func(name string, config node.Config, script []round, then ...func(*twin, injuries)) injuries {
		got := injuries{}
		t.Run(name, func(t *testing.T) {
			w := &twin{Node: node.Start(t, config)}
			playScript(t, w, script, got)
			for _, step := range then {
				step(w, got)
			}
		})
		return got
	}
	stockNode := node.Config{Systemd: true}
	var with, without injuries
	var both sync.WaitGroup
	both.Go(func() { with = play("protected", withUnits, script, countLeaks) })
	both.Go(func() { without = play("stock", stockNode, script, countLeaks) })
	if both.Wait(); t.Failed() {
		return
	}

	t.Logf("%d faults, %d pods", len(script)*faultsInRound, len(script)*len(script[0].pods))
	for _, kind := range []string{secondRun, wrongResult, hang, earlyKill, lostFiles, leak} {
		t.Logf("%-28s stock %3d, protected %3d", kind, without.count(kind), with.count(kind))
	}
	if len(without) == 0 && *onlyRound < 0 {
		t.Error("the script is too mild to harm a stock node")
	}

	maps.DeleteFunc(with, func(i injury, _ string) bool { return without[i] != "" })
	for replay := range replays {
		doubtful := slices.DeleteFunc(slices.Clone(script), func(r round) bool {
			return !slices.ContainsFunc(slices.Collect(maps.Keys(with)), func(i injury) bool { return strings.HasPrefix(i.to, fmt.Sprintf("r%d-", r.number)) })
		})
		if len(doubtful) == 0 {
			break
		}
		t.Log("so far only on the protected node:", slices.Collect(maps.Keys(with)))
		// A stock node hides a result that the runtime has lost behind a second run, once the record goes too.
		if replay%2 == 0 {
			for i, r := range doubtful {
				doubtful[i] = r.keepingRecords()
			}
		}
		// Which fault meets a start is a matter of milliseconds, so each gets its turn.
		for i := range doubtful {
			doubtful[i].slowStart = max(0, replay/2-1)
		}
		again := play("stock again", stockNode, doubtful)
		maps.DeleteFunc(with, func(i injury, _ string) bool { return again[i] != "" })
	}
	for i, story := range with {
		t.Errorf("-seed %d: only the protected node has %s: %s", *seed, i.kind, story)
	}
}

func playScript(t *testing.T, w *twin, script []round, got injuries) {
	w.mend()
	w.ClaimCSI(csiDriver, twinClaim)
	for _, r := range script {
		began, p := time.Now(), &playing{twin: w, round: r, got: got, names: map[string]string{}, cut: map[string]bool{}}
		p.setUp()
		p.strike()
		p.judge()
		t.Logf("%s, in %s: %v", r, time.Since(began).Round(time.Second), p.found)
	}
}

func countLeaks(w *twin, got injuries) {
	// The kubelet's collector comes once a minute, and takes a sandbox only after its containers.
	node.Within(2*node.Patience, func() bool { return len(slices.Concat(slices.Collect(maps.Values(w.leaks()))...)) == 0 })
	for what, left := range w.leaks() {
		for i, name := range left {
			got[injury{leak, fmt.Sprint(what, i)}] = what + ": " + name
		}
	}
}

// playing is a round on one of the twins.
type playing struct {
	*twin
	round
	got   injuries
	found []injury
	// names has the pod's name of each part. cut marks those whose work a power cut has interrupted.
	names map[string]string
	cut   map[string]bool
	holds []node.Hold
}

func (p *playing) at(stages ...stage) []part {
	return slices.DeleteFunc(slices.Clone(p.pods), func(one part) bool { return !slices.Contains(stages, one.stage) })
}

func (p *playing) noted(one part, word string) int {
	return len(slices.DeleteFunc(p.Notes(one.name), func(note string) bool { return note != word }))
}

func (p *playing) create(one part) {
	pod := one.pod()
	switch p.names[one.name] = one.name; {
	case one.static:
		p.AddStatic(pod)
	case one.job:
		_, err := p.Kube().BatchV1().Jobs(metav1.NamespaceDefault).Create(context.Background(), &batchv1.Job{
			ObjectMeta: pod.ObjectMeta,
			// The script, and not the controller, says how often a pod may fail.
			Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: pod.Spec}, BackoffLimit: new(map[bool]int32{false: 100}[one.policy == never])},
		}, metav1.CreateOptions{})
		p.Must(err)
		p.names[one.name] = awaitPodOfJob(p.Node, one.name)
	default:
		p.Create(pod)
	}
}

func (p *playing) setUp() {
	early := p.at(stageFinished, stageEnding, stageRunning, stageStopping, stageServing)
	for _, one := range early {
		p.create(one)
	}
	for _, one := range early {
		p.AwaitNote(noteUp, one.name)
		p.AwaitPhase(running, p.names[one.name])
	}
	for _, one := range p.at(stageStopping) {
		p.Delete(one.name)
		p.AwaitNote(noteSignalled, one.name)
	}
	for _, one := range p.at(stageFinished) {
		p.Open(one.name)
		awaitEnd(p.Node, p.names[one.name])
		awaitSandboxesStopped(p.Node, p.names[one.name])
	}
	for _, one := range p.at(stageStarting) {
		if p.slowStart > 0 {
			p.EnableHolds()
			p.holds = append(p.holds, p.Hold(node.RuncCreate, one.name))
		}
		p.create(one)
		p.Await("the sandbox of "+one.name, func() bool { return len(p.Direct().Sandboxes(p.names[one.name])) > 0 })
	}
	for _, hold := range p.holds {
		hold.Await()
	}
	if p.has(apiRestore) {
		p.backUpEtcd()
	}
}

func (p *playing) strike() {
	for i, b := range p.blows {
		p.suffer(b.fault)
		if strings.HasPrefix(b.fault, powerCut) {
			for _, one := range p.pods {
				p.cut[one.name] = p.cut[one.name] || p.noted(one, noteDone) == 0
			}
		}
		for _, hold := range p.holds {
			if i+2 == p.slowStart || i+1 == p.slowStart {
				hold.AwaitAnother(12 * time.Second) // a kubelet tries a failed start again after ten
			}
		}
		if i == p.endsAt {
			p.endWork()
		}
		if b.mended || i == len(p.blows)-1 {
			p.mend()
		}
		for _, hold := range p.holds {
			if i+1 == p.slowStart {
				hold.Release()
			}
		}
	}
}

// endWork waits for the exits only as far as the node can see them: it asks the proxy nothing.
func (p *playing) endWork() {
	for _, one := range p.at(stageEnding) {
		p.Open(one.name)
	}
	for _, one := range p.at(stageEnding) {
		node.Within(10*time.Second, func() bool {
			return p.cut[one.name] || p.noted(one, noteDone) > 0 && (!p.Running(node.Runtime) || !slices.ContainsFunc(p.Direct().Containers(p.names[one.name]), runsAs(one.name)))
		})
	}
}

func runsAs(name string) func(*runtimeapi.Container) bool {
	return func(c *runtimeapi.Container) bool {
		return c.GetMetadata().GetName() == name && c.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING
	}
}

func (p *playing) injure(kind string, one part) {
	story := fmt.Sprintf("%s in %s\n%d runs, notes %v, %s", one, p.round, p.Runs(one.name), p.Notes(one.name), &p.Pod(p.names[one.name]).Status)
	if p.Protected {
		history, _ := p.Try(p.LedgerCommand("inspect", map[bool]string{true: one.fullName(), false: p.names[one.name]}[one.static])...)
		story += "\n" + history
	}
	p.got[injury{kind, one.name}], p.found = story, append(p.found, injury{kind, one.name})
}

// judge lets all work end, compares it with the script, and deletes the pods.
func (p *playing) judge() {
	// A kubelet that is about to kill a pod, or to run one again, gets its chance.
	passingCanary(p.Node)
	for _, one := range p.pods {
		p.Open(one.name)
	}
	settled := func(one part) bool {
		pod := p.Pod(p.names[one.name])
		switch one.stage {
		case stageStopping:
			return pod.UID == ""
		case stageServing:
			return pod.Status.Phase == running && slices.ContainsFunc(p.Direct().Containers(one.name), runsAs(one.name))
		}
		return pod.Status.Phase == succeeded || pod.Status.Phase == failed
	}
	node.Within(node.Patience, func() bool { return !slices.ContainsFunc(p.pods, func(one part) bool { return !settled(one) }) })
	for _, one := range p.pods {
		if !settled(one) {
			p.injure(hang, one)
		} else if kind := p.harmTo(one); kind != "" {
			p.injure(kind, one)
		}
		if p.noted(one, noteLostFiles) > 0 || one.csi && p.noted(one, noteUp) > 0 && !p.Exists(csiDriver.Data(twinClaim)+"/"+one.name) {
			p.injure(lostFiles, one)
		}
	}
	for _, one := range p.pods {
		if one.static {
			p.RemoveStatic(one.name)
		}
	}
	p.Run("kubectl", "delete", "jobs,pods", "--all", "--wait=false")
}

// harmTo allows only for what a power cut itself does: work that it cuts fails, or begins again if its policy says so.
func (p *playing) harmTo(one part) string {
	cut, done, runs := p.cut[one.name], p.noted(one, noteDone), p.Runs(one.name)
	got := fateOf(p.Node, p.names[one.name], one.name)
	switch {
	case one.policy == always && !cut && (runs > 1 || one.stage == stageStopping && done == 0):
		return earlyKill
	case one.policy == always:
		return ""
	case done > 1 || runs > 1 && (one.policy == never || !cut) || p.Runs(one.name+"-init") > 1 && !cut:
		return secondRun
	case done == 1 && (got.ExitCode != one.exitCode || (got.Phase == succeeded) != (one.exitCode == 0)):
		return wrongResult
	case done == 0 && (got.Phase == succeeded || one.policy != never):
		return wrongResult
	case done == 0 && !cut:
		return earlyKill
	}
	return ""
}
