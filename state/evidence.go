package state

// markEvidence finds the newest started record of each container name, those
// records' sandboxes, and the newest sandbox.
func (p *pod) markEvidence() {
	names, sandboxes := map[string]bool{}, map[string]bool{}
	if s := p.newestSandbox(); s != nil {
		sandboxes[s.ID] = true
	}
	for r := range p.newestFirst {
		r.evidence = r.started() && r.isCurrent() && !p.Ignore && !names[r.Name]
		if r.evidence {
			names[r.Name], sandboxes[r.SandboxID] = true, true
		}
	}
	for r := range p.all {
		if r.Kind == Sandbox {
			r.evidence = sandboxes[r.ID] && !p.Ignore
		}
	}
}

// latest returns the evidence for a container name, or nil.
func (p *pod) latest(name string) *Record {
	return p.newest(func(r *Record) bool { return r.isRun() && r.Name == name })
}

// unseenBy picks the lost records that a kubelet is going on without. It deletes
// init containers before it runs them again, and showing them later would make it
// skip them. Only a main container that may not run again stays, with its sandbox.
func (p *pod) unseenBy(c Caller) func(*Record) bool {
	unseen := map[string]bool{}
	for r := range p.all {
		unseen[r.ID] = c != Other && r.lostForGood() && !p.shows(r, c)
	}
	for r := range p.all {
		if r == p.finished(r.Name) && p.canShow(r, c) {
			unseen[r.ID], unseen[r.SandboxID] = false, false
		}
	}
	return func(r *Record) bool { return unseen[r.ID] }
}

// retire makes the chosen records no evidence, and reports whether any was.
// Those that are lost are dropped at the end of the step.
func (s *step) retire(chosen func(*Record) bool) (wasEvidence bool) {
	for r := range s.all {
		if chosen(r) {
			r.age, wasEvidence = max(r.age, retired), wasEvidence || r.evidence
		}
	}
	s.markEvidence()
	return wasEvidence
}
