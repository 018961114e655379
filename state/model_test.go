package state

import (
	"encoding/json"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var (
	histories = flag.Int("histories", 3000, "how many random histories the model test plays")
	seed      = flag.Uint64("seed", 1, "the model test's seed")
)

// setup is the pod that a history happens to.
type setup struct {
	Origin Origin
	Spec   Spec
	// StaleMirror makes the source say Never, whatever the policy is.
	StaleMirror bool
}

// event is one thing that can happen to a world.
type event struct {
	name   string
	weight int
	do     func(*world)
}

const restartProxy = "the proxy restarts"

var events = []event{
	{"the kubelet syncs", 10, (*world).sync},
	{"the first running container exits 0", 4, func(w *world) { w.end(0) }},
	{"the first running container exits 1", 2, func(w *world) { w.end(1) }},
	{"the proxy relists", 2, func(w *world) { w.relist() }},
	{"the kubelet stops a container to restart it", 1, func(w *world) { w.bounce(false) }},
	{"a preStop hook ends a container that is to be restarted", 1, func(w *world) { w.bounce(true) }},
	{"the pause process dies", 1, func(w *world) {
		for i := range w.runtime {
			if w.runtime[i].Kind == Sandbox {
				w.runtime[i].State = Exited
			}
		}
	}},
	{"a prune on the runtime's socket", 2, func(w *world) {
		w.prune(func(id string) { w.lose(func(r Record) bool { return r.Under(id) }) })
	}},
	{"a prune through the proxy", 2, func(w *world) { w.prune(func(id string) { w.remove(Other, id) }) }},
	{"the kubelet collects every dead container", 2, (*world).collect},
	{"a reboot wipes the runtime", 1, func(w *world) { w.runtime = nil; w.restartKubelet() }},
	{"the kubelet restarts", 2, (*world).restartKubelet},
	{restartProxy, 3, func(w *world) { w.restartProxy() }},
	{"the source syncs", 2, (*world).syncSource},
	{"the source goes down", 1, func(w *world) { w.sight.Roster, w.sight.API = "", nil }},
	{"the manifest goes or returns", 1, (*world).toggleManifest},
}

func newWorld(s setup) *world {
	w := &world{sim: newSim(Identity{Origin: s.Origin}), spec: s.Spec, told: s.Spec}
	if s.StaleMirror {
		w.told.Policy = Never
	}
	w.newLife()
	return w
}

func (w *world) newLife() {
	w.ran, w.succeeded, w.promised = map[string]bool{}, map[string]bool{}, map[string]bool{}
	w.ended, w.collected = false, false
	w.sight.Dir = Dir{Pods: FileID{Inode: 1}, Pod: FileID{Inode: 2, Birth: w.now.UnixNano()}}
	w.survey()
}

func (w *world) restartKubelet() { w.process++; w.ended = false }

func (w *world) running() *Record {
	if i := slices.IndexFunc(w.runtime, func(r Record) bool { return r.Kind == Container && r.State == Live }); i >= 0 {
		return &w.runtime[i]
	}
	return nil
}

// end has a container exit by itself. Under Never the promise holds at once.
// Under OnFailure it needs the exit code, so the proxy must get to see it.
func (w *world) end(code int32) {
	r := w.running()
	if r == nil {
		return
	}
	w.exit(r.ID, code)
	w.succeeded[r.Name] = code == 0
	if w.spec.Policy == OnFailure {
		w.relist()
	}
	w.promised[r.Name] = slices.Contains(w.spec.Main, r.Name) && (w.spec.Policy == Never || w.spec.Policy == OnFailure && code == 0)
}

// bounce is what follows a changed image or a failed liveness probe. The container exits cleanly.
func (w *world) bounce(hook bool) {
	if r := w.running(); r != nil && w.has(r.SandboxID).State == Live && slices.Contains(w.spec.Main, r.Name) {
		if hook {
			w.exit(r.ID, 0)
			w.relist()
		}
		w.stop(w.kubelet(), r.ID, 0)
		w.relist()
		w.launch(r.SandboxID, r.Name)
		w.succeeded[r.Name] = w.succeeded[r.Name] || w.running() == nil
	}
}

func (w *world) prune(remove func(id string)) {
	for _, r := range slices.Backward(slices.Clone(w.runtime)) {
		busy := slices.ContainsFunc(w.runtime, func(o Record) bool { return o.Under(r.ID) && o.State == Live })
		if !busy {
			remove(r.ID)
		}
	}
}

// collect is the kubelet's collector, set to keep no dead container. With no
// spec nothing tells that from clearing a record on purpose, so no promise holds.
func (w *world) collect() {
	for _, r := range w.look().all {
		if r.Kind == Container && r.State == Exited {
			w.remove(w.kubelet(), r.ID)
			w.collected = true
			w.promised[r.Name] = w.promised[r.Name] && w.pod.Spec != nil && w.told.Policy == w.spec.Policy
		}
	}
}

func (w *world) syncSource() {
	if !w.absent {
		w.sight.Roster = "node"
		w.sight.API = &Listing{Origin: w.request.Origin, Mirror: w.request.Origin != FromAPI, Spec: w.told}
		w.survey()
	}
}

func (w *world) toggleManifest() {
	if w.request.Origin == FromAPI {
		return
	}
	if w.absent = !w.absent; !w.absent {
		w.newLife()
		return
	}
	w.kill(w.look())
	w.runtime, w.sight.API, w.sight.Dir.Pod = nil, nil, FileID{}
}

// oughtToRun names the main containers that a node must get running from here.
func (w *world) oughtToRun() []string {
	if w.absent || w.ended {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(w.spec.Main), func(name string) bool {
		switch w.spec.Policy {
		case Always:
			return false
		case OnFailure:
			return w.succeeded[name]
		default:
			return len(w.ran) > 0
		}
	})
}

// settle gives the kubelet the valve's bound for the sandbox and for each container.
func (w *world) settle() {
	want := w.oughtToRun()
	for range (1 + valveAsks) * 2 {
		w.sync()
		if r := w.running(); r != nil && slices.Contains(w.spec.Init, r.Name) {
			w.exit(r.ID, 0)
		}
	}
	for _, name := range want {
		if !slices.ContainsFunc(w.runtime, func(r Record) bool { return r.Name == name && r.State == Live }) {
			w.failf("container %s ought to run and does not", name)
		}
	}
}

func playHistory(s setup, history []event) *world {
	w := newWorld(s)
	for _, e := range history {
		e.do(w)
	}
	w.settle()
	return w
}

// check returns what is wrong with a history, if anything.
func check(s setup, history []event) string {
	w := playHistory(s, history)
	if w.failure != "" {
		return w.failure
	}
	// The restart is followed by a survey, so its stand-in is one.
	steady := slices.Clone(history)
	for i := range steady {
		if steady[i].name == restartProxy {
			steady[i].do = func(w *world) { w.survey() }
		}
	}
	if !slices.Equal(w.transcript, playHistory(s, steady).transcript) {
		return "a restart of the proxy changed an answer"
	}
	return ""
}

// shrink drops events, one or two at a time, for as long as the history still fails.
func shrink(s setup, history []event) []event {
	for i := range history {
		for j := i; j < len(history); j++ {
			shorter := slices.Delete(slices.Clone(history), j, j+1)
			if j > i {
				shorter = slices.Delete(shorter, i, i+1)
			}
			if check(s, shorter) != "" {
				return shrink(s, shorter)
			}
		}
	}
	return history
}

// TestModel plays random histories. It checks that a finished container never
// starts again where that is promised, that a kubelet which forgot nothing is
// never refused, that nothing starts in an inactive pod, that every pod which
// ought to run does within the valve's bound, and that restarts of the proxy
// change no answer.
func TestModel(t *testing.T) {
	var weighted []event
	for _, e := range events {
		weighted = append(weighted, slices.Repeat([]event{e}, e.weight)...)
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	for range *histories {
		s := setup{
			Origin: []Origin{FromAPI, "file"}[random.IntN(2)],
			Spec: Spec{
				Policy: []RestartPolicy{Always, OnFailure, Never}[random.IntN(3)],
				Init:   []string{"init"}[:random.IntN(2)],
				Main:   []string{"a", "b"}[:1+random.IntN(2)],
			},
		}
		s.StaleMirror = s.Origin != FromAPI && s.Spec.Policy == Always && random.IntN(3) == 0
		history := make([]event, 1+random.IntN(40))
		for i := range history {
			history[i] = weighted[random.IntN(len(weighted))]
		}
		if check(s, history) == "" {
			continue
		}
		history = shrink(s, history)
		var story strings.Builder
		for _, e := range history {
			story.WriteString("\n  " + e.name)
		}
		t.Fatalf("%s\npod: %+v\nshortest history:%s", check(s, history), s, &story)
	}
}

// TestModelCatchesBrokenRules builds the package with one rule broken at a
// time, and expects the model to say which promise that breaks.
func TestModelCatchesBrokenRules(t *testing.T) {
	type mutation struct{ file, rule, broken, want string }
	mutations := map[string]mutation{
		"a prune hides evidence from the kubelet": {"evidence.go", "r.Hidden && (to == Other ||", "r.Hidden && (true ||", "ran again"},
		"no container is guarded":                 {"guard.go", `why == "" && r != nil && r.Status != nil`, "false", "ran again"},
		"an exit after a stop counts":             {"phase.go", "r == nil || r.Stopped", "r == nil", "was refused"},
		"the valve never opens":                   {"guard.go", "return v.Asks >= valveAsks", "return false", "ought to run"},
		"a removal is not written down":           {"record.go", `json:"hiddenFrom,omitempty"`, `json:"-"`, "a restart of the proxy"},
	}
	for _, name := range slices.Sorted(maps.Keys(mutations)) {
		t.Run(name, func(t *testing.T) {
			m, dir := mutations[name], t.TempDir()
			source, err := os.ReadFile(m.file)
			must(t, err)
			if strings.Count(string(source), m.rule) != 1 {
				t.Fatalf("%s no longer has the rule %q", m.file, m.rule)
			}
			broken, overlayFile := filepath.Join(dir, m.file), filepath.Join(dir, "overlay.json")
			overlay, err := json.Marshal(map[string]map[string]string{"Replace": {m.file: broken}})
			must(t, err)
			must(t, os.WriteFile(broken, []byte(strings.Replace(string(source), m.rule, m.broken, 1)), 0o600))
			must(t, os.WriteFile(overlayFile, overlay, 0o600))
			out, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlayFile, "-run", "^TestModel$", ".").CombinedOutput()
			if err == nil || !strings.Contains(string(out), m.want) || !strings.Contains(string(out), "shortest history") {
				t.Fatalf("want a failure that says %q, got %v:\n%s", m.want, err, out)
			}
			t.Log(string(out))
		})
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
