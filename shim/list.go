package shim

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// kubeletLimit is the largest message that the kubelet takes. A list that
	// tombstones pushed past it would stop every pod on the node.
	kubeletLimit = 16 << 20
	// batchSize is about the most that tombstones fill of one message in a stream.
	batchSize = 1 << 20
)

// listing is one whole answer to a list call, however it came.
type listing struct {
	kind   state.Kind
	filter cri.Filter
	items  []cri.Item
}

// merge brings the ledger up to date with a list, and returns what the caller must
// see besides. It asks about each entry that is new or has changed, since a list has
// no exit codes, and about each record that the list lacks. The error is of those questions.
func (s *Server) merge(ctx context.Context, wait time.Duration, l listing, to state.Caller) (iter.Seq[state.Tombstone], error) {
	listed, unlisted := map[string]bool{}, map[string]bool{}
	var questions []question
	for _, item := range l.items {
		listed[item.ID] = true
		switch p, r := s.ledger.Record(l.kind, item.ID); {
		case p == nil && item.Parent != "":
			questions = append(questions, s.adoption(l.kind, item))
		case p != nil && (r.State != item.State || r.Stale()):
			questions = append(questions, s.statusOf(p.UID(), r))
		}
	}
	for _, p := range s.podsIn(l.filter) {
		for r := range p.Records() {
			if r.Kind == l.kind && !r.Lost() && !listed[r.ID] && l.filter.Admits(r.Status) {
				q := s.statusOf(p.UID(), r)
				q.unlisted, unlisted[r.ID] = true, true
				questions = append(questions, q)
			}
		}
	}
	err := s.ask(ctx, wait, questions)
	return s.tombstones(s.podsIn(l.filter), l, to, listed, unlisted), err
}

// tombstones returns what these pods add to a list, which has the ids in listed and lacks those in unlisted.
func (s *Server) tombstones(pods []*state.Pod, l listing, to state.Caller, listed, unlisted map[string]bool) iter.Seq[state.Tombstone] {
	return func(yield func(state.Tombstone) bool) {
		if s.cfg.Observe || len(pods) == 0 {
			return
		}
		observe, done := s.look()
		defer done()
		for _, p := range pods {
			// A pod that has just gone must not be shown to a kubelet that is about to run it anew.
			if p.AddsToLists() {
				p = s.refresh(p, observe)
			}
			for t := range p.View(to, unlisted) {
				if t.Kind == l.kind && !listed[t.ID] && l.filter.Admits(t.Status) && !yield(t) {
					return
				}
			}
			if id := p.Nudge(to); id != "" && l.kind == state.Container && l.filter.None() && !yield(cri.Nudge(id, p.Summary().Identity)) {
				return
			}
		}
	}
}

// podsIn returns the pods whose records the filter may let through.
func (s *Server) podsIn(filter cri.Filter) []*state.Pod {
	p, _ := s.ledger.Record(state.Sandbox, filter.SandboxID)
	if p == nil {
		p = s.ledger.Pod(filter.Labels[cri.UIDLabel])
	}
	if p == nil {
		return s.ledger.Pods()
	}
	return []*state.Pod{p}
}

// mergeReplies is merge for a client's list, which spares the proxy its own. If the
// request or a reply is malformed it learns nothing and adds nothing.
func (s *Server) mergeReplies(c *call, replies ...cri.Raw) iter.Seq[state.Tombstone] {
	filter, badRequest := cri.ParseFilter(c.kind, c.req)
	if badRequest == nil && filter.None() {
		// A list that agrees has no lost record in it, and lacks no other.
		if pods, agrees := s.ledger.Agrees(c.kind, cri.ScanStates(c.kind, replies...)); agrees {
			s.sawWholeList(c)
			return s.tombstones(pods, listing{kind: c.kind}, c.caller, nil, nil)
		}
	}
	items, badReply := cri.ScanList(c.kind, replies...)
	if badRequest != nil || badReply != nil {
		return func(func(state.Tombstone) bool) {}
	}
	if filter.None() {
		s.sawWholeList(c)
	}
	tombstones, _ := s.merge(c.context(), briefly, listing{c.kind, filter, items}, c.caller) // the next list asks again
	return tombstones
}

func (s *Server) sawWholeList(c *call) {
	now := time.Now()
	s.listedAt[c.kind].Store(&now)
	s.runtimeAnswered(nil)
	if c.caller != state.Other {
		s.kubeletSeen.Store(&now)
	}
}

// misdated is [state.Pod.Misdated] for every pod.
func (s *Server) misdated() map[string]int64 {
	if s.cfg.Observe {
		return nil
	}
	return s.ledger.Misdated()
}

// list serves ListPodSandbox and ListContainers.
func (s *Server) list(c *call) (cri.Raw, error) {
	reply, err := s.relay(c)
	if err != nil {
		return nil, err
	}
	tombstones := s.mergeReplies(c, reply)
	reply = cri.RedateList(c.kind, reply, s.misdated())
	own := len(reply)
	for t := range tombstones {
		longer := cri.AppendItem(reply, t)
		if len(longer) > kubeletLimit && own <= kubeletLimit {
			break
		}
		reply = longer
	}
	return reply, nil
}

// streamList serves StreamPodSandboxes and StreamContainers. A stream that
// breaks off proves nothing about what it lacks, and gets no tombstones.
func (s *Server) streamList(c *call) error {
	var batches, added []cri.Raw
	err := c.Stream(c.context(), c.req, func(batch cri.Raw) error {
		batches = append(batches, batch)
		return c.Reply(cri.RedateList(c.kind, batch, s.misdated()))
	})
	if err != nil {
		return err
	}
	for t := range s.mergeReplies(c, batches...) {
		if len(added) == 0 || len(added[len(added)-1]) >= batchSize {
			added = append(added, nil)
		}
		added[len(added)-1] = cri.AppendItem(added[len(added)-1], t)
	}
	for i := 0; i < len(added) && err == nil; i++ {
		err = c.Reply(added[i])
	}
	return err
}

var errStatusUnread = errors.New("the list was answered, but not a question that it raised")

// relist is a list that the proxy makes for the ledger's sake.
func (s *Server) relist(ctx context.Context, wait time.Duration, kind state.Kind, filter cri.Filter) error {
	items, err := s.runtime.List(ctx, kind, filter)
	if err != nil {
		return err
	}
	if _, err := s.merge(ctx, wait, listing{kind, filter, items}, state.Other); err != nil {
		return fmt.Errorf("%w: %w", errStatusUnread, err)
	}
	return nil
}
