package shim

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// kubeletLimit is the largest message that the kubelet takes. A list that
	// tombstones pushed past it would stop every pod on the node.
	kubeletLimit = 16 << 20
	// batchSize is about the most that tombstones fill of one message in a stream.
	batchSize = 1 << 20
)

// listing compares one list from the runtime with the ledger.
type listing struct {
	*Server

	kind   state.Kind
	filter cri.Filter
	// before is the ledger as it was when the call began. Only its records can be missing.
	before []*state.Pod
	listed map[string]struct{}
	// agreed is a reply that had no news. Its ids go into listed only if a tombstone needs them.
	agreed cri.Raw
	// missing holds records that the list lacks, whatever their status said.
	missing map[string]struct{}
	err     error // of any question that the list raised
}

// beginListing must come before the runtime is called.
func (s *Server) beginListing(kind state.Kind, filter cri.Filter, before []*state.Pod) *listing {
	return &listing{Server: s, kind: kind, filter: filter, before: before, listed: map[string]struct{}{}}
}

// takeWhole is take and end, for a list in one reply. It fails if that is malformed.
func (l *listing) takeWhole(ctx context.Context, reply cri.Raw) (err error) {
	items := func(yield func(string, state.State) bool) {
		more := true
		err = cri.ScanList(l.kind, reply, func(item cri.Item) { more = more && yield(item.ID, item.State) })
	}
	if l.filter.None() && l.ledger.Agrees(l.kind, items) && err == nil {
		l.agreed = reply
		return nil
	}
	if err = l.take(ctx, reply); err == nil {
		l.end(ctx)
	}
	return err
}

// take asks about each entry in a reply that is new or has changed: a list has no exit codes.
func (l *listing) take(ctx context.Context, reply cri.Raw) error {
	var questions []func(context.Context) error
	err := cri.ScanList(l.kind, reply, func(item cri.Item) {
		l.listed[item.ID] = struct{}{}
		switch p, r := l.ledger.Record(l.kind, item.ID); {
		case r == nil && item.Parent != "":
			questions = append(questions, func(ctx context.Context) error { return l.adopt(ctx, l.kind, item.ID, item.Parent) })
		case r != nil && (r.State != item.State || r.Unsettled()):
			questions = append(questions, l.reread(p.UID, r))
		}
	})
	l.err = errors.Join(l.err, ask(ctx, questions))
	return err
}

// absent reports whether the list lacks r though it would let its tombstone through.
func (l *listing) absent(r *state.Record) bool {
	if r.Kind != l.kind {
		return false
	}
	if l.agreed != nil {
		_ = cri.ScanList(l.kind, l.agreed, func(item cri.Item) { l.listed[item.ID] = struct{}{} }) // it has passed once
		l.agreed = nil
	}
	_, listed := l.listed[r.ID]
	return !listed && l.filter.Admits(r)
}

// end asks about each record that the whole list lacked.
func (l *listing) end(ctx context.Context) {
	var questions []func(context.Context) error
	for _, p := range l.before {
		for r := range p.All {
			if !r.Lost && l.absent(r) {
				if l.missing == nil {
					l.missing = map[string]struct{}{}
				}
				l.missing[r.ID] = struct{}{}
				questions = append(questions, l.reread(p.UID, r))
			}
		}
	}
	l.err = errors.Join(l.err, ask(ctx, questions))
}

// shows reports whether the reply needs a tombstone for r. A record that has
// ended and is missing gets one even without proof that it is lost.
func (l *listing) shows(p *state.Pod, r *state.Record, to state.Caller) bool {
	if !r.Lost {
		if _, missing := l.missing[r.ID]; !missing || r.State != state.Exited {
			return false
		}
	}
	return p.WouldShow(r, to) && l.absent(r)
}

// tombstones yields what the caller must see besides the runtime's list.
func (l *listing) tombstones(pods []*state.Pod, to state.Caller) iter.Seq[state.Tombstone] {
	return func(yield func(state.Tombstone) bool) {
		if l.cfg.Observe {
			return
		}
		var dirs *kubelet.Dirs
		defer func() { dirs.Close() }()
		opened := false
		for _, p := range pods {
			if !p.Has(func(r *state.Record) bool { return l.shows(p, r, to) }) {
				continue
			}
			// A pod that has just gone must not be shown to a kubelet that is about to run it anew.
			if !opened {
				dirs, opened = l.openDirs(), true
			}
			if p = l.resurvey(p, dirs); p == nil {
				continue
			}
			for r := range p.All {
				if l.shows(p, r, to) && !yield(p.Tombstone(r)) {
					return
				}
			}
		}
	}
}

// served notes that a client got a whole list, which spares the proxy its own.
func (l *listing) served(pods []*state.Pod, to state.Caller) {
	if !l.filter.None() {
		return
	}
	now := time.Now()
	l.listedAt(l.kind).Store(&now)
	l.runtimeAnswered(nil)
	if to != state.Other {
		l.kubeletSeen.Store(&now)
	}
	for _, p := range pods {
		if l.kind == state.Container && p.AwaitsList(to) {
			l.update(p.UID, func(p *state.Pod) { p.Listed(to) })
		}
	}
}

// list serves ListPodSandbox and ListContainers.
func (s *Server) list(c *call) (cri.Raw, error) {
	filter, malformed := cri.ParseFilter(c.kind, c.req)
	l := s.beginListing(c.kind, filter, s.ledger.Pods())
	reply, err := c.forward()
	if err != nil || malformed != nil || l.takeWhole(c.context(), reply) != nil {
		return reply, err
	}
	concerned := s.ledger.Pods
	if l.agreed != nil {
		concerned = s.ledger.Notable
	}
	pods, own := concerned(), len(reply)
	for t := range l.tombstones(pods, c.caller) {
		longer := cri.AppendItem(reply, t)
		if len(longer) > kubeletLimit && own <= kubeletLimit {
			break
		}
		reply = longer
	}
	s.ledger.FlushExits()
	l.served(pods, c.caller)
	return reply, nil
}

// streamList serves StreamPodSandboxes and StreamContainers. A stream that
// breaks off proves nothing about what it lacks, and gets no tombstones.
func (s *Server) streamList(c *call) error {
	filter, malformed := cri.ParseFilter(c.kind, c.req)
	l := s.beginListing(c.kind, filter, s.ledger.Pods())
	send := func(batch cri.Raw) error {
		s.ledger.FlushExits()
		return c.Reply(batch)
	}
	err := c.Stream(c.context(), c.req, func(batch cri.Raw) error {
		malformed = errors.Join(malformed, l.take(c.context(), batch))
		return send(batch)
	})
	if err != nil || malformed != nil {
		return err
	}
	l.end(c.context())
	var batch cri.Raw
	pods := s.ledger.Pods()
	for t := range l.tombstones(pods, c.caller) {
		if batch = cri.AppendItem(batch, t); len(batch) < batchSize {
			continue
		}
		if err := send(batch); err != nil {
			return err
		}
		batch = nil
	}
	if len(batch) > 0 {
		if err := send(batch); err != nil {
			return err
		}
	}
	l.served(pods, c.caller)
	return nil
}

var errStatusUnread = errors.New("a status could not be read")

// relist is a list that the proxy makes for the ledger's sake.
func (s *Server) relist(ctx context.Context, kind state.Kind, filter cri.Filter) error {
	l := s.beginListing(kind, filter, s.ledger.Pods())
	reply, err := s.runtime.List(ctx, kind, filter)
	if err != nil {
		return err
	}
	if err := l.takeWhole(ctx, reply); err != nil || l.err == nil {
		return err
	}
	return fmt.Errorf("%w: %w", errStatusUnread, l.err)
}
