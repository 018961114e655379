//go:build slow

package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// playing is a round on one of the twins.
type playing struct {
	*twin
	round
	got   injuries
	found []injury
	// names has the pod's name of each part. cut marks those whose work a power cut has interrupted.
	names map[string]string
	cut   map[string]bool
	// met has the hazards that each part has met.
	met map[string][]hazard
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
		if one.probe {
			p.AwaitRuns(1, probeRuns(one.name))
		}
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
		p.create(one)
		p.Await("the sandbox of "+one.name, func() bool { return len(p.Direct().Sandboxes(p.names[one.name])) > 0 })
	}
	if p.has(apiRestore) {
		p.backUpEtcd()
	}
}

func (p *playing) strike() {
	for i, b := range p.blows {
		p.noteHazards(b.fault)
		exits := p.exits()
		p.suffer(b.fault)
		if strings.HasPrefix(b.fault, powerCut) {
			for _, one := range p.pods {
				if p.noted(one, noteDone) > exits[one.name] {
					p.meet(one, endAtPowerCut)
				}
				p.cut[one.name] = p.cut[one.name] || p.noted(one, noteDone) == 0
			}
		}
		if i == p.endsAt {
			p.endWork()
		}
		if b.mended || i == len(p.blows)-1 {
			p.mend()
		}
	}
}

func (p *playing) meet(one part, h hazard) {
	if !slices.Contains(p.met[one.name], h) {
		p.met[one.name] = append(p.met[one.name], h)
	}
}

// exits counts for each part the runs that have ended by themselves. One that has said its last word may not have, yet.
func (p *playing) exits() map[string]int {
	exits := map[string]int{}
	for _, one := range p.pods {
		if exits[one.name] = p.noted(one, noteDone); exits[one.name] > 0 && p.hasProcess(one) {
			exits[one.name]--
		}
	}
	return exits
}

func (p *playing) hasProcess(one part) bool {
	commands, err := filepath.Glob(p.Path("/proc/[0-9]*/cmdline"))
	p.Must(err)
	return slices.ContainsFunc(commands, func(file string) bool {
		command, _ := os.ReadFile(file) // it may have ended
		return strings.Contains(string(command), node.Note(one.name, noteDone))
	})
}

// noteHazards notes what a fault that is about to come means for each part.
func (p *playing) noteHazards(fault string) {
	cutsPower := strings.HasPrefix(fault, powerCut)
	for _, one := range p.pods {
		starting := p.Running(node.Runtime) && p.noted(one, noteDone) == 0 && (p.noted(one, noteUp) == 0 || p.cut[one.name]) && !p.isRunning(one)
		switch {
		case fault == bypass:
			p.meet(one, bypassed)
		case starting && cutsPower:
			p.meet(one, startAtPowerCut)
		case starting && fault == runtimeKill:
			p.meet(one, startCut)
		}
		if starting && one.static && p.Running(node.Kubelet) && (fault == kubeletKill || fault == apiRestore) {
			p.meet(one, startWithNoSpec)
		}
		if p.diskFull && (fault == proxyKill || cutsPower) {
			p.meet(one, ledgerUnwritten)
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
			return p.cut[one.name] || p.noted(one, noteDone) > 0 && (!p.Running(node.Runtime) || !p.isRunning(one))
		})
	}
}

// isRunning asks the runtime about a part's main container.
func (p *playing) isRunning(one part) bool {
	return slices.ContainsFunc(p.Direct().Containers(p.names[one.name]), runsAs(one.name))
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
	i := injury{kind, one.name}
	p.got[i] = account{round: p.number, policy: one.policy, met: p.met[one.name], story: story}
	p.found = append(p.found, i)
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
			return pod.Status.Phase == running && p.isRunning(one)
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
