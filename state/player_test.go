package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

const refused = "refused"

// player puts one pod between a runtime and its callers, one step at a time.
// Package shim's simulation does the same through the real driver.
type player struct {
	t        *testing.T
	pod      *Pod
	now      time.Time
	apiSkew  time.Duration
	identity Identity
	seen     string // the annotation config.seen
	policy   Policy

	node      Observation
	processes Processes // what any search finds
	runtime   []Status
	forgotten map[string]Status
	made      map[Kind]int

	calls     []uint64
	lastCall  uint64
	sync      Barrier // of the last beginning or end of a call
	decisions []Event
	posts     []Post
	watched   []string
	rereads   bool
}

func (p *player) begin(id Identity) {
	id.UID, id.Namespace, id.Name = "uid", "ns", "pod"
	now := time.Unix(1_000_000, 0)
	*p = player{
		t: p.t, pod: New(id.UID, now), now: now, identity: id, seen: "1", policy: Policy{Retention: 24 * time.Hour},
		node:      Observation{Boot: "boot", Kubelet: Kubelet{KubeletConnected, "kubelet", true}},
		processes: Processes{Task: No, InPod: true}, forgotten: map[string]Status{}, made: map[Kind]int{},
	}
}

func (p *player) step(in Input) Effects {
	p.now = p.now.Add(time.Millisecond)
	was, text := p.pod, string(p.pod.Encode())
	pod, effects := Step(was, p.policy, p.node, in, p.now)
	if string(was.Encode()) != text {
		p.t.Fatalf("%T changed the pod that it was given", in)
	}
	if _, ends := in.(Try); ends && !effects.Wake.Equal(pod.pod.turnAt) {
		p.t.Fatal("a turn has ended, and the queue is not told of the next")
	}
	p.pod, p.decisions, p.posts = pod, append(p.decisions, effects.Decisions...), append(p.posts, effects.Posts...)
	p.rereads = p.rereads || effects.Refusal != nil && effects.Refusal.ByAPI
	for _, r := range effects.Watch {
		p.watched = append(p.watched, r.ID+"="+string(r.State))
	}
	return effects
}

func (p *player) restartProxy() {
	pod, err := Decode(p.pod.Encode())
	if err != nil {
		p.t.Fatal(err)
	}
	p.pod, p.calls = pod, nil
	p.step(Tick{})
}

func (p *player) has(id string) *Status {
	if i := slices.IndexFunc(p.runtime, func(s Status) bool { return s.ID == id }); i >= 0 {
		return &p.runtime[i]
	}
	return nil
}

// create makes a record in the runtime alone.
func (p *player) create(s Status) Status {
	p.made[s.Kind]++
	p.now = p.now.Add(time.Millisecond)
	s.ID, s.CreatedAt, s.Wire = fmt.Sprintf("%.1s%d", s.Kind, p.made[s.Kind]), p.now.UnixNano(), []byte("status")
	p.runtime = append(p.runtime, s)
	return s
}

// exit ends what runs under id, in the runtime alone.
func (p *player) exit(id string, code int32) {
	for i, s := range p.runtime {
		if (s.ID == id || s.SandboxID == id) && s.State == Running {
			p.runtime[i].State, p.runtime[i].ExitCode, p.runtime[i].FinishedAt = Exited, code, p.now.UnixNano()
		}
	}
}

func (p *player) reread(records ...Record) {
	for _, r := range records {
		if now := p.has(r.ID); now == nil {
			p.step(NotFound{r.ID, p.processes})
		} else {
			p.step(StatusRead{r, *now})
		}
	}
}

func (p *player) relist() {
	p.reread(slices.DeleteFunc(slices.Collect(p.pod.Records()), func(r Record) bool {
		listed := p.has(r.ID)
		return listed != nil && listed.State == r.Listed() && !r.Stale()
	})...)
	for _, s := range p.runtime {
		p.step(Adopted{Status: s, Pod: when(s.Kind == Sandbox, &p.identity)})
	}
}

// list describes what the caller sees, oldest first. A dagger marks a tombstone.
func (p *player) list(by Caller, reads func(Status) bool) string {
	p.relist()
	seen := slices.Clone(p.runtime)
	for i, s := range seen {
		if exit := p.pod.Entry(p.policy).Corrections[s.ID].Exit; exit != nil {
			seen[i].State, seen[i].ExitCode = Exited, exit.Code
		}
	}
	view := p.pod.View(p.policy, by, nil)
	for t := range view.Tombstones {
		seen = append(seen, t.Status)
	}
	slices.SortFunc(seen, func(a, b Status) int { return cmp.Compare(a.CreatedAt, b.CreatedAt) })
	var words []string
	if view.Nudge != "" {
		words = append(words, fmt.Sprintf("nudge-%.4s", view.Nudge))
	}
	for _, s := range seen {
		if reads(s) && p.pod.View(p.policy, by, nil).AwaitsRead {
			p.step(StatusServed{s.Kind, s.ID, by})
		}
		lost := p.has(s.ID) == nil
		if r, _ := p.pod.Record(s.ID); reads(s) && r.IsNews(by) {
			p.step(ResultRead{s.ID, by, lost})
		}
		word := when(lost, "†") + strings.TrimSuffix(fmt.Sprintf("%.4s:%s", s.ID, s.Name), ":")
		switch {
		case s.Kind == Container && s.State == Exited:
			word += fmt.Sprint("=", s.ExitCode)
		case s.State != Running:
			word += "=" + string(s.State)
		}
		words = append(words, word+when(s.Kind == Container && lost && s.LogPath == "", "(no log)"))
	}
	return cmp.Or(strings.Join(words, " "), "nothing")
}

// beginCall reports whether the call is forwarded.
func (p *player) beginCall(c Call) bool {
	p.lastCall++
	c.ID, c.Answered, c.Client = p.lastCall, true, cmp.Or(string(c.Caller), "crictl")
	p.reread(p.pod.Admit(c).Ask...)
	effects := p.step(CallBegan{c})
	if p.sync = effects.Sync; effects.Refusal == nil {
		p.calls = append(p.calls, c.ID)
	}
	return effects.Refusal == nil
}

func (p *player) endCall(ended CallEnded) {
	ended.ID, p.calls = p.calls[len(p.calls)-1], p.calls[:len(p.calls)-1]
	effects := p.step(ended)
	p.sync = effects.Sync
	p.reread(effects.Ask...)
}

// makeRecord runs a sandbox or creates a container, and returns its id.
func (p *player) makeRecord(c Call) string {
	if c.Verb == RunSandbox {
		p.relist()
	}
	if !p.beginCall(c) {
		return refused
	}
	s := Status{Kind: Sandbox, Attempt: c.Attempt, State: Running}
	if c.Verb == CreateContainer {
		s = Status{Kind: Container, SandboxID: c.Target, Name: c.Name, State: Created, LogPath: "/" + c.Name + ".log"}
	}
	s = p.create(s)
	p.endCall(CallEnded{Outcome: Done, Made: &s})
	return s.ID
}

func (p *player) next(try Try) Work { return p.pod.Next(p.policy, try, p.now) }

// try is one that has found these holdings, and has taken no action.
func (p *player) try(holdings Holdings) Try { return Try{Task: p.next(Try{}).Task, Holdings: holdings} }

// turn plays the reconciler's loop on a node where nothing fails, and returns what it was told to do.
func (p *player) turn(found Holdings) (done []string) {
	p.step(TurnBegan{})
	for try := p.try(Holdings{}); ; {
		switch work := p.next(try); {
		case work.Look != "":
			try.Holdings[work.Look], done = found[work.Look], append(done, "look for "+string(work.Look))
		case work.Release != "":
			try.Taken, try.Holdings[work.Release] = append(try.Taken, work.Release), nil
			if len(work.Holdings) > 0 {
				done = append(done, when(work.Confirm, "confirm and ")+"release "+string(work.Release))
			}
		default:
			p.step(try)
			return done
		}
	}
}
