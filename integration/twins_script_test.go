//go:build slow

package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// A round is some pods and the faults that they meet. They are deleted before the next
// round, so that it can be played alone.
type round struct {
	number int
	pods   []part
	blows  []scriptedFault
	// endsAt is the fault after which the pods of the stage ending exit.
	endsAt int
}

type scriptedFault struct {
	fault string
	// mended has all repaired before the next fault, which otherwise comes on top.
	mended bool
}

// A stage is where a pod is in its life when its round's faults come.
type stage string

const (
	stageFinished stage = "finished"
	stageEnding   stage = "ending"
	stageRunning  stage = "running"
	stageStarting stage = "starting"
	stageStopping stage = "stopping"
	stageServing  stage = "serving"
)

// A part is one pod of a script. Its main container has its name.
type part struct {
	name     string
	stage    stage
	policy   corev1.RestartPolicy
	exitCode int32

	static, job, init, sidecar, hook, csi, probe bool
}

func (p part) String() string {
	traits := []string{string(p.policy), fmt.Sprint("exit ", p.exitCode)}
	for trait, has := range map[string]bool{"static": p.static, "Job": p.job, "init": p.init, "sidecar": p.sidecar, "hook": p.hook, "CSI": p.csi, "probe": p.probe} {
		if has {
			traits = append(traits, trait)
		}
	}
	slices.Sort(traits[2:])
	return p.name + " (" + strings.Join(traits, ", ") + ")"
}

// fullName is the pod's name to the kubelet, unless it is a Job's.
func (p part) fullName() string {
	if p.static {
		return p.name + "-" + node.Name
	}
	return p.name
}

func (r round) String() string {
	var faults []string
	for i, b := range r.blows {
		faults = append(faults, b.fault)
		if i == r.endsAt {
			faults = append(faults, "(the exits)")
		}
		if b.mended {
			faults = append(faults, "(all is mended)")
		}
	}
	return fmt.Sprintf("round %d: %s", r.number, strings.Join(faults, ", "))
}

func (r round) has(faults ...string) bool {
	return slices.ContainsFunc(r.blows, func(b scriptedFault) bool { return slices.Contains(faults, b.fault) })
}

const (
	runtimeKill   = "kill of the runtime"
	directPrune   = "prune by the runtime's socket"
	proxiedPrune  = "prune by the kubelet's socket"
	powerCut      = "power cut"
	wipe          = "power cut with a wipe"
	movedRoot     = "power cut with the kubelet's root moved"
	fullDisk      = "full disk under the ledger"
	apiOutage     = "API outage"
	apiRestore    = "restore of etcd"
	bypass        = "bypass"
	faultsInRound = 8
)

// The everyday faults come three times as often, so that many rounds have no power cut to excuse a kill.
var twinFaults = append(
	slices.Repeat([]string{kubeletKill, proxyKill, proxyReload, runtimeKill, directPrune, proxiedPrune}, 3),
	powerCut, wipe, movedRoot, fullDisk, apiOutage, apiRestore, bypass,
)

// Every script opens with pods that exit and are pruned while the kubelet is down. Whatever the timing,
// a stock node runs them again or loses their results, and so does one whose proxy only forwards.
var opening = []scriptedFault{{fault: kubeletKill}, {fault: directPrune, mended: true}}

// writeScript gives each round its own stream of the seed, so that a longer script begins as a shorter one.
func writeScript(seed uint64, faults int) (script []round) {
	for number := 0; number*faultsInRound < faults; number++ {
		random := rand.New(rand.NewPCG(seed, uint64(number)))
		oneIn := func(n int) bool { return random.IntN(n) == 0 }
		r := round{number: number, endsAt: random.IntN(faultsInRound)}
		for range faultsInRound {
			r.blows = append(r.blows, scriptedFault{twinFaults[random.IntN(len(twinFaults))], oneIn(4)})
		}
		if number == 0 {
			copy(r.blows, opening)
			r.endsAt = 0
		}
		for i, stage := range []stage{stageFinished, stageEnding, stageEnding, stageRunning, stageStarting, stageStopping, stageServing} {
			p := part{name: fmt.Sprintf("r%d-%s%d", number, stage, i), stage: stage, policy: never, init: oneIn(3), sidecar: oneIn(4), hook: oneIn(4)}
			switch {
			case stage == stageStopping || stage == stageServing:
				p.policy = always
			case oneIn(3):
				p.policy = onFailure
			case oneIn(2):
				p.exitCode = 3
			}
			p.static = stage != stageStopping && oneIn(4)
			p.job, p.csi = !p.static && p.policy != always && oneIn(3), !p.static && oneIn(3)
			r.pods = append(r.pods, p)
		}
		for i, p := range r.pods {
			r.pods[i].probe = p.policy == always || oneIn(2)
		}
		script = append(script, r)
	}
	return script
}

// What a part's main container notes, besides noteUp and noteSignalled.
const (
	noteDone      = "done"
	noteLostFiles = "lost-files"
)

const twinClaim = "shared"

// pod has its container do its work until the gate of its name opens, or for a server until SIGTERM.
func (p part) pod() *corev1.Pod {
	files := "/disk/file"
	if p.csi {
		files += " /data/" + p.name
	}
	finish := fmt.Sprintf("cat %s >/dev/null || %s; %s; exit %d", files, node.Note(p.name, noteLostFiles), node.Note(p.name, noteDone), p.exitCode)
	work := node.Gate(p.name) + "; " + finish
	if p.policy == always {
		work = fmt.Sprintf("trap '%s; %s' TERM; %s; sleep 100000 & wait", node.Note(p.name, noteSignalled), work, node.Note(p.name, noteUp))
	} else {
		work = "trap 'exit 143' TERM; " + node.Note(p.name, noteUp) + "; " + work
	}
	pod := node.NewPod(p.name, p.policy, "echo precious | tee "+files+"; "+work)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
	mount(pod, "/disk", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	if p.csi {
		mount(pod, "/data", node.Claimed(twinClaim))
	}
	if p.init {
		pod.Spec.InitContainers = []corev1.Container{node.NewContainer(p.name+"-init", "true")}
	}
	if p.sidecar {
		withSidecar(pod, p.name+"-sidecar", node.Forever)
	}
	if hook := (&corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}); p.hook && p.policy == always {
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: hook}
	} else if p.hook && p.stage != stageStarting { // which would race the container's exit
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PostStart: hook}
	}
	if p.probe && p.policy == always {
		pod.Spec.Containers[0].LivenessProbe = slowProbe(p.name)
	} else if p.probe { // a liveness probe that the container's exit cuts would have it run again
		pod.Spec.Containers[0].ReadinessProbe = slowProbe(p.name)
	}
	return pod
}

// probeRuns is the name under which the runs of a container's probe are counted.
func probeRuns(container string) string { return container + "-probe" }

// slowProbe is in flight at most faults, and forgives no failure.
func slowProbe(container string) *corev1.Probe {
	script := fmt.Sprintf("echo run >>/runs/%s; sleep 2", probeRuns(container))
	return &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", script}}},
		PeriodSeconds: 2, TimeoutSeconds: 30, FailureThreshold: 1,
	}
}
