package state

import "time"

// Sight is what the pod's directory and the pod sources say of it right now.
type Sight struct {
	Dir Dir
	// Roster is the ID of the API server's roster, or empty if that source is not synced.
	Roster string
	// API and Local are the listings of the API server and of the kubelet's Pods API.
	API, Local *Listing
}

// Absent reports whether the pod surely has no directory, and no source lists it.
func (s Sight) Absent() bool {
	return s.Dir.Pods != FileID{} && s.Dir.Pod == FileID{} && s.API == nil && s.Local == nil
}

// Housed reports whether the last survey found the pod's directory.
func (p *Pod) Housed() bool { return p.sight.Dir.Pod != FileID{} }

// Stray takes in that a cgroup is all that is known of the pod, and that the
// sources that could know more do not list it.
func (p *Pod) Stray() {
	if len(p.Records) == 0 && p.starting == 0 && p.sight.Absent() {
		p.leave("nothing but its cgroup is left")
	}
}

// Surveyed reports whether Survey would learn nothing from s.
func (p *Pod) Surveyed(s Sight) bool { return p.sight == s }

// Survey takes in a sight. It must be taken inside the update, or an old one
// could make a pod gone that has just come back.
func (p *Pod) Survey(s Sight) {
	found := s.Dir.Pod != FileID{}
	fromAPI := s.API != nil && !s.API.Mirror
	anew := found && s.Dir.Pod != p.Dir.Pod

	switch {
	case p.Gone() && (fromAPI || s.Local != nil && !p.Vanished):
		p.comeBack("a pod source lists it")
	case p.Gone() && (anew || found && p.Vanished):
		p.comeBack("its directory is there again")
	case anew && p.Static() && p.Dir.Pod != FileID{}:
		p.newLife("its directory was made anew")
	}
	if found {
		p.Dir = s.Dir
	}

	if s.API != nil && (fromAPI || p.Static()) {
		p.Spec = &s.API.Spec
	}
	if fromAPI {
		p.takeListing(s.API)
		p.ListedIn = s.Roster
		if p.APIPhase != s.API.Phase || p.APIReason != s.API.Reason {
			p.APIPhase, p.APIReason = s.API.Phase, s.API.Reason
			p.Progress = Progress{}
		}
	}
	if s.Local != nil {
		p.takeListing(s.Local)
		p.InPodsAPI = true
	}

	// The Pods API goes on listing a pod for a while after the kubelet has
	// cleaned it up, so a vanished directory outranks it.
	switch {
	case fromAPI:
	case !found && p.Dir.Pod != FileID{} && s.Dir.Pods == p.Dir.Pods:
		p.Vanished = true
		p.leave("its directory has vanished")
	case s.Local == nil && s.Roster != "" && s.Roster == p.ListedIn:
		p.leave("the API server has dropped it")
	}
	p.sight = s
}

func (p *Pod) takeListing(l *Listing) {
	p.Namespace, p.Name, p.Origin, p.Spec = l.Namespace, l.Name, l.Origin, &l.Spec
}

// Deleted takes in a proof, other than a Sight, that the kubelet has no such
// pod. It yields to a source that lists the pod.
func (p *Pod) Deleted(why string) {
	if p.sight.Local == nil && (p.sight.API == nil || p.sight.API.Mirror) {
		p.leave(why)
	}
}

// leave makes the pod gone. A gone pod has more to give back than a terminal one.
func (p *Pod) leave(why string) {
	if !p.Gone() {
		p.GoneAt, p.Progress = p.now, Progress{}
		p.note("gone", why)
	}
}

// stay ends the state of being gone.
func (p *Pod) stay(why string) {
	p.GoneAt, p.Vanished, p.sight = time.Time{}, false, Sight{}
	p.note("back", why)
}

// comeBack ends the state of being gone. A static pod comes back as a new pod.
func (p *Pod) comeBack(why string) {
	if !p.Gone() {
		return
	}
	if p.Vanished {
		p.Dir = Dir{}
	}
	p.stay(why)
	if p.Static() {
		p.newLife("its manifest is back")
	}
}

// needed ends the state of being gone on a kubelet's call, which outranks the
// old proof: it takes a new one to make the pod gone again.
func (p *Pod) needed(why string) {
	if p.Gone() {
		p.ListedIn = ""
		p.comeBack(why)
	}
}

func (p *Pod) newLife(why string) {
	if p.Has(func(r *Record) bool { return !r.Past }) {
		p.note(EventNewLife, why)
	}
	p.retire(func(*Record) bool { return true })
	p.Born, p.Spec, p.InPodsAPI, p.Seen, p.SeenBy = p.now, nil, false, "", Other
}

// retire makes the chosen records those of an earlier life, and lifts whatever
// stood against the pod.
func (p *Pod) retire(chosen func(*Record) bool) {
	for r := range p.All {
		r.Past = r.Past || chosen(r)
	}
	p.markEvidence()
	p.Sealed, p.Overruled, p.Refusals, p.Valves = false, false, 0, nil
	p.APIPhase, p.APIReason, p.sight = "", "", Sight{}
}

// Forget drops the pod's evidence. Ended records that the runtime still has
// stay known as past ones, or the next relist would adopt them again.
func (p *Pod) Forget() {
	p.retire(func(r *Record) bool { return r.Lost || r.State == Exited })
	p.Forgotten = !p.Has(func(r *Record) bool { return !r.Past })
	p.note("forgotten", "by the operator")
}

// Seal makes the pod terminal on the operator's word.
func (p *Pod) Seal() {
	p.Sealed = true
	p.note("sealed", "by the operator")
}
