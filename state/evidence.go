package state

import "slices"

// markEvidence finds the newest started record of each container name, those
// records' sandboxes, and the newest sandbox.
func (p *Pod) markEvidence() {
	names, sandboxes := map[string]bool{}, map[string]bool{}
	if s := p.newestSandbox(); s != nil {
		sandboxes[s.ID] = true
	}
	for i := range slices.Backward(p.Records) {
		r := &p.Records[i]
		r.evidence = r.started() && !r.Past && !p.Ignore && !names[r.Name]
		if r.evidence {
			names[r.Name], sandboxes[r.SandboxID] = true, true
		}
	}
	for r := range p.All {
		if r.Kind == Sandbox {
			r.evidence = sandboxes[r.ID] && !p.Ignore
		}
	}
}

// latest returns the evidence for a container name, or nil.
func (p *Pod) latest(name string) *Record {
	return p.newest(func(r *Record) bool { return r.evidence && r.Kind == Container && r.Name == name })
}

func isRun(r *Record) bool { return r.evidence && r.Kind == Container }

// ran reports whether there is a run in this life that a caller could forget.
func (p *Pod) ran() bool { return p.Has(isRun) && !p.onlyInitRan() }

// onlyInitRan reports whether the runtime lost a pod before its real work
// began. Shown that, a kubelet would leave a Never pod Pending for ever.
func (p *Pod) onlyInitRan() bool {
	if p.Spec == nil || !p.noSandboxLeft() || !p.Has(isRun) {
		return false
	}
	return !p.Has(func(r *Record) bool {
		return isRun(r) && !slices.Contains(p.Spec.Sidecars, r.Name) &&
			(!slices.Contains(p.Spec.Init, r.Name) || failed(r))
	})
}

// over reports whether no kubelet has a use for the pod's evidence. A pod that
// no kubelet owns keeps its tombstones until a client removes them.
func (p *Pod) over() bool { return p.Gone() && p.Owned() }

// Shows reports whether r is a tombstone that the caller sees.
func (p *Pod) Shows(r *Record, to Caller) bool { return r.Lost && p.WouldShow(r, to) }

// WouldShow reports whether the caller would see r as a tombstone if it were lost.
func (p *Pod) WouldShow(r *Record, to Caller) bool {
	if !r.evidence || r.Status == nil || p.over() {
		return false
	}
	if r.Hidden && (to == Other || to == r.HiddenFrom || p.Gone() || p.APIPhase.Terminal() || p.inferred(r)) {
		return false
	}
	return !p.onlyInitRan()
}

// inferred reports whether r is an init container whose success the kubelet
// works out by itself, from a main container that followed. Kubelets that have
// the Pods API do, and node conformance demands that they be left to.
func (p *Pod) inferred(r *Record) bool {
	return p.InPodsAPI && p.Spec != nil && slices.Contains(p.Spec.Init, r.Name) && r.State == Exited && r.ExitCode == 0 &&
		p.Has(func(o *Record) bool {
			return isRun(o) && o.SandboxID == r.SandboxID && slices.Contains(p.Spec.Main, o.Name)
		})
}

// anyKubelet stands for a kubelet process that has removed nothing.
const anyKubelet Caller = "any"

// IsTombstone reports whether r is shown to anyone, or will be to the next
// kubelet process.
func (p *Pod) IsTombstone(r *Record) bool { return p.Shows(r, anyKubelet) }

// Tombstone is a record as it is shown.
type Tombstone struct {
	*Record
	// CreatedAt sorts it before every later record, even if the clock has jumped.
	CreatedAt int64
	// LogPath is empty if the record's own is, or if a later record shares it:
	// the kubelet deletes that path when it removes the tombstone.
	LogPath string
}

// Tombstone returns how r, one of the pod's records, is shown.
func (p *Pod) Tombstone(r *Record) Tombstone {
	t := Tombstone{Record: r, CreatedAt: r.CreatedAt, LogPath: r.LogPath}
	limit := int64(1<<63 - 1)
	for i := range slices.Backward(p.Records) {
		later := &p.Records[i]
		if later.Kind != r.Kind {
			continue
		}
		limit = min(later.CreatedAt, limit-1)
		if later.ID == r.ID {
			break
		}
		if later.LogPath == r.LogPath {
			t.LogPath = ""
		}
	}
	t.CreatedAt = max(1, limit)
	return t
}

// clear drops the records that this kubelet removed before it went on with the
// pod: it cleared them on purpose, as it does init containers that must run
// again. A main container that may not run again stays, with its sandbox.
func (p *Pod) clear(by Caller) {
	if by == Other {
		return
	}
	kept := map[string]bool{}
	for r := range p.All {
		if r == p.finished(r.Name) {
			kept[r.ID], kept[r.SandboxID] = true, true
		}
	}
	p.drop(func(r *Record) bool { return r.Lost && r.HiddenFrom == by && !kept[r.ID] })
}
