package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/cri-ledger/cri-ledger/internal/config"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// maxStuck is how many pods are named. One broken plugin holds up all that use it.
const maxStuck = 10

func (e *exam) checkReclaiming(ctx context.Context) {
	const topic = "reclaiming"
	if e.status == nil || e.status.GetMode() == config.Forward {
		return
	}
	reply, err := e.admin().ListPods(ctx, &adminpb.ListPodsRequest{OnlyStuck: true})
	if err != nil {
		e.add(Warning, topic, "cannot list the pods: "+err.Error(), journalAdvice)
		return
	}
	stuck := reply.GetPods()
	for _, p := range stuck[:min(len(stuck), maxStuck)] {
		e.add(Warning, topic, fmt.Sprintf("pod %s/%s is stuck with %s", p.GetNamespace(), p.GetName(), strings.Join(p.GetStuck(), "; ")),
			"mend the cause, and the proxy or the kubelet tries again; see cri-ledger inspect "+p.GetUid())
	}
	switch {
	case len(stuck) == 0:
		e.ok(topic, "nothing is stuck")
	case len(stuck) > maxStuck:
		e.add(Warning, topic, fmt.Sprintf("%d more pods are stuck", len(stuck)-maxStuck), "see cri-ledger pods")
	}
}
