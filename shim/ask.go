package shim

import (
	"context"
	"errors"
	"time"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/containerd"
	"github.com/cri-ledger/cri-ledger/state"
)

// reread asks how some of a pod's records stand.
func (s *Server) reread(ctx context.Context, wait time.Duration, uid string, records ...state.Record) error {
	var questions []question
	for _, r := range records {
		questions = append(questions, s.statusOf(uid, r))
	}
	return s.ask(ctx, wait, questions)
}

func (s *Server) statusOf(uid string, r state.Record) question {
	return question{topic{id: r.ID}, func(ctx context.Context) error {
		status, _, err := s.runtime.Status(ctx, r.Kind, r.ID)
		if cri.IsNotFound(err) {
			s.notFound(ctx, r.Kind, r.ID)
			return nil
		}
		if err == nil {
			s.step(uid, state.StatusRead{Asked: r, Status: status})
		}
		return err
	}}
}

// notFound takes in the runtime's word that it has no such record.
func (s *Server) notFound(ctx context.Context, kind state.Kind, id string) {
	switch p, r := s.ledger.Record(kind, id); {
	case p != nil && r.MayRun():
		s.step(p.UID(), state.NotFound{ID: id, Processes: s.search(ctx, p, id)})
	case p != nil && !r.Lost():
		s.step(p.UID(), state.NotFound{ID: id})
	}
}

// searchProcesses looks for what runs of a container that the runtime's CRI has lost.
func (s *Server) searchProcesses(ctx context.Context, p *state.Pod, id string) (found state.Processes) {
	ctx, cancel := within(ctx, patiently)
	defer cancel()
	if traits, err := s.knownTraits(ctx); err == nil && traits.HasTasks {
		found.Task = containerd.TaskRuns(ctx, s.runtime, id)
	}
	tree, err := s.cgroups()
	if err != nil || !s.runsOnHost(ctx, p) {
		return found
	}
	path, _ := cgroups.Path(p.Cgroup())
	if p.Cgroup() == "" { // it was adopted
		if all, _ := tree.Pods(); len(all[p.UID()]) == 1 {
			path = all[p.UID()][0]
		}
	}
	if tree.Exists(path) {
		found.Cgroups, err = tree.Occupied(path)
		found.InPod = err == nil
	} else if found.Task == state.No {
		found.Cgroups, err = tree.Occupied("/")
		found.OnNode = err == nil
	}
	return found
}

// runsOnHost reports whether the pod's containers are known to have processes and cgroups of their own on the node.
func (s *Server) runsOnHost(ctx context.Context, p *state.Pod) bool {
	for r := range p.Records() {
		if r.Kind == state.Sandbox && r.Wire != nil {
			return s.runtime.WorksLikeRunc(ctx, cri.HandlerOf(r.Status))
		}
	}
	return !p.Summary().Active // a reclaimed pod keeps no status, and all of it was proven to have ended
}

// adoption is the question about a list's entry that the ledger does not know.
func (s *Server) adoption(kind state.Kind, item cri.Item) question {
	id, parent := item.ID, item.Parent
	return question{topic{id: id}, func(ctx context.Context) error {
		uid := parent
		if kind == state.Container {
			p, _ := s.ledger.Record(state.Sandbox, parent)
			if p == nil {
				err := s.adoption(state.Sandbox, cri.Item{ID: parent}).ask(ctx)
				if p, _ = s.ledger.Record(state.Sandbox, parent); p == nil {
					return err
				}
			}
			uid = p.UID()
		}
		status, pod, err := s.runtime.Status(ctx, kind, id)
		switch {
		case cri.IsNotFound(err):
			return nil
		case err != nil:
			return err
		case kind == state.Container:
			status.SandboxID = parent
		case s.track(pod.UID):
			uid = pod.UID
		}
		s.step(uid, state.Adopted{
			Status: status, Pod: pod, Started: s.passed(id, state.StartContainer),
			Stopped: s.passed(id, state.Stop) || s.passed(parent, state.Stop),
		})
		return nil
	}}
}

// unplacedCall is one that was forwarded though the runtime had not said whose its id was.
type unplacedCall struct {
	verb state.Verb
	id   string
}

func (s *Server) passed(id string, verb state.Verb) bool {
	_, passed := s.unplaced.Load(unplacedCall{verb, id})
	return passed
}

// find resolves the id in a request, and adopts a record that was made behind the
// proxy's back. If the runtime does not answer, the call is remembered for the
// day that it does: a start that came through must not pass for a bypass.
func (s *Server) find(ctx context.Context, verb state.Verb, kind state.Kind, id string) (*state.Pod, state.Record) {
	p, r := s.ledger.Resolve(kind, id)
	if p != nil || id == "" {
		return p, r
	}
	ctx, cancel := within(ctx, 2*patiently)
	defer cancel()
	err := s.relist(ctx, patiently, kind, cri.Filter{ID: id})
	if p, r = s.ledger.Resolve(kind, id); p == nil && err != nil {
		call := unplacedCall{verb, id}
		s.unplaced.Store(call, nil)
		time.AfterFunc(time.Hour, func() { s.unplaced.Delete(call) })
	}
	return p, r
}

// overhear takes in a status that is passing by, if it differs from asked, the
// record as the ledger had it before the runtime answered.
func (s *Server) overhear(uid string, asked state.Record, heard cri.PartialStatus) {
	if asked.ID != heard.ID || asked.State == heard.State && asked.ExitCode == heard.ExitCode && !asked.Stale() {
		return
	}
	if status, _, err := heard.Decode(asked.Kind); err == nil {
		s.step(uid, state.StatusRead{Asked: asked, Status: status})
	}
}

// confirm brings all of a pod's records up to date, or fails.
func (s *Server) confirm(ctx context.Context, uid string) error {
	err := s.relist(ctx, patiently, state.Sandbox, cri.Filter{Labels: map[string]string{cri.UIDLabel: uid}})
	p := s.ledger.Pod(uid)
	if err != nil || p == nil {
		return err
	}
	for r := range p.Records() {
		if r.Kind != state.Sandbox {
			continue
		}
		if !p.Summary().Owned { // it need not carry the kubelet's label
			err = errors.Join(err, s.reread(ctx, patiently, uid, r))
		}
		err = errors.Join(err, s.relist(ctx, patiently, state.Container, cri.Filter{SandboxID: r.ID}))
	}
	return err
}
