package state

import (
	"cmp"
	"slices"
	"time"
)

// The ledger's limits, all well above what a real node brings.
const (
	// MaxPods is how many pods are tracked. Near it the oldest gone pods are
	// dropped; at it a new pod is forwarded and not tracked.
	MaxPods = 20000
	// MaxTombstoneBytes bounds the statuses of all tombstones together, and so
	// what a list can grow by. The kubelet takes lists of up to 16 MiB.
	MaxTombstoneBytes = 8 << 20

	// fairShare is the tombstones of a pod with a few usual containers.
	fairShare = 16 << 10

	maxHistory = 32
	maxDetail  = 400
	maxValves  = 256
	// minUntraced is the least time for which a pod that is not gone is kept after its last event.
	minUntraced = time.Hour
)

// IsHistory reports whether the pod is gone and reclaimed. Those are most of the
// ledger and need no looking after: a call or a source will tell if one returns.
func (p *Pod) IsHistory() bool { return p.pod.gone() && p.pod.reclaimed() }

// Archivable reports whether the pod is history that nothing is left to do about or show of, and since when it is gone.
func (p *Pod) Archivable() (goneAt time.Time, ok bool) {
	pod := &p.pod
	return pod.GoneAt, p.IsHistory() && !pod.pending() && p.IsIdle() && !p.AddsToLists() &&
		!pod.has(func(r *Record) bool { return r.presence != lost || r.rolledBack })
}

// Expired reports whether the record may be dropped. Besides gone pods, that
// takes in those of which no trace is left, if their directory is surely absent
// or they have no evidence to lose. In observe mode nothing waits to be reclaimed.
func (p *Pod) Expired(policy Policy, now time.Time) bool {
	pod := &p.pod
	if len(pod.calls) > 0 || pod.has(func(r *Record) bool { return !r.Lost() || r.presence == missingButAlive }) {
		return false
	}
	if pod.gone() {
		// Nothing may ever prove the end of a missing container, short of a reboot.
		return (pod.reclaimed() || policy.Observe || pod.running()) && now.Sub(pod.GoneAt) >= policy.Retention
	}
	proven := pod.node.Dir.absent() && pod.node.Kubelet.UsesRoot || !pod.owned() || len(pod.Records) == 0 && !pod.Sealed
	return proven && pod.untraced() && now.Sub(pod.lastEvent()) >= max(policy.Retention, minUntraced)
}

func (p *pod) untraced() bool {
	return !p.node.Dir.Found() && p.node.API == nil && p.node.PodsAPI == nil && len(p.calls) == 0 &&
		!p.has(func(r *Record) bool { return !r.Lost() || p.shows(r, Other) })
}

func (p *pod) lastEvent() time.Time {
	if n := len(p.History); n > 0 {
		return p.History[n-1].Time
	}
	return p.Born
}

// PodsOverLimit returns how many of so many pods to drop, so that a twentieth of MaxPods stays free.
func PodsOverLimit(pods int) int { return max(0, pods-MaxPods*19/20) }

// OverPodLimit returns those to drop: the oldest that are gone, and then the oldest with no trace.
func OverPodLimit(pods []*Pod) []*Pod {
	excess := PodsOverLimit(len(pods))
	if excess == 0 {
		return nil
	}
	spare := slices.DeleteFunc(slices.Clone(pods), func(p *Pod) bool {
		return p.pod.has((*Record).isPresent) || !p.pod.gone() && (len(p.pod.Records) == 0 || !p.pod.untraced())
	})
	slices.SortFunc(spare, func(a, b *Pod) int {
		return cmp.Or(when(b.pod.gone(), 1)-when(a.pod.gone(), 1), a.pod.GoneAt.Compare(b.pod.GoneAt), a.pod.Born.Compare(b.pod.Born))
	})
	return spare[:min(excess, len(spare))]
}

// OverTombstoneLimit returns the pods that must give up their tombstones:
// first those whose end is known elsewhere, then the largest of any that take
// more than a fair share, then the oldest.
func OverTombstoneLimit(pods []*Pod) []*Pod {
	total := 0
	for _, p := range pods {
		total += p.pod.tombstoneBytes()
	}
	if total <= MaxTombstoneBytes {
		return nil
	}
	holders := slices.DeleteFunc(slices.Clone(pods), func(p *Pod) bool { return p.pod.tombstoneBytes() == 0 })
	worth := func(p *Pod) int { return when(!p.pod.APIPhase.Terminal() && !p.pod.gone(), 1) }
	excess := map[*Pod]int{}
	for _, p := range holders {
		excess[p] = max(0, p.pod.tombstoneBytes()-fairShare)
	}
	slices.SortFunc(holders, func(a, b *Pod) int {
		return cmp.Or(worth(a)-worth(b), excess[b]-excess[a], a.pod.Born.Compare(b.pod.Born))
	})
	n := 0
	for ; total > MaxTombstoneBytes; n++ {
		total -= holders[n].pod.tombstoneBytes()
	}
	return holders[:n]
}

func (p *pod) tombstoneBytes() (n int) {
	for r := range p.all {
		if p.isTombstone(r) {
			n += len(r.Wire)
		}
	}
	return n
}

// TombstonesEvicted ends the showing of the pod's lost records. Their exit codes stay.
type TombstonesEvicted struct{}

func (TombstonesEvicted) apply(s *step) {
	for r := range s.all {
		if r.Lost() {
			r.Wire = nil
		}
	}
	s.note(EventEvicted, "its tombstones, as there are too many on this node")
}
