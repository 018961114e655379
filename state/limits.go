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

// untilExpiry returns how long the record is kept, unless that is for good. Besides gone pods, those
// expire of which no trace is left, if their directory is surely absent or they have no evidence to lose.
func (p *pod) untilExpiry(policy Policy, now time.Time) (left time.Duration, expires bool) {
	if len(p.calls) > 0 || p.has(func(r *Record) bool { return !r.Lost() || r.presence == missingButAlive }) {
		return 0, false
	}
	if p.gone() {
		// Nothing may ever prove the end of a missing container, short of a reboot. In observe mode nothing waits to be reclaimed.
		return policy.Retention - now.Sub(p.GoneAt), p.Progress.Reclaimed || policy.Observe || p.running()
	}
	proven := p.node.Dir.absent() && p.node.Kubelet.UsesRoot || !p.owned() || len(p.Records) == 0 && !p.Sealed
	return max(policy.Retention, minUntraced) - now.Sub(p.lastEvent()), proven && p.untraced()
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
		if r.tombstone {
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
