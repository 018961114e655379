package observe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

// Listing is what one whole answer to a list call has to say of the ledger's records.
type Listing struct {
	Kind   state.Kind
	Filter cri.Filter
	// Listed has the ids in it, and Unlisted those that it lacks though the ledger had them as present.
	Listed, Unlisted map[string]bool
}

// TakeList brings the ledger up to date with a list. It asks about each entry that is new or has changed,
// since a list has no exit codes, and about each record that the list lacks. The error is of those questions.
func (o *Observer) TakeList(ctx context.Context, wait time.Duration, kind state.Kind, filter cri.Filter, items []cri.Item) (Listing, error) {
	l := Listing{kind, filter, map[string]bool{}, map[string]bool{}}
	var questions []question
	for _, item := range items {
		l.Listed[item.ID] = true
		switch p, r := o.Ledger.Record(kind, item.ID); {
		case p == nil && item.Parent != "":
			questions = append(questions, o.adoption(kind, item))
		case p != nil && (r.Listed() != item.State || r.Stale()):
			questions = append(questions, o.statusOf(p.UID(), r))
		}
	}
	for _, p := range o.PodsIn(filter) {
		for r := range p.Records() {
			if r.Kind == kind && !r.Lost() && !l.Listed[r.ID] && filter.Admits(r.Status) {
				q := o.statusOf(p.UID(), r)
				q.unlisted, l.Unlisted[r.ID] = true, true
				questions = append(questions, q)
			}
		}
	}
	return l, o.ask(ctx, wait, questions)
}

// PodsIn returns the pods whose records the filter may let through.
func (o *Observer) PodsIn(filter cri.Filter) []*state.Pod {
	p, _ := o.Ledger.Record(state.Sandbox, filter.SandboxID)
	if p == nil {
		p = o.Ledger.Pod(filter.Labels[cri.UIDLabel])
	}
	if p == nil {
		return o.Ledger.Pods()
	}
	return []*state.Pod{p}
}

// Listed takes in that a client has got a whole list, which spares the proxy its own.
func (o *Observer) Listed(kind state.Kind, by state.Caller) {
	now := time.Now()
	o.listedAt[kind].Store(&now)
	o.runtimeAnswered(nil)
	if by != state.Other {
		o.KubeletSeen.Store(&now)
	}
}

var errStatusUnread = errors.New("the list was answered, but not a question that it raised")

// Relist is a list that the proxy makes for the ledger's sake.
func (o *Observer) Relist(ctx context.Context, wait time.Duration, kind state.Kind, filter cri.Filter) error {
	items, err := o.Runtime.List(ctx, kind, filter)
	if err != nil {
		return err
	}
	if _, err := o.TakeList(ctx, wait, kind, filter, items); err != nil {
		return fmt.Errorf("%w: %w", errStatusUnread, err)
	}
	return nil
}
