package output

import (
	"fmt"
	"io"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
	"github.com/cri-ledger/cri-ledger/state"
)

// PodLegend explains the table of pods.
const PodLegend = `Columns:
  PHASE       As in Kubernetes. Stopped means that nothing runs, but something may again.
  EXIT        Once its containers have ended, the first code that is not 0, or else 0.
  DELETED     Whether the pod is gone. Its record stays for the retention.
  CLEANUP     Of a pod that is over: waiting, stuck (someone must act) or done.
  DETAILS     How and why it ended, what keeps it Terminating, and what it still holds.
With -o wide:
  TOMBSTONES  Records that the runtime has lost, and the proxy shows in its place.
  REFUSALS    Requests to run it again that were refused.
  ORIGIN      Where the kubelet got it: api, file or http.
  SOURCE      Whose word the phase is.`

// WritePods prints the table of pods, or nothing if there is none.
func WritePods(w io.Writer, answers Answers[*adminpb.ListPodsResponse], wide bool) error {
	row := func(p *adminpb.Pod) []string { return PodRow(p, wide) }
	return new(Table).stream(w, rowsOf(answers, (*adminpb.ListPodsResponse).GetPods, PodHeadings(wide), row))
}

// PodHeadings is the first row of that table.
func PodHeadings(wide bool) []string {
	row := []string{"UID", "NAMESPACE", "NAME", "PHASE", "EXIT", "DELETED", "CLEANUP", "AGE"}
	if wide {
		row = append(row, "TOMBSTONES", "REFUSALS", "OWNER", "ORIGIN", "SOURCE")
	}
	return append(row, "DETAILS")
}

// PodRow is any other.
func PodRow(p *adminpb.Pod, wide bool) []string {
	row := []string{
		short(p.GetUid(), wide), cell(p.GetNamespace()), cell(p.GetName()), p.GetPhase(), exitCode(p.ExitCode),
		yesOrNo(p.GetGone()), cleanup(p), age(p.GetCreatedAt()),
	}
	if wide {
		row = append(row, fmt.Sprint(p.GetTombstones()), fmt.Sprint(p.GetRefusals()), cell(p.GetOwner()), cell(p.GetOrigin()), cell(p.GetSource()))
	}
	var details []string
	if hasEnded(p) && p.GetReason() != "" {
		details = append(details, p.GetReason())
	}
	if p.GetCause() != "" {
		details = append(details, p.GetCause())
	}
	if t := p.GetTerminating(); t != nil {
		details = append(details, fmt.Sprintf("Terminating for %s, %s, waits for %s", age(t.GetSince()), deadline(t), strings.Join(waits(t), " and ")))
	}
	details = append(details, holds(p)...)
	if p.GetReclaimed() {
		for _, what := range p.GetLeft() {
			details = append(details, what+": left to the kubelet")
		}
	}
	return append(row, cell(details...))
}

func deadline(t *adminpb.Terminating) string {
	if left := time.Until(t.GetDeadline().AsTime()); left > 0 {
		return "deadline in " + duration.HumanDuration(left)
	}
	return "deadline " + age(t.GetDeadline()) + " ago"
}

func waits(t *adminpb.Terminating) (plain []string) {
	for _, w := range t.GetWaitsFor() {
		plain = append(plain, w.GetDetail())
	}
	return plain
}

func hasEnded(p *adminpb.Pod) bool { return p.GetPhase() == "Succeeded" || p.GetPhase() == "Failed" }

// holds says what keeps a pod from being cleaned up. That it simply runs, or that the kubelet goes first, is no news.
func holds(p *adminpb.Pod) (plain []string) {
	over := p.GetGone() || hasEnded(p)
	for _, h := range p.GetHolds() {
		switch code := state.HoldCode(h.GetCode()); {
		case code == state.ContainerRunning && over:
			plain = append(plain, "still running: "+strings.Join(p.GetRunning(), ", "))
		case code == state.PodActive && over:
			plain = append(plain, "the kubelet still has it")
		case code == state.ContainerRunning, code == state.PodActive, code == state.GracePeriod, code == state.LeftToKubelet:
		case h.GetSubject() == "":
			plain = append(plain, h.GetDetail())
		default:
			plain = append(plain, h.GetSubject()+": "+h.GetDetail())
		}
	}
	return plain
}

func cleanup(p *adminpb.Pod) string {
	switch {
	case len(p.GetStuck()) > 0:
		return "stuck"
	case p.GetReclaimed():
		return "done"
	case p.GetGone() || hasEnded(p) || !p.GetActive():
		return "waiting"
	}
	return cell()
}

// PodName returns NAMESPACE/NAME.
func PodName(p *adminpb.Pod) string { return cell(p.GetNamespace()) + "/" + cell(p.GetName()) }

func exitCode(code *int32) string {
	if code == nil {
		return cell()
	}
	return fmt.Sprint(*code)
}

func yesOrNo(yes bool) string { return map[bool]string{true: "yes", false: "no"}[yes] }

func age(since *timestamppb.Timestamp) string {
	if since == nil {
		return cell()
	}
	return duration.HumanDuration(max(0, time.Since(since.AsTime())))
}
