package state

import (
	"fmt"
	"slices"
)

// Adopt adds a record that the runtime listed. For a sandbox, id is what it
// says of its pod; for a container it is nil.
func (p *Pod) Adopt(r Record, id *Identity) {
	if p.Record(r.ID) != nil {
		return
	}
	if id != nil && r.State == Live {
		p.comeBack("the runtime has a new sandbox")
	}
	// Lists come in any order. A higher attempt is later whatever the clock said.
	at := 0
	for i, o := range p.Records {
		if o.Kind == r.Kind && o.Name == r.Name && o.Attempt < r.Attempt {
			at = i + 1
		}
	}
	for at < len(p.Records) && p.Records[at].CreatedAt <= r.CreatedAt {
		at++
	}
	p.insert(at, r)
	if id != nil && p.newestSandbox().ID == r.ID {
		p.identify(*id)
	}
}

// Made adds a record that a call through the proxy has just made, which is
// later than all others even if the clock has jumped.
func (p *Pod) Made(r Record) {
	if listed := p.Record(r.ID); listed != nil {
		r = *listed
		p.drop(func(o *Record) bool { return o.ID == r.ID })
		p.Records = append(p.Records, r)
		return
	}
	p.insert(len(p.Records), r)
}

func (p *Pod) insert(at int, r Record) {
	reading := r.Reading
	r.State = Created
	if sandbox := p.Record(r.SandboxID); sandbox != nil {
		r.Past = sandbox.Past
	}
	p.Records = slices.Insert(p.Records, at, r)
	p.Forgotten = p.Forgotten && r.Past
	p.Progress = Progress{}
	p.Read(&r, reading)
}

// Read takes in a status. asked is the record as the ledger had it before the
// runtime was asked: a reading that something has overtaken since may move the
// record forward, but undoes nothing.
func (p *Pod) Read(asked *Record, now Reading) {
	r := p.Record(asked.ID)
	if r == nil {
		return
	}
	current := r.rev == asked.rev && r.calls == 0
	if !current && (r.State == Exited || now.State == Created) {
		return
	}
	if current {
		if r.Lost && r.evidence {
			p.note("found", "the runtime has "+r.String()+" again")
			p.Progress = Progress{}
		}
		if r.Lost && r.Kind == Sandbox && !p.Owned() {
			p.comeBack("the runtime has its sandbox again")
		}
		r.Lost, r.LostAt, r.Hidden, r.HiddenFrom, r.Doubtful = false, 0, false, Other, false
	}
	was := r.Reading
	r.Reading, r.Starting = now, false
	r.rev++
	if r.Kind == Sandbox {
		return
	}
	if now.State == Exited && (was.State != Exited || was.ExitCode != now.ExitCode) {
		p.ended = true
		p.note("exited", fmt.Sprintf("%s with code %d", r, now.ExitCode))
	}
	if r.started() && !r.Intent {
		r.Intent = true
		p.bypassed(r.String())
	}
}

// bypassed handles a container that started without the proxy. The kubelet
// may then have cleared records on purpose, unseen, so what is lost must not
// speak. Records that this process has not read yet may be lost already.
func (p *Pod) bypassed(by string) {
	for r := range p.All {
		r.Doubtful = r.Doubtful || r.rev == 0
	}
	if n := p.drop(isLost); n > 0 {
		p.note(EventBypassed, fmt.Sprintf("%s started without the proxy: dropped %d lost records", by, n))
	}
}

// Lose takes in that the runtime answered NotFound for a record.
func (p *Pod) Lose(id string) {
	r := p.Record(id)
	if r == nil || r.Lost {
		return
	}
	r.Lost, r.LostAt = true, p.now.UnixNano()
	r.rev++
	p.ended = p.ended || r.Cut()
	switch {
	case r.Doubtful:
		p.note(EventBypassed, "dropped "+r.String()+", lost while the proxy was bypassed")
		p.drop(func(o *Record) bool { return o.ID == id })
	case r.evidence && !r.Hidden && !p.over():
		detail := r.String()
		if code, _, ended := r.Outcome(); ended {
			detail += fmt.Sprintf(" with exit code %d", code)
		}
		p.note(EventLost, detail+" is no longer in the runtime")
	}
}

// Stop takes in that a container or a sandbox is about to be stopped. If it
// reports true, the ledger must be on disk before the call is forwarded, or a
// crash could pass the exit off as the container's own. Done must follow.
func (p *Pod) Stop(id string, by Caller) (writeAhead bool) {
	for r := range p.All {
		if r.ID == id {
			r.calls++
		}
		// The kubelet stops only a container that it saw running. If that has
		// exited already, the preStop hook, which comes first, may have ended it.
		hooked := r.ID == id && r.started() && by != Other
		if (hooked || r.Under(id) && r.Runs()) && !r.Stopped {
			r.Stopped, writeAhead = true, true
		}
	}
	return writeAhead
}

// Done takes in that a start or a stop has returned, whatever its result.
func (p *Pod) Done(id string) {
	if r := p.Record(id); r != nil {
		r.calls = max(0, r.calls-1)
		r.rev++
	}
}

// Remove takes in that a container, or a sandbox with its containers, is about
// to be removed. If it reports true, the ledger must be on disk before the
// call is forwarded. Removed must follow.
func (p *Pod) Remove(id string, by Caller) (writeAhead bool) {
	for r := range p.All {
		if !r.Under(id) {
			continue
		}
		r.calls++
		r.Stopped = r.Stopped || r.Runs()
		r.Hidden = true
		writeAhead = writeAhead || r.evidence && !p.over()
		if by == Other {
			continue
		}
		r.HiddenFrom = by
		// A kubelet that collects a finished container has seen it. If it asks
		// for that container again, it has forgotten, and is not insisting.
		if r == p.finished(r.Name) {
			p.Valves = nil
		}
	}
	return writeAhead
}

// Removed takes in the result of a removal. After a failure, the next reading
// of each record that is still there takes back its hiding.
func (p *Pod) Removed(id string, ok bool) {
	var ids []string
	for r := range p.All {
		if r.Under(id) {
			ids = append(ids, r.ID)
		}
	}
	for _, each := range ids {
		p.Done(each)
		if ok {
			p.Lose(each)
		}
	}
	if r := p.Record(id); ok && r != nil && r.evidence {
		p.note("removed", r.String())
	}
}
