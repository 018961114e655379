package main

var (
	scripts    = tests{"./state", "TestScripts"}
	simulation = tests{"./shim", "TestSimulation"}
	diskWaits  = tests{"./shim", "ForTheDisk"}
)

func driver(run string) tests { return tests{"./shim", run} }

// Each name says what the mutant gets wrong. The first word is a row of the table of proof, or a group.
var mutants = []mutant{
	// Did this container run?
	{"ran: a start of unknown outcome is no run", "state/record.go",
		" || r.start == startUnknown)", ")", scripts},
	{"ran: the runtime's word is not enough", "state/record.go",
		"(r.State != Created ||", "(r.State != Created && r.boot != \"\" ||", scripts},
	{"ran: a rejected start is a run", "state/call.go",
		"r.start = startFailed", "r.start = startUnknown", scripts},
	{"ran: a broken connection is a rejection", "cri/relay.go",
		"a.peer.Addr == nil", "true", tests{"./cri", "Rejection"}},

	// Has it ended?
	{"ended: an exit status is no proof", "state/record.go",
		"r.State != Exited && r.presence != lost", "r.presence != lost", scripts},
	{"ended: a new boot is no proof", "state/runtime.go",
		"r.boot != p.node.Boot", "false", scripts},
	{"ended: no task and no cgroup is no proof", "state/runtime.go",
		"s.lose(r, runs == No)", "s.lose(r, false)", scripts},
	{"ended: no longer being listed is proof", "state/runtime.go",
		"s.lose(r, runs == No)", "s.lose(r, runs != Yes)", scripts},
	{"ended: no task is proof with no cgroup to look in", "state/runtime.go",
		" && (found.InPod || found.OnNode)", "", scripts},
	{"ended: a cgroup that is not there counts as searched", "shim/ask.go",
		"if tree.Exists(path) {", "if true {", driver("WithNoCgroup")},

	// Was its exit its own?
	{"own exit: a stop that succeeded does not count", "state/call.go",
		"r.cause = stopped", "r.cause = ownExit", scripts},
	{"own exit: a stop that may have succeeded does not count", "state/call.go",
		"in.Outcome != Rejected", "in.Outcome == Done", scripts},
	{"own exit: a rejected stop counts", "state/call.go",
		" && in.Outcome != Rejected", "", scripts},
	{"own exit: the driver does not ask what a failed stop did", "shim/driver.go",
		"effects.Ask...", "effects.Ask[:0]...", driver("AfterAFailedStop")},
	{"own exit: a bypassing kubelet does not count", "state/runtime.go",
		"ownExit && s.bypassing()", "ownExit && false", driver("ByABypassingKubelet")},

	// Is the pod gone?
	{"gone: a synced source is no proof", "state/life.go",
		"node.NodeUID == s.ListedIn", "false", scripts},
	{"gone: a source that is not synced is proof", "state/life.go",
		"node.NodeUID != \"\" && node.NodeUID == s.ListedIn", "s.ListedIn != \"\"", scripts},
	{"gone: an absent directory is no proof", "state/life.go",
		"case absent && node.Kubelet.UsesRoot", "case false && node.Kubelet.UsesRoot", scripts},
	{"gone: an absent directory is proof with no kubelet", "state/life.go",
		"case absent && node.Kubelet.UsesRoot", "case absent", scripts},
	{"gone: an unreadable directory is absent", "state/node.go",
		"d.Pods != FileID{} && ", "", driver("UnreadableKubeletRoot")},

	// Is this a new life?
	{"new life: a pod that was gone goes on with its old one", "state/life.go",
		"s.newLife(\"it is back under its old UID\")", "", scripts},
	{"new life: a directory made anew is none", "state/life.go",
		"case anew && s.static():", "case false:", scripts},
	{"new life: a root that was copied is one", "state/life.go",
		"node.Dir.Pods == s.Dir.Pods && ", "", scripts},
	{"new life: a root that was emptied and restored is one", "state/life.go",
		" && !s.DirMeddled", "", scripts},

	// Was the proxy bypassed?
	{"bypass: a start with no call is none", "state/runtime.go",
		"s.bypassed(r.String())", "", scripts},
	{"bypass: a question that timed out is one", "shim/ask.go",
		"s.unplaced.Store(call, nil)", "", driver("IsNoBypass")},
	{"bypass: no record is made from a request and its reply", "shim/driver.go",
		"made != nil && id != \"\"", "false", driver("NoStatusOfIt")},
	{"bypass: a question ends when its caller stops waiting", "shim/ask.go",
		"context.Background(), answerWait", "ctx, answerWait", driver("SlowInEveryCall")},

	// Has the kubelet seen the evidence?
	{"seen: a status that was read is no proof", "shim/status.go",
		"if before.AwaitsRead(c.caller, id) {", "if false {", driver("HasAValve")},
	{"seen: a list is proof", "state/valve.go",
		"return v.Read && ", "return ", scripts},
	{"seen: another caller's read is proof", "state/valve.go",
		"v.belongsTo(c) && !v.Read", "!v.Read", scripts},

	{"guard: it refuses on evidence that it cannot show", "state/guard.go",
		"return !r.Lost() || !p.owned() || p.shows(r, to)", "return true", scripts},
	{"guard: an init container that is lost during the next initialisation comes back", "state/guard.go",
		"unseen(r) || isInit(r) && !r.MayRun()", "unseen(r) && !isInit(r)", driver("PrunedInit/lost")},
	{"guard: a hidden init container comes back", "state/evidence.go",
		"r.past, wasEvidence = true,", "r.past, wasEvidence = !r.Lost(),", driver("PrunedInit/hidden")},
	{"valve: all callers share one", "state/valve.go",
		"v.Caller == c && v.Kubelet == (c != Other)", "true", scripts},
	{"valve: crictl has one for a kubelet's pod", "state/guard.go",
		" && s.mayBeKubelet(c.Caller)", "", driver("HasAValve")},
	{"valve: any client overrules a spec", "state/guard.go",
		"c.Caller != Other {\n\t\t\ts.Overruled", "true {\n\t\t\ts.Overruled", scripts},
	{"reclaim: it goes on beside a bypassing kubelet", "state/plan.go",
		"case p.bypassing():", "case false:", driver("WhileAKubeletBypasses")},

	// Each wait for the disk: where a rule asks for it, and where the driver carries it out.
	{"disk: start", "state/guard.go",
		"s.sync(BeforeForwarding) // the intent", "//", diskWaits},
	{"disk: rejected start", "state/call.go",
		"s.sync(BeforeReplying) // or a crash", "//", diskWaits},
	{"disk: rejected start whose record is lost", "state/call.go",
		"lost, true\n\t\ts.sync(BeforeReplying)", "lost, true", diskWaits},
	{"disk: stop", "state/call.go",
		"s.sync(BeforeForwarding)", "", diskWaits},
	{"disk: second stop", "state/call.go",
		"if runs || hooked {", "if (runs || hooked) && r.cause == ownExit {", diskWaits},
	{"disk: removal", "state/evidence.go",
		"s.sync(BeforeForwarding)", "", diskWaits},
	{"disk: exit", "state/runtime.go",
		"s.sync(BeforeReplying)\n\tr.boot", "r.boot", diskWaits},
	{"disk: lost container that may still run", "state/runtime.go",
		"case news:\n\t\ts.sync(BeforeReplying)", "", diskWaits},
	{"disk: sandbox that retires evidence", "state/guard.go",
		"}) || !s.Born", "}); !s.Born", diskWaits},
	{"disk: sandbox that begins a new life", "state/guard.go",
		"!s.Born.Equal(born)", "born.IsZero()", diskWaits},
	{"disk: container that retires evidence", "state/guard.go",
		"s.retire(s.unseenBy(c.Caller)) {", "s.retire(s.unseenBy(c.Caller)) && false {", diskWaits},
	{"disk: forget and seal", "state/operator.go",
		"s.sync(BeforeReplying)", "", diskWaits},
	{"disk: cgroup found", "state/progress.go",
		"s.sync(BeforeForwarding)", "", diskWaits},
	{"disk: flush before forwarding", "shim/driver.go",
		"s.ledger.Flush()", "", diskWaits},
	{"disk: flush before a unary reply", "shim/route.go",
		"s.flushOwed(c)", "", diskWaits},
	{"disk: flush before a stream's tombstones", "shim/list.go",
		"s.flushOwed(c)", "", diskWaits},
	{"disk: flush before an event", "shim/watch.go",
		"s.flushOwed(c)", "", diskWaits},
	{"disk: flush before an order's reply", "shim/admin.go",
		"s.ledger.FlushOwed(p.UID())", "", diskWaits},
	{"disk: nothing is owed for one pod", "internal/store/ledger.go",
		"e.owed.Store(change)", "", diskWaits},
	{"disk: nothing is owed for a list", "internal/store/ledger.go",
		"l.owe(change)", "", diskWaits},

	// Calls outlive their callers.
	{"cut: a start ends with its caller", "shim/carry.go",
		"else if !s.cfg.Observe", "else if false", driver("OutlivesItsCaller")},
	{"cut: a start with a postStart hook goes on", "shim/driver.go",
		"p.HasPostStart(about.Target)", "false", driver("OutlivesItsCaller")},
	{"cut: a start that nobody heard of leaves no trace", "shim/carry.go",
		"outcome == state.Done &&", "false &&", driver("NoSecondContainer")},
	{"cut: a hook leaves no trace", "cri/record.go",
		"r.GetTimeout() == 0", "false", driver("FailOnceAfterACut")},
	{"cut: a stop that was only forwarded is an own exit", "shim/carry.go",
		"s.step(p.UID(), unwatched)", "_ = unwatched", driver("OnlyForwarded")},

	// Every pod ends, with its true result.
	{"result: a removed container is out of sight at once", "state/evidence.go",
		" && !r.arriving", "", scripts},
	{"result: a container that may run does not keep its pod from failing", "state/stranded.go",
		"|| p.running() ", "", scripts},
	{"result: a created container is removed from a ready sandbox", "state/stranded.go",
		"sandbox.State == Exited", "true", scripts},
	{"result: a half-started pod hangs", "shim/upkeep.go",
		"len(repairs.NeverStarted) > 0", "false", simulation},

	// The simulation must catch these with no help from a directed test.
	{"simulation: the sandbox guard never refuses", "state/guard.go",
		"o != nil && !c.Pod.Ignore", "false && !c.Pod.Ignore", simulation},
	{"simulation: active ignores running containers", "state/phase.go",
		"p.starting() || p.running()", "p.starting()", simulation},
	{"simulation: tombstones change their exit codes", "state/evidence.go",
		"t.ExitCode, t.Reason, _ = r.Result()", "_, t.Reason, _ = r.Result()\nt.ExitCode++", simulation},
}
