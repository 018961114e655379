package state

import (
	"fmt"
	"slices"
	"strings"
)

// Adopted is a record that the runtime has and the ledger did not.
type Adopted struct {
	Status Status
	// Pod is what a sandbox says of its pod. It is nil for a container.
	Pod *Identity
	// Started and Stopped mean that such a call for it came through the proxy,
	// at a time when the runtime did not say whose it was.
	Started, Stopped bool
}

func (in Adopted) apply(s *step) {
	status := in.Status
	if s.record(status.ID) != nil {
		return
	}
	if in.Pod != nil && status.State == Running {
		s.comeBack("the runtime has a new sandbox")
	}
	if !s.starting() {
		s.untroubled = No
	}
	// Lists come in any order. A higher attempt is later whatever the clock said.
	at := 0
	for i, o := range s.Records {
		if o.Kind == status.Kind && o.Name == status.Name && o.Attempt < status.Attempt {
			at = i + 1
		}
	}
	for at < len(s.Records) && s.Records[at].CreatedAt <= status.CreatedAt {
		at++
	}
	r := s.insert(at, status)
	r.State, r.start = Created, when(in.Started, startKnown)
	// Nobody watched it end, and a kubelet that stopped it may be about to run it again.
	r.cause = when(in.Stopped || status.State == Exited && s.owned() && s.node.Kubelet.State != KubeletStopped, stopped)
	if in.Pod != nil && s.newestSandbox() == r {
		s.identify(*in.Pod)
		s.startAnewIn(status)
	}
	if status.Kind == Container && status.State != Created && status.Attempt > 0 && s.owned() && s.Restarts[status.Name] == (Restarted{}) {
		s.noteRestarted(status.Name, Restarted{Failures: 1, Code: status.ExitCode})
	}
	StatusRead{Asked: *r, Status: status}.apply(s)
}

// startAnewIn takes in a sandbox that a list has shown. What ran first in an earlier one would make the kubelet
// skip it in this one. A finished pod runs nothing there, and without those records would stay Pending.
func (s *step) startAnewIn(sandbox Status) {
	if _, finished := s.specVerdict(); finished {
		return
	}
	bypassed := s.owned() && !s.starting()
	anyRanFirst := bypassed && s.Spec == nil && sandbox.State == Running
	s.retire(func(r *Record) bool {
		ranFirst := anyRanFirst || s.isInit(r) || s.isSidecar(r)
		// A run whose end is yet to be read could finish the pod after all.
		return r.Kind == Container && r.SandboxID != sandbox.ID && (ranFirst || bypassed && r.MayRun())
	})
}

// made adds a record that a call through the proxy has just made, which is
// later than all others even if the clock has jumped. A list may have come first.
func (s *step) made(status Status) {
	if listed := s.record(status.ID); listed != nil {
		r := *listed
		s.drop(func(o *Record) bool { return o.ID == r.ID })
		s.Records = append(s.Records, r)
		return
	}
	r := s.insert(len(s.Records), status)
	r.unread, r.revision = true, 1
}

func (s *step) insert(at int, status Status) *Record {
	r := Record{Status: status}
	if sandbox := s.record(r.SandboxID); sandbox != nil {
		r.age = min(sandbox.age, retired)
	}
	s.Records = slices.Insert(s.Records, at, r)
	s.Forgotten, s.Progress = s.Forgotten && r.Past(), progress{}
	return &s.Records[at]
}

// StatusRead is a status that the runtime gave.
type StatusRead struct {
	// Asked is the record as the ledger had it before the runtime was asked. An
	// answer that something has overtaken since may move it forward, but undoes nothing.
	Asked  Record
	Status Status
}

func (in StatusRead) apply(s *step) {
	r, status := s.record(in.Asked.ID), in.Status
	if r == nil {
		return
	}
	exit := s.exitOf(r, status)
	if exit != nil {
		status = exit.correct(status, r)
	}
	current := r.revision == in.Asked.revision && !s.inCall(r)
	if !current && (r.State == Exited && exit == nil || status.State == Created) {
		return
	}
	was := *r
	status.SandboxID = r.SandboxID // no status has it
	if !current && r.Wire == nil { // its tombstone was evicted meanwhile
		status.Wire = nil
	}
	r.Status, r.unread = status, false
	r.revision++
	if current {
		s.confirm(r)
	}
	if r.Kind == Sandbox {
		return
	}
	if r.CorrectedFrom = when(exit != nil, in.Status.State); was.CorrectedFrom != "" && exit == nil {
		r.Exit, r.watchedAs = nil, "" // someone may have started it after all
	}
	if r.State == Running {
		r.Boot, r.start = s.node.Boot, when(r.start != noStartCall, startKnown)
		s.stillListed(r)
	}
	if r.State == Exited && (was.State != Exited || was.ExitCode != r.ExitCode) {
		s.exited(r)
	}
	if r.State == Exited {
		r.Exit = exit
	}
	if exit != nil && was.CorrectedFrom == "" {
		s.note(EventCorrected, fmt.Sprintf("%s has code %d, though the runtime does not know how it ended", r, r.ExitCode))
	}
	if r.started() && r.start == noStartCall {
		if r.start = startKnown; r.StartedAt != 0 {
			s.noteAt(r.StartedAt, "started", r.String())
		}
		s.bypassed(r.String())
	}
}

// confirm takes in that the runtime has the record as it now stands, with no
// call in flight. So whatever a start, a stop or a removal did is all done.
func (s *step) confirm(r *Record) {
	if r.Lost() && r.evidence {
		s.note("found", "the runtime has "+r.String()+" again")
		s.Progress = progress{}
	}
	if r.Lost() && r.Kind == Sandbox && !s.owned() {
		s.comeBack("the runtime has its sandbox again")
	}
	r.presence, r.LostAt, r.removal = present, 0, removal{}
	r.start = when(r.start != noStartCall, startKnown)
	if r.cause == stopAsked { // every stop was rejected
		r.cause, r.StoppedBy = when(r.State != Running, stopped), when(r.State != Running, r.StoppedBy)
	}
}

func (s *step) exited(r *Record) {
	s.ended(r)
	s.noteAt(r.FinishedAt, "exited", fmt.Sprintf("%s with code %d", r, r.ExitCode))
}

// ended takes in a container's result, which no reply may show before it is on disk.
func (s *step) ended(r *Record) {
	known := r.Exit
	if known == nil || known.Code != r.ExitCode || known.Reason != r.Reason || r.forgotten() { // or else both the disk and the runtime have it
		s.sync(BeforeReplying)
	}
	if known == nil {
		s.judgeCause(r)
	}
	r.Boot = ""
	if r.isMissing() {
		r.presence = lost
	}
	s.effects.Exits = append(s.effects.Exits, *r)
}

// judgeCause comes as r's end is learnt.
func (s *step) judgeCause(r *Record) {
	if r.cause == ownExit && s.bypassing() {
		r.cause, r.BypassedBy = unobserved, s.node.Kubelet.Process
	}
}

// bypassed handles a container that started with no call through the proxy. The
// kubelet may then have cleared records on purpose, unseen, so what is lost must
// not speak. Records that this process has not read yet may be lost already.
func (s *step) bypassed(by string) {
	s.untroubled = No
	n := 0
	for r := range s.all {
		if r.presence == present && r.revision == 0 {
			r.presence = seenBeforeBypass
		}
		if r.Lost() && r.isCurrent() {
			r.age = retired
			n++
		}
	}
	if n > 0 {
		s.note(EventBypassed, fmt.Sprintf("%s started without the proxy: dropped %d lost records", by, n))
	}
}

// Answer is yes, no, or not known.
type Answer int

// The three answers.
const (
	Maybe Answer = iota
	Yes
	No
)

// Processes is a search for a container's processes that does not go through the CRI.
type Processes struct {
	// Task is whether the runtime's own API has a task for it that has not stopped.
	Task Answer
	// Cgroups has the paths of those with a process in them: below the pod's
	// cgroup if that was found, or on the whole node, or nowhere if neither was searched.
	Cgroups       []string
	InPod, OnNode bool
}

// NotFound is the runtime's answer that it has no record with this id. That
// proves the record lost, and no more: containerd, restarted on a full disk,
// forgets a container that runs on. So for one that may run, a search comes with it.
type NotFound struct {
	ID        string
	Processes Processes
}

func (in NotFound) apply(s *step) {
	r := s.record(in.ID)
	if r == nil || r.lostForGood() {
		return
	}
	runs := s.stillRuns(r, in.Processes)
	if s.lose(r, runs == No); r.isMissing() && runs == Yes {
		r.presence = missingButAlive
	}
}

// stillRuns relies on runtimes naming a container's cgroup after its id.
func (p *pod) stillRuns(r *Record, found Processes) Answer {
	in := func(cgroup string) func(*Record) bool {
		return func(o *Record) bool { return strings.Contains(cgroup, o.ID) && (o == r || !o.Lost()) }
	}
	switch {
	case found.Task == Yes || slices.ContainsFunc(found.Cgroups, func(cgroup string) bool { return in(cgroup)(r) }):
		return Yes
	case found.Task == No && (found.InPod || found.OnNode):
		return No
	case found.InPod && !slices.ContainsFunc(found.Cgroups, func(cgroup string) bool { return !p.has(in(cgroup)) }):
		return No // each process in the pod is that of another record
	}
	return Maybe
}

// lose takes in that the runtime has no record of r, and whether r is proven not to run.
func (s *step) lose(r *Record, proven bool) {
	news, bypassed := !r.Lost(), r.presence == seenBeforeBypass || s.mayBeResetUnseen(r)
	if !r.Hidden() {
		s.untroubled = No
	}
	if news {
		r.presence, r.LostAt = missing, s.now.UnixNano()
		r.revision++
	}
	switch {
	case r.Exit.overrides(r.Status) || r.Exit != nil && r.MayRun():
		s.endByExit(r)
	case !r.MayRun():
		r.presence = lost
	case proven || s.rebootedSince(r):
		s.ended(r)
	case news:
		s.sync(BeforeReplying)
	}
	s.disown(r)
	switch {
	// A sandbox stays with a container that has run in it since.
	case bypassed && !s.has(func(o *Record) bool { return o.SandboxID == r.ID && o.isRun() && o.presence != seenBeforeBypass }):
		r.age = max(r.age, retired)
		s.note(EventBypassed, "dropped "+r.String()+", lost while the proxy was bypassed")
	case news && r.evidence && r.isCurrent() && !r.Hidden() && !s.deleted() && !s.awaitsStart(r) && !s.runsAgain(r):
		detail := r.String()
		if code, _, ended := r.Result(); ended {
			detail += fmt.Sprintf(" with exit code %d", code)
		}
		s.countPrune(r)
		s.note(EventLost, detail+" is no longer in the runtime")
	}
}

func (p *pod) rebootedSince(r *Record) bool {
	return r.Boot != "" && p.node.Boot != "" && r.Boot != p.node.Boot
}
