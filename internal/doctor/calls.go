package doctor

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/cri-ledger/cri-ledger/internal/calls"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// failing is how lately a call that has not succeeded since must have failed to be news. The kubelet's tries may be minutes apart.
const failing = 5 * time.Minute

func (e *exam) checkCalls(ctx context.Context) {
	const topic = "calls"
	if e.status == nil || e.faulted("runtime") {
		return
	}
	reply, err := e.admin().ListCalls(ctx, &adminpb.ListCallsRequest{})
	if err != nil {
		e.add(Warning, topic, "cannot list them: "+err.Error(), journalAdvice)
		return
	}
	var stuck, failed []string
	for _, c := range reply.GetCalls() {
		if c.GetStuck() {
			stuck = append(stuck, fmt.Sprintf("%s has had no answer for %s", about(c), output.Round(c.GetDuration())))
		}
	}
	for _, c := range reply.GetRecent() {
		timedOut := c.GetCode() == "DeadlineExceeded" && c.GetMethod() != "ExecSync"
		if (c.GetFailing() > 1 || c.GetFailing() > 0 && timedOut) && time.Since(c.GetStartedAt().AsTime())-c.GetDuration().AsDuration() < failing {
			failed = append(failed, fmt.Sprintf("%s keeps failing: %s", about(c), c.GetError()))
		}
	}
	// One hung runtime holds up many calls.
	if len(stuck) > 0 {
		e.add(Fault, topic, strings.Join(stuck[:min(len(stuck), 3)], "; ")+more(len(stuck)-3), "see the runtime's log, and cri-ledger calls")
	}
	for _, fact := range failed[max(0, len(failed)-3):] {
		e.add(Warning, topic, fact, "see cri-ledger calls")
	}
	if len(stuck)+len(failed) == 0 {
		e.ok(topic, "none is stuck or keeps failing")
	}
}

func about(c *adminpb.Call) string {
	if c.GetUid() == "" {
		return calls.Subject(c)
	}
	return fmt.Sprintf("%s in pod %s/%s", calls.Subject(c), c.GetNamespace(), c.GetName())
}

func more(n int) string {
	if n <= 0 {
		return ""
	}
	return fmt.Sprintf("; and %d more", n)
}
