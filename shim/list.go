package shim

import (
	"iter"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// kubeletLimit is the largest message that the kubelet takes. A list that
	// tombstones pushed past it would stop every pod on the node.
	kubeletLimit = 16 << 20
	// batchSize is about the most that tombstones fill of one message in a stream.
	batchSize = 1 << 20
)

// tombstones returns what these pods add to a list.
func (s *Server) tombstones(pods []*state.Pod, l observe.Listing, to state.Caller) iter.Seq[state.Tombstone] {
	return func(yield func(state.Tombstone) bool) {
		var look observe.Looker
		for _, p := range pods {
			// A pod that has just gone must not be shown to a kubelet that is about to run it anew.
			if s.ledger.AddsToLists(p) {
				if look == nil {
					var done func()
					look, done = s.observer.Look()
					defer done()
				}
				p = s.observer.Refresh(p, look)
			}
			view := p.View(s.ledger.Policy, to, l.Unlisted)
			for t := range view.Tombstones {
				if t.Kind == l.Kind && !l.Listed[t.ID] && l.Filter.Admits(t.Status) && !yield(t) {
					return
				}
			}
			if view.Nudge != "" && l.Kind == state.Container && l.Filter.None() && !yield(cri.Nudge(view.Nudge, p.Summary().Identity)) {
				return
			}
		}
	}
}

func (s *Server) corrections() cri.Corrections { return s.ledger.Corrections() }

// merge brings the ledger up to date with a list, and returns what the caller must see besides.
func (s *Server) merge(c *call, kind state.Kind, filter cri.Filter, items []cri.Item) iter.Seq[state.Tombstone] {
	l, _ := s.observer.TakeList(c.context(), observe.Briefly, kind, filter, items) // the next list asks again
	return s.tombstones(s.observer.PodsIn(filter), l, c.caller)
}

// mergeReplies is merge for the replies to a list call. If the request or a reply is malformed it learns nothing and adds nothing.
func (s *Server) mergeReplies(c *call, replies ...cri.Raw) iter.Seq[state.Tombstone] {
	filter, badRequest := cri.ParseFilter(c.kind, c.req)
	if badRequest == nil && filter.None() {
		// If the list matches the ledger, there is nothing to learn from it.
		if pods, agrees := s.ledger.Agrees(c.kind, cri.ScanStates(c.kind, replies...)); agrees {
			s.observer.Listed(c.kind, c.caller)
			return s.tombstones(pods, observe.Listing{Kind: c.kind}, c.caller)
		}
	}
	items, badReply := cri.ScanList(c.kind, replies...)
	if badRequest != nil || badReply != nil {
		return func(func(state.Tombstone) bool) {}
	}
	if filter.None() {
		s.observer.Listed(c.kind, c.caller)
	}
	return s.merge(c, c.kind, filter, items)
}

// list serves ListPodSandbox and ListContainers.
func (s *Server) list(c *call) (cri.Raw, error) {
	reply, err := s.relay(c)
	if err != nil {
		return nil, err
	}
	tombstones := s.mergeReplies(c, reply)
	reply = s.corrections().List(c.kind, reply)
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
		return c.Reply(s.corrections().List(c.kind, batch))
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
