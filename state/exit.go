package state

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A job exits with code 0 while containerd restarts. containerd then says 255, or that the container was only
// created, and the job runs again. It does the same after a power cut, as it does not wait for its disk.
// So an exit that the ledger knows of takes the place of the runtime's "I do not know", and of nothing else.
//
//	the runtime says:  running ──▶ nothing changes, and after exitWait the operator is told
//	                   a result ─▶ that stands
//	                   it does not know, or has no record ──▶ the exit stands

// Exit is how a container ended, by another word than the runtime's present one.
type Exit struct {
	Code       int32  `json:"code"`
	Reason     string `json:"reason"`
	FinishedAt int64  `json:"finishedAt"`
	// ShimHung means that only the kernel told, as the container's shim or conmon did not answer.
	ShimHung bool `json:"shimHung,omitempty"`
}

func unknownExit(at int64) *Exit {
	return &Exit{Code: lostExitCode, Reason: lostReason, FinishedAt: at}
}

// How a container shows that SIGKILL has ended, and one that was short of memory.
const killedCode, oomReason = 137, "OOMKilled"

// startError is the reason that containerd gives for a start that it has failed.
const startError = "StartError"

// exitWait is how long a runtime may list an ended container as running. containerd waits 10 seconds for its last output.
const exitWait = 15 * time.Second

// Ended is an exit that was learnt without the runtime's daemon, of a container that is proven to have run.
type Ended struct {
	ID       string
	Code     int32
	At       time.Time
	ShimHung bool
	// OOMKilled is Maybe if the container's cgroup is gone, and its pod's counts a kill that no other explains.
	OOMKilled Answer
}

func (in Ended) apply(s *step) {
	r := s.record(in.ID)
	if r == nil || r.Exit != nil {
		return
	}
	exit := &Exit{in.Code, s.reasonOf(in, r), in.At.UnixNano(), in.ShimHung}
	if r.State == Exited && !exit.overrides(r.Status) {
		return
	}
	if (r.State == Created || r.Reason == startError) && s.deservesAnotherStart(r, in.Code) {
		return
	}
	s.judgeCause(r)
	r.Exit, r.exitLearnt, r.start = exit, s.now, startKnown
	s.sync(BeforeReplying)
	if r.Lost() {
		s.endByExit(r)
	}
}

// deservesAnotherStart is for a container whose start the runtime has forgotten or undone. It may have failed only for lack of its
// postStart hook. And containerd kills one that still runs, which must fail no pod whose real work is still to come.
func (p *pod) deservesAnotherStart(r *Record, code int32) bool {
	return code != 0 && p.Spec != nil && slices.Contains(p.Spec.PostStart, r.Name) || code == killedCode && p.isInit(r)
}

// reasonOf puts a kill in the pod down to r if no other can have had it. An init container fails by that whatever its code.
func (p *pod) reasonOf(in Ended, r *Record) string {
	explained := r.Attempt > 0 || p.has(func(o *Record) bool { return o.Reason == oomReason || o.Exit != nil && o.Exit.Reason == oomReason })
	switch {
	case in.OOMKilled == Yes, in.OOMKilled == Maybe && !explained && (in.Code == killedCode || p.isInit(r)):
		return oomReason
	case in.Code == 0:
		return "Completed"
	}
	return "Error"
}

// overrides reports whether the runtime does not know what e tells. It makes up 255 for
// a task that it cannot find, and 137 or -1 for one whose shim or conmon has died. And it says
// that a start has failed which was only cancelled, though the container may have run to its end by then.
func (e *Exit) overrides(said Status) bool {
	switch {
	case e == nil || said.State == Running:
		return false
	case said.State != Exited:
		return true
	case said.Reason == startError:
		return e.Code != killedCode && e.Reason != lostReason
	case said.ExitCode == e.Code || e.Reason == lostReason:
		return said.Reason == lostReason && e.Reason != lostReason
	}
	return said.ExitCode == lostExitCode || said.ExitCode == killedCode || said.ExitCode == -1
}

// isOld reports whether the exit came too long ago for the hook of a stop that comes now to have caused it.
func (e *Exit) isOld(now time.Time) bool {
	return e != nil && now.Sub(time.Unix(0, e.FinishedAt)) > exitWait
}

// correct returns a status of r's as it is with the exit.
func (e *Exit) correct(status Status, r *Record) Status {
	status.State, status.ExitCode, status.Reason, status.Message, status.FinishedAt = Exited, e.Code, e.Reason, "", e.FinishedAt
	status.StartedAt = min(e.FinishedAt, cmp.Or(status.StartedAt, r.StartedAt, status.CreatedAt))
	return status
}

// exitOf returns what the ledger knows of r's end, if that overrides a status from the runtime.
func (s *step) exitOf(r *Record, said Status) *Exit {
	exit := r.Exit
	switch forgot := said.State == Created || said.State == Exited && said.Reason == lostReason; {
	case exit != nil || !r.started() || !forgot:
	case r.State == Exited:
		exit = &Exit{Code: r.ExitCode, Reason: r.Reason, FinishedAt: r.FinishedAt}
	// A start that got no answer before a reboot may have run. That fails no pod whose real work was still to come.
	case s.rebootedSince(r) && (s.Spec == nil || s.isMain(r)):
		exit = unknownExit(s.now.UnixNano())
	}
	exit = s.unlessMisleading(exit, r)
	return when(exit.overrides(said), exit)
}

// The kubelet stops a job for its liveness probe, and the job exits with code 0. If that stop's call fails, the
// kubelet forgets why it made it, and would take the code for success. So the result then stays unknown.
func (p *pod) unlessMisleading(exit *Exit, r *Record) *Exit {
	spec, deleted := p.decidingSpec(), p.gone() || p.node.API != nil && p.node.API.Deletion != Deletion{}
	decides := spec == nil || spec.Policy != Never && p.isInit(r) || spec.Policy == OnFailure && p.isMain(r)
	if exit != nil && exit.Code == 0 && (r.cause == stopAsked || r.cause == stopped) && decides && !deleted && r.State != Exited {
		return unknownExit(exit.FinishedAt)
	}
	return exit
}

// endByExit is for a record that the runtime has lost.
func (s *step) endByExit(r *Record) {
	r.Exit = s.unlessMisleading(r.Exit, r)
	r.Status = r.Exit.correct(r.Status, r)
	s.exited(r)
}

// withdrawExit has r shown as the runtime shows what it does not know.
func (s *step) withdrawExit(r *Record) {
	r.Exit, r.Withdrawn, r.ReadBy = unknownExit(r.FinishedAt), true, Other
	r.Status = r.Exit.correct(r.Status, r)
	s.sync(BeforeForwarding)
	s.note(EventStranded, "withdrew the exit code of "+r.String()+", as the kubelet neither ends the pod nor starts it again")
}

// Listed returns the state in which the runtime lists the record.
func (r *Record) Listed() State { return cmp.Or(r.CorrectedFrom, r.State) }

// forgotten reports whether only the ledger knows how r ended.
func (r *Record) forgotten() bool { return r.Lost() || r.CorrectedFrom != "" }

// unreported reports whether r has ended, and the runtime has yet to say so.
func (r *Record) unreported() bool { return r.Exit != nil && r.CorrectedFrom == "" && !r.Lost() }

// watchExits asks for one watch of each container that may run, and for another once it is known to.
func (s *step) watchExits() {
	for r := range s.all {
		if r.MayRun() && r.Exit == nil && r.watchedAs != r.State && !s.awaitsStart(r) && !s.rebootedSince(r) {
			r.watchedAs = r.State
			s.effects.Watch = append(s.effects.Watch, *r)
		}
	}
}

// stillListed takes in that the runtime has just called r running.
func (s *step) stillListed(r *Record) {
	if r.unreported() && !r.overdue && s.now.Sub(r.exitLearnt) >= exitWait {
		r.overdue = true
		s.note("still listed", r.exitHold().String())
	}
}

// exitHold says why the runtime lists an ended container as running, or is noHold.
func (r *Record) exitHold() Hold {
	if !r.overdue || !r.unreported() {
		return noHold
	}
	code, cause := RootfsBusy, "a process on the node holds its root file system"
	if r.Exit.ShimHung {
		code, cause = ShimHung, "its shim or conmon hangs"
	}
	return because(code, fmt.Sprintf("it exited with code %d and the runtime lists it as running, most likely because %s", r.Exit.Code, cause)).on("container " + r.Name)
}
