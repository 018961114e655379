package state

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// sim puts one pod's rules between a runtime and its callers, in the order in
// which the proxy calls them. The scripts and the model both drive it.
type sim struct {
	pod     *Pod
	now     time.Time
	runtime []Record
	sight   Sight
	request SandboxRequest
	observe bool
	made    map[Kind]int
	news    []Event
}

func newSim(id Identity) *sim {
	id.UID, id.Namespace, id.Name = "uid", "ns", "pod"
	now := time.Unix(1_000_000, 0)
	return &sim{pod: &Pod{UID: id.UID, Born: now}, now: now, request: SandboxRequest{Identity: id}, made: map[Kind]int{}}
}

func (s *sim) update(change func(*Pod)) {
	s.now = s.now.Add(time.Millisecond)
	s.pod = s.pod.next(s.now, func(p *Pod) {
		p.Survey(s.sight)
		change(p)
		p.Survey(s.sight)
	})
	s.news = append(s.news, s.pod.news...)
}

func (s *sim) survey() { s.update(func(*Pod) {}) }

func (s *sim) restartProxy() {
	value, err := encodePod(s.pod)
	if err == nil {
		s.pod, err = decodePod(s.pod.UID, value)
	}
	if err != nil {
		panic(err)
	}
	s.survey()
}

func (s *sim) has(id string) *Record {
	if i := slices.IndexFunc(s.runtime, func(r Record) bool { return r.ID == id }); i >= 0 {
		return &s.runtime[i]
	}
	return nil
}

// create makes a record in the runtime alone.
func (s *sim) create(r Record) Record {
	s.made[r.Kind]++
	s.now = s.now.Add(time.Millisecond)
	r.ID, r.CreatedAt, r.Status = fmt.Sprintf("%.1s%d", r.Kind, s.made[r.Kind]), s.now.UnixNano(), []byte("status")
	s.runtime = append(s.runtime, r)
	return r
}

// lose takes records from the runtime alone.
func (s *sim) lose(match func(Record) bool) { s.runtime = slices.DeleteFunc(s.runtime, match) }

// exit ends what runs under id, in the runtime alone.
func (s *sim) exit(id string, code int32) {
	for i := range s.runtime {
		if r := &s.runtime[i]; r.Under(id) && r.State == Live {
			r.State, r.ExitCode = Exited, code
		}
	}
}

func (s *sim) reread(id string) {
	asked, now := s.pod.Record(id), s.has(id)
	switch {
	case asked == nil:
	case now == nil:
		s.update(func(p *Pod) { p.Lose(id) })
	case now.State != asked.State || asked.Unsettled():
		s.update(func(p *Pod) { p.Read(asked, now.Reading) })
	}
}

func (s *sim) relist() {
	for _, r := range s.pod.Records {
		s.reread(r.ID)
	}
	for _, r := range s.runtime {
		if s.pod.Record(r.ID) != nil {
			continue
		}
		id := &s.request.Identity
		if r.Kind == Container {
			id = nil
		}
		s.update(func(p *Pod) { p.Adopt(r, id) })
	}
	s.survey()
}

// list returns what the caller sees, oldest first.
func (s *sim) list(by Caller) []Record {
	s.relist()
	seen := slices.Clone(s.runtime)
	for r := range s.pod.All {
		if !s.observe && s.pod.Shows(r, by) {
			t, shown := s.pod.Tombstone(r), *r
			shown.ExitCode, _, _ = r.Outcome()
			shown.State, shown.CreatedAt, shown.LogPath = Exited, t.CreatedAt, t.LogPath
			seen = append(seen, shown)
		}
	}
	s.update(func(p *Pod) { p.Listed(by) })
	slices.SortFunc(seen, func(a, b Record) int { return cmp.Compare(a.CreatedAt, b.CreatedAt) })
	return seen
}

func (s *sim) run(by Caller, attempt uint32) (id string, refusal *Refusal) {
	req := s.request
	req.Attempt = attempt
	s.relist()
	if s.update(func(p *Pod) { refusal = p.RunSandbox(Call{by, s.observe}, req) }); refusal != nil {
		return "", refusal
	}
	r := s.create(Record{Kind: Sandbox, Attempt: attempt, Reading: Reading{State: Live}})
	s.update(func(p *Pod) { p.SandboxRan(); p.Made(r) })
	return r.ID, nil
}

func (s *sim) createContainer(by Caller, sandbox, name string) (id string, refusal *Refusal) {
	if s.update(func(p *Pod) { refusal = p.CreateContainer(Call{by, s.observe}, sandbox, name) }); refusal != nil {
		return "", refusal
	}
	r := s.create(Record{Kind: Container, SandboxID: sandbox, Name: name, Reading: Reading{State: Created, LogPath: "/" + name + ".log"}})
	s.update(func(p *Pod) { p.Made(r) })
	return r.ID, nil
}

// start creates and starts a container.
func (s *sim) start(by Caller, sandbox, name string) (id string, refusal *Refusal) {
	if id, refusal = s.createContainer(by, sandbox, name); refusal != nil {
		return "", refusal
	}
	if s.update(func(p *Pod) { refusal = p.StartContainer(Call{by, s.observe}, id) }); refusal != nil {
		return "", refusal
	}
	s.has(id).State = Live
	s.update(func(p *Pod) { p.Done(id) })
	return id, nil
}

func (s *sim) stop(by Caller, id string, code int32) {
	s.update(func(p *Pod) { p.Stop(id, by) })
	s.exit(id, code)
	s.update(func(p *Pod) { p.Done(id) })
}

func (s *sim) remove(by Caller, id string) {
	for _, r := range s.pod.Records {
		if r.Under(id) {
			s.reread(r.ID)
		}
	}
	s.update(func(p *Pod) { p.Remove(id, by) })
	s.lose(func(r Record) bool { return r.Under(id) })
	s.update(func(p *Pod) { p.Removed(id, true) })
}
