package shim

import (
	"encoding/json"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/observe"
	"github.com/cri-ledger/cri-ledger/state"
)

// infoKey is the proxy's entry in the verbose info maps, which crictl prints.
const infoKey = "criLedger"

// status serves PodSandboxStatus and ContainerStatus. The runtime is asked
// even for a tombstone, since it may have the record again.
func (s *Server) status(c *call) (cri.Raw, error) {
	id := cri.ScanID(c.req)
	before, r := s.ledger.Resolve(c.kind, id)
	reply, err := s.relay(c)
	if before == nil && cri.IsNotFound(err) && c.kind == state.Container {
		return s.nudgeStatus(c, id, err)
	}
	if before == nil {
		return reply, err
	}
	c.uid = before.UID()
	served := func(kind state.Kind, id string, shown state.State, tombstone bool) {
		if before.View(s.ledger.Policy, c.caller, nil).AwaitsRead {
			s.observer.Step(c.uid, state.StatusServed{Kind: kind, ID: id, To: c.caller})
		}
		if (kind == state.Sandbox || shown == state.Running) && !tombstone {
			return
		}
		if _, now := s.ledger.Record(state.Container, id); now.IsNews(c.caller) {
			if p, effects := s.observer.Step(c.uid, state.ResultRead{ID: now.ID, By: c.caller, FromTombstone: tombstone}); effects.LinkLog {
				s.driver.LinkLog(p, id)
			}
		}
	}
	heard, containers, lists := cri.ScanStatus(c.kind, reply)
	lost := cri.IsNotFound(err)
	if lost {
		// A sandbox's tombstone has no timestamp, so a kubelet lists the containers itself.
		reply, err = s.tombstoneStatus(c, r, id, err)
		lists = c.kind == state.Sandbox
	} else if err == nil && heard.ID != r.ID { // a prefix that fits another record too
		return reply, nil
	}
	if err != nil {
		return nil, err
	}
	s.observer.Overhear(c.uid, r, heard)
	served(c.kind, r.ID, heard.State, lost)

	if lists { // the containers in a sandbox's status are a list like any other
		var items []cri.Item
		for _, heard := range containers {
			asked, _ := before.Record(heard.ID)
			s.observer.Overhear(c.uid, asked, heard)
			served(state.Container, heard.ID, heard.State, false)
			items = append(items, cri.Item{ID: heard.ID, Parent: r.ID, State: heard.State})
		}
		for t := range s.merge(c, state.Container, cri.Filter{SandboxID: r.ID}, items) {
			if reply, err = cri.AppendContainerStatus(reply, t); err != nil {
				return nil, err
			}
			served(t.Kind, t.ID, t.State, true)
		}
	}
	if p := s.ledger.Pod(c.uid); p != nil && c.kind == state.Sandbox && cri.Verbose(c.req, 2) {
		v := p.Summary().Verdict
		reply = withInfo(reply, map[string]string{"phase": string(v.Phase), "reason": v.Reason, "source": v.Source})
	}
	return s.corrections().Status(reply), nil
}

// tombstoneStatus answers for a record that the runtime did not find by id,
// or returns notFound if the caller is not to see it.
func (s *Server) tombstoneStatus(c *call, r state.Record, id string, notFound error) (cri.Raw, error) {
	if id == r.ID {
		s.observer.NotFound(c.context(), c.kind, r.ID)
	} else { // some runtimes say NotFound to a prefix that fits several
		_ = s.observer.Reread(c.context(), observe.Briefly, c.uid, r)
	}
	if t, shown := s.tombstone(c, r.ID); shown {
		return cri.StatusReply(t)
	}
	return nil, notFound
}

// nudgeStatus answers for the made-up container in a list. The kubelet's image
// collector gives up if the status of a listed container fails.
func (s *Server) nudgeStatus(c *call, id string, notFound error) (cri.Raw, error) {
	for _, p := range s.ledger.Pods() {
		if id != "" && p.View(s.ledger.Policy, c.caller, nil).Nudge == id {
			return cri.StatusReply(cri.Nudge(id, p.Summary().Identity))
		}
	}
	return nil, notFound
}

// tombstone returns the one that the caller sees for a record.
func (s *Server) tombstone(c *call, id string) (state.Tombstone, bool) {
	if p := s.ledger.Pod(c.uid); p != nil {
		for t := range p.View(s.ledger.Policy, c.caller, nil).Tombstones {
			if t.ID == id {
				return t, true
			}
		}
	}
	return state.Tombstone{}, false
}

// runtimeStatus serves Status.
func (s *Server) runtimeStatus(c *call) (cri.Raw, error) {
	reply, err := s.relay(c)
	if err == nil && cri.Verbose(c.req, 1) {
		reply = withInfo(reply, map[string]string{"version": s.cfg.Version, "mode": s.mode()})
	}
	return reply, err
}

func withInfo(reply cri.Raw, info map[string]string) cri.Raw {
	value, _ := json.Marshal(info) // strings always encode
	return cri.AppendInfo(reply, infoKey, value)
}
