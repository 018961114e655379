package state

// containerd does not wait for its disk when a container starts or ends. After a
// power cut it may show one that has run as only created, and one that has ended
// as lost while it ran. Such a record counts as lost, and the proxy removes it.

// RolledBack reports whether the runtime may still have the record, in an older state than the ledger's.
func (r *Record) RolledBack() bool { return r.presence == rolledBack }

// predates reports whether a status from the runtime is older than what is known of r.
// A start that got no answer before a reboot may have run.
func (p *pod) predates(status Status, r *Record) bool {
	if !r.isRun() || r.Wire == nil {
		return false
	}
	if status.State == Created {
		return r.State == Exited || r.RolledBack() || p.rebootedSince(r)
	}
	return r.State == Exited && r.Reason != lostReason && status.ExitCode == lostExitCode && status.Reason == lostReason
}

func (s *step) rollBack(r *Record) {
	if !r.lostForGood() {
		s.lose(r, true, "went back to an older state in the runtime")
	}
	r.presence = rolledBack
}
