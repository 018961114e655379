package observe

import (
	"context"
	"errors"
	"time"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

// Reread asks how some of a pod's records stand.
func (o *Observer) Reread(ctx context.Context, wait time.Duration, uid string, records ...state.Record) error {
	var questions []question
	for _, r := range records {
		questions = append(questions, o.statusOf(uid, r))
	}
	return o.ask(ctx, wait, questions)
}

func (o *Observer) statusOf(uid string, r state.Record) question {
	return question{topic{id: r.ID}, func(ctx context.Context) error {
		status, _, err := o.Runtime.Status(ctx, r.Kind, r.ID)
		if cri.IsNotFound(err) {
			o.NotFound(ctx, r.Kind, r.ID)
			return nil
		}
		if err == nil {
			o.Step(uid, state.StatusRead{Asked: r, Status: status})
		}
		return err
	}}
}

// NotFound takes in the runtime's word that it has no such record.
func (o *Observer) NotFound(ctx context.Context, kind state.Kind, id string) {
	switch p, r := o.Ledger.Record(kind, id); {
	case p != nil && r.MayRun() && r.Exit == nil:
		o.Step(p.UID(), state.NotFound{ID: id, Processes: o.Search(ctx, p, id)})
	case p != nil && !r.Lost():
		o.Step(p.UID(), state.NotFound{ID: id})
	}
}

// adoption is the question about a list's entry that the ledger does not know.
func (o *Observer) adoption(kind state.Kind, item cri.Item) question {
	id, parent := item.ID, item.Parent
	return question{topic{id: id}, func(ctx context.Context) error {
		uid := parent
		if kind == state.Container {
			p, _ := o.Ledger.Record(state.Sandbox, parent)
			if p == nil {
				err := o.adoption(state.Sandbox, cri.Item{ID: parent}).ask(ctx)
				if p, _ = o.Ledger.Record(state.Sandbox, parent); p == nil {
					return err
				}
			}
			uid = p.UID()
		}
		status, pod, err := o.Runtime.Status(ctx, kind, id)
		switch {
		case cri.IsNotFound(err):
			return nil
		case err != nil:
			return err
		case kind == state.Container:
			status.SandboxID = parent
		case o.Track(pod.UID):
			uid = pod.UID
		}
		o.Step(uid, state.Adopted{
			Status: status, Pod: pod, Started: o.passed(id, state.StartContainer),
			Stopped: o.passed(id, state.Stop) || o.passed(parent, state.Stop),
		})
		return nil
	}}
}

// unownedCall is one that was forwarded though the runtime had not said whose its id was.
type unownedCall struct {
	verb state.Verb
	id   string
}

func (o *Observer) passed(id string, verb state.Verb) bool {
	_, passed := o.unowned.Load(unownedCall{verb, id})
	return passed
}

// Find resolves the id in a request, and adopts a record that was made behind the
// proxy's back. If the runtime does not answer, the call is remembered for the
// day that it does: a start that came through must not pass for a bypass.
func (o *Observer) Find(ctx context.Context, verb state.Verb, kind state.Kind, id string) (*state.Pod, state.Record) {
	p, r := o.Ledger.Resolve(kind, id)
	if p != nil || id == "" {
		return p, r
	}
	ctx, cancel := within(ctx, 2*Patiently)
	defer cancel()
	err := o.Relist(ctx, Patiently, kind, cri.Filter{ID: id})
	if p, r = o.Ledger.Resolve(kind, id); p == nil && err != nil {
		call := unownedCall{verb, id}
		o.unowned.Store(call, nil)
		time.AfterFunc(time.Hour, func() { o.unowned.Delete(call) })
	}
	return p, r
}

// Overhear takes in a status that is passing by, if it differs from asked, the
// record as the ledger had it before the runtime answered.
func (o *Observer) Overhear(uid string, asked state.Record, heard cri.PartialStatus) {
	if asked.ID != heard.ID || asked.State == heard.State && asked.ExitCode == heard.ExitCode && !asked.Stale() {
		return
	}
	if status, _, err := heard.Decode(asked.Kind); err == nil {
		o.Step(uid, state.StatusRead{Asked: asked, Status: status})
	}
}

// Confirm brings all of a pod's records up to date, or fails.
func (o *Observer) Confirm(ctx context.Context, uid string) error {
	err := o.Relist(ctx, Patiently, state.Sandbox, cri.Filter{Labels: map[string]string{cri.UIDLabel: uid}})
	p := o.Ledger.Pod(uid)
	if err != nil || p == nil {
		return err
	}
	for r := range p.Records() {
		if r.Kind != state.Sandbox {
			continue
		}
		if !p.Summary().Owned { // it need not carry the kubelet's label
			err = errors.Join(err, o.Reread(ctx, Patiently, uid, r))
		}
		err = errors.Join(err, o.Relist(ctx, Patiently, state.Container, cri.Filter{SandboxID: r.ID}))
	}
	return err
}
