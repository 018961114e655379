package state

// observe takes in the step's look at the node. It may be repeated.
func (s *step) observe() {
	node := s.node
	s.observeRecords()
	found := node.Dir.Found()
	// Only the kubelet's own doing counts. An admin who copies the root to a new
	// disk, or empties and restores it, gives each pod a new directory too.
	byKubelet := node.Dir.Pods == s.Dir.Pods && !s.DirWasAway
	anew := found && s.Dir.Found() && node.Dir.Pod != s.Dir.Pod && byKubelet

	switch {
	case s.gone() && (node.inAPI() || node.PodsAPI != nil && !s.DirVanished):
		s.comeBack("a pod source lists it")
	case s.gone() && found && (anew || s.DirVanished || !s.Dir.Found()):
		s.comeBack("its directory is there again")
	case anew && s.static():
		s.newLife("its directory was made anew")
	}
	if found {
		s.Dir, s.DirWasAway = node.Dir, false
	}
	s.observeSources()

	absent := node.Dir.absent() && s.Dir.Found()
	if absent && !node.Kubelet.UsesRoot && !s.DirVanished {
		s.DirWasAway = true
	}
	// The Pods API goes on listing a pod for a while after the kubelet has cleaned
	// it up, so a vanished directory outranks it. If someone else took the directory,
	// the kubelet may well keep the pod, and goes by the containers that are left.
	switch {
	case node.inAPI():
	case absent && node.Kubelet.UsesRoot && (byKubelet || !s.has(func(r *Record) bool { return r.isReady() || r.Kind == Container && !r.Lost() })):
		s.DirVanished = true
		s.markGone("its directory has vanished")
	case node.PodsAPI == nil && node.NodeUID != "" && node.NodeUID == s.ListedIn:
		s.markGone("the API server has dropped it")
	case s.deletedUnseen():
		s.DirVanished = true
		s.markGone("it was deleted before the proxy knew it")
	}
}

// deletedUnseen is for an adopted pod whose directory was never seen. The kubelet makes that before the
// first sandbox, and keeps it until the pod is deleted. With no source to agree, someone else may
// have taken it, so the runtime must have nothing left.
func (p *pod) deletedUnseen() bool {
	node := p.node
	adopted := p.Origin != "" && p.Cgroup == "" // only RunPodSandbox tells that
	if !adopted || p.Dir.Found() || !node.Dir.absent() || !node.Kubelet.UsesRoot || node.PodsAPI != nil || p.starting() {
		return false
	}
	if p.newestSandbox() == nil || p.has((*Record).isReady) || p.running() {
		return false
	}
	return node.disowns(p.UID) || !p.has((*Record).isPresent)
}

func (s *step) observeRecords() {
	for r := range s.all {
		switch kubelet := s.node.Kubelet; {
		case r.isMissing() && s.rebootedSince(r):
			s.ended(r)
		case r.Boot == "" && (r.MayRun() || r.Kind == Sandbox && !r.Lost()):
			r.Boot = s.node.Boot
		// A kubelet's endpoint never changes. One that calls now had only not yet begun to.
		case r.cause == unobserved && kubelet.State == KubeletConnected && kubelet.Process == r.BypassedBy:
			r.cause, r.BypassedBy = ownExit, Other
		}
	}
}

func (s *step) observeSources() {
	take := func(l *Listing) {
		s.Namespace, s.Name, s.Origin, s.Owner, s.Spec = l.Namespace, l.Name, l.Origin, l.Owner, &l.Spec
	}
	switch api := s.node.API; {
	case s.node.inAPI():
		take(api)
		s.ListedIn = s.node.NodeUID
		s.observeEnd(api)
		s.observeDeletion(api)
		if s.APIPhase != api.Phase || s.APIReason != api.Reason {
			s.APIPhase, s.APIReason, s.Progress = api.Phase, api.Reason, progress{}
		}
		s.countMisreports(api)
	case api != nil && s.static():
		s.Spec = &api.Spec
	}
	if s.node.PodsAPI != nil {
		take(s.node.PodsAPI)
		s.InPodsAPI = true
	}
	if s.static() {
		s.ListedIn = "" // a manifest may have the UID of a pod that the API server once had
	}
}

// Deleted is the kubelet's own word that it has dropped the pod. It yields to a source that lists it.
// It does not count for a static pod: if the manifest is back at once, the Pods API may tell nothing of that.
type Deleted struct{}

func (Deleted) apply(s *step) {
	if s.node.PodsAPI == nil && !s.node.inAPI() && !s.static() {
		s.markGone("the kubelet has dropped it")
	}
}

// Suspects has the pods that the last sweep of the cgroups found disowned.
type Suspects map[string]bool

// Sweep takes a look at each pod of which only a cgroup is known. The kubelet makes a cgroup before
// anything else, so a pod is an orphan only at the second sweep, with a fresh read of the sources between them.
func (earlier Suspects) Sweep(looks map[string]Observation) (suspects Suspects, orphans []string) {
	suspects = Suspects{}
	for uid, node := range looks {
		switch {
		case !node.disowns(uid):
		case earlier[uid]:
			orphans = append(orphans, uid)
		default:
			suspects[uid] = true
		}
	}
	return suspects, orphans
}

// Orphaned is a pod that [Suspects.Sweep] has returned as an orphan.
type Orphaned struct{}

func (Orphaned) apply(s *step) {
	if len(s.Records) == 0 && !s.starting() && s.node.disowns(s.UID) {
		s.markGone("nothing but its cgroup is left")
	}
}

// markGone begins reclaiming anew: a gone pod has more to give back than a terminal one.
func (s *step) markGone(why string) {
	if !s.gone() {
		s.GoneAt, s.Progress = s.now, progress{}
		s.note("gone", why)
	}
}

func (s *step) markBack(why string) {
	s.absence, s.Progress = absence{}, progress{}
	s.note("back", why)
}

// comeBack ends the state of being gone. A kubelet's pod then begins a new life:
// its manifest has returned, or the API server was restored from a backup.
func (s *step) comeBack(why string) {
	if !s.gone() {
		return
	}
	owned := s.owned()
	if s.DirVanished {
		s.Dir = Dir{}
	}
	s.markBack(why)
	if s.static() {
		s.newLife("its manifest is back")
	} else if owned {
		s.newLife("it is back under its old UID")
	}
}

// newLife spares what is still up of a pod of the API server's, as the kubelet goes on with that.
func (s *step) newLife(why string) {
	if s.startOver(func(r *Record) bool { return s.static() || r.Lost() || r.State == Exited }) {
		s.note(EventNewLife, why)
	}
	s.life = life{Born: s.now}
}

// startOver retires the chosen records, and lifts whatever stood against the pod.
func (s *step) startOver(chosen func(*Record) bool) (wasEvidence bool) {
	s.outcome = outcome{}
	for r := range s.all {
		if chosen(r) {
			r.age = ofEarlierLife
		}
	}
	return s.retire(chosen)
}
