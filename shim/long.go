package shim

import (
	"context"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/state"
)

func (s *Server) pullImage(c *call) (cri.Raw, error) {
	var r runtimeapi.PullImageRequest
	if proto.Unmarshal(c.req, &r) != nil || r.GetImage().GetImage() == "" {
		return s.relay(c)
	}
	pull := state.LongCall{UID: r.GetSandboxConfig().GetMetadata().GetUid(), Image: r.GetImage().GetImage()}
	if pull.Recorded = proto.Size(r.GetAuth()) > 0 && kubelet.RecordsPulls(s.cfg.KubeletRoot); pull.Recorded {
		pull.TokenProvider = kubelet.MayHaveTokenProvider()
	}
	return s.attend(c, pull)
}

func (s *Server) execSync(c *call) (cri.Raw, error) {
	var r runtimeapi.ExecSyncRequest
	if proto.Unmarshal(c.req, &r) != nil || r.GetTimeout() != 0 { // a probe has a timeout
		return s.relay(c)
	}
	p, container := s.ledger.Record(state.Container, r.GetContainerId())
	if p == nil {
		return s.relay(c)
	}
	return s.attend(c, state.LongCall{UID: p.UID(), HookCommand: state.HookCommand{Container: container.Name, Command: state.DigestOf(r.GetCmd())}})
}

// attend serves a call that may come to be in vain.
func (s *Server) attend(c *call, long state.LongCall) (cri.Raw, error) {
	if _, bounded := c.context().Deadline(); bounded || c.caller == state.Other {
		return s.relay(c)
	}
	long.Caller, c.long = c.caller, &long
	return s.driver.Begin(c.context(), long, &c.flight, func(ctx context.Context) (cri.Raw, error) {
		reply, _, err := s.forward(ctx, c, nil)
		return reply, err
	})
}
