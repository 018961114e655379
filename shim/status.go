package shim

import (
	"encoding/json"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

// infoKey is the proxy's entry in the verbose info maps, which crictl prints.
const infoKey = "criLedger"

// status serves PodSandboxStatus and ContainerStatus. The runtime is asked
// even for a tombstone, since its word wins.
func (s *Server) status(c *call) (cri.Raw, error) {
	id := cri.ScanID(c.req)
	p, r := s.ledger.Resolve(c.kind, id)
	reply, err := c.forward()
	if r == nil {
		return reply, err
	}
	switch {
	case cri.IsNotFound(err):
		reply, err = s.tombstoneStatus(c, p, r, id, err)
	case err == nil:
		g, containers, lists := cri.ScanStatus(c.kind, reply)
		s.glimpsed(p.UID, r, g)
		if lists && g.ID == r.ID {
			reply, err = s.completeContainers(c, p, r.ID, containers, reply)
		}
	}
	if err != nil {
		return nil, err
	}
	if c.kind == state.Sandbox && cri.Verbose(c.req, 2) {
		if p = s.ledger.Pod(p.UID); p != nil {
			v := p.Verdict()
			reply = withInfo(reply, map[string]string{"phase": string(v.Phase), "reason": v.Reason, "source": string(v.Source)})
		}
	}
	s.ledger.FlushExits()
	return reply, nil
}

// tombstoneStatus answers for a record that the runtime did not find by id,
// or returns notFound if the caller is not to see it.
func (s *Server) tombstoneStatus(c *call, p *state.Pod, r *state.Record, id string, notFound error) (cri.Raw, error) {
	if id != r.ID { // some runtimes say NotFound to a prefix that fits several
		s.refresh(c.context(), p, func(o *state.Record) bool { return o == r })
	} else if !r.Lost {
		s.update(p.UID, func(p *state.Pod) { p.Lose(r.ID) })
	}
	if p, r = s.ledger.Record(c.kind, r.ID); r == nil || s.cfg.Observe || !p.Shows(r, c.caller) {
		return nil, notFound
	}
	reply, err := cri.StatusReply(p.Tombstone(r))
	// The reply has no timestamp, so a kubelet lists the containers itself.
	for o := range p.All {
		if err == nil && o.SandboxID == r.ID && p.Shows(o, c.caller) {
			reply, err = cri.AppendContainerStatus(reply, p.Tombstone(o))
		}
	}
	return reply, err
}

// completeContainers treats the statuses in a sandbox's status as a list of its containers.
func (s *Server) completeContainers(c *call, before *state.Pod, sandboxID string, listed []cri.Glimpse, reply cri.Raw) (_ cri.Raw, err error) {
	l := s.beginListing(state.Container, cri.Filter{SandboxID: sandboxID}, []*state.Pod{before})
	for _, g := range listed {
		l.listed[g.ID] = struct{}{}
		if r := before.Record(g.ID); r != nil {
			s.glimpsed(before.UID, r, g)
		}
	}
	l.end(c.context())
	if p := s.ledger.Pod(before.UID); p != nil {
		for t := range l.tombstones([]*state.Pod{p}, c.caller) {
			if reply, err = cri.AppendContainerStatus(reply, t); err != nil {
				return nil, err
			}
		}
	}
	return reply, nil
}

// runtimeStatus serves Status.
func (s *Server) runtimeStatus(c *call) (cri.Raw, error) {
	reply, err := c.forward()
	if err == nil && cri.Verbose(c.req, 1) {
		reply = withInfo(reply, map[string]string{"version": s.cfg.Version, "mode": s.mode()})
	}
	return reply, err
}

func withInfo(reply cri.Raw, info map[string]string) cri.Raw {
	value, _ := json.Marshal(info) // strings always encode
	return cri.AppendInfo(reply, infoKey, value)
}
