package state

import (
	"cmp"
	"slices"
)

// The ledger's limits, all well above what a real node brings.
const (
	// MaxPods is how many pods are tracked. Near it the oldest gone pods are
	// dropped; at it a new pod is forwarded and not tracked.
	MaxPods = 20000
	// MaxTombstoneBytes bounds the statuses of all tombstones together, and so
	// what a list can grow by. The kubelet takes lists of up to 16 MiB.
	MaxTombstoneBytes = 8 << 20
	// MaxHistory is how many events a pod keeps.
	MaxHistory = 32
	// MaxUID is the length in bytes of the longest UID that is tracked.
	MaxUID = 512

	maxDetail = 400
	maxValves = 256
)

// OverPodLimit returns the gone pods to drop, oldest first, so that a
// twentieth of MaxPods stays free.
func OverPodLimit(pods []*Pod) []*Pod {
	excess := len(pods) - MaxPods*19/20
	if excess <= 0 {
		return nil
	}
	gone := slices.DeleteFunc(slices.Clone(pods), func(p *Pod) bool { return !p.Gone() || p.Has(isPresent) })
	slices.SortFunc(gone, func(a, b *Pod) int { return a.GoneAt.Compare(b.GoneAt) })
	return gone[:min(excess, len(gone))]
}

// OverTombstoneLimit returns the pods that must give up their tombstones:
// first those whose end is known elsewhere, then the oldest.
func OverTombstoneLimit(pods []*Pod) []*Pod {
	var holders []*Pod
	total := 0
	for _, p := range pods {
		if n := p.tombstoneBytes(); n > 0 {
			holders, total = append(holders, p), total+n
		}
	}
	if total <= MaxTombstoneBytes {
		return nil
	}
	worth := func(p *Pod) int {
		if p.APIPhase.Terminal() || p.Gone() {
			return 0
		}
		return 1
	}
	slices.SortFunc(holders, func(a, b *Pod) int { return cmp.Or(worth(a)-worth(b), a.Born.Compare(b.Born)) })
	n := 0
	for ; total > MaxTombstoneBytes; n++ {
		total -= holders[n].tombstoneBytes()
	}
	return holders[:n]
}

func (p *Pod) tombstoneBytes() (n int) {
	for r := range p.All {
		if p.IsTombstone(r) {
			n += len(r.Status)
		}
	}
	return n
}

// EvictTombstones stops showing the pod's lost records. Their exit codes stay.
func (p *Pod) EvictTombstones() {
	for r := range p.All {
		if r.Lost {
			r.Status = nil
		}
	}
	p.note(EventEvicted, "its tombstones, as there are too many on this node")
}
