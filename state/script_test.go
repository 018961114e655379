package state

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata")

// TestScripts plays testdata/*.script. Each story in one begins with "pod".
// A line is an event, and the lines after it that begin with ">" are what it
// must print: its answer, then any decisions.
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.script")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".script"), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			got := play(t, string(want))
			if *update {
				if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(string(want), got); diff != "" {
				t.Errorf("(-want +got)\n%s", diff)
			}
		})
	}
}

func play(t *testing.T, script string) string {
	var out strings.Builder
	p := &player{t: t}
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, ">") {
			continue
		}
		out.WriteString(line)
		words := strings.Fields(line)
		if len(words) == 0 || words[0] == "#" {
			continue
		}
		if answer := p.do(words[0], words[1:]); answer != "" {
			fmt.Fprintln(&out, ">", answer)
		}
		for _, e := range p.decisions {
			fmt.Fprintf(&out, "> [%s] %s\n", e.Kind, e.Detail)
		}
		p.decisions = nil
	}
	return out.String()
}

func (p *player) number(word string) int {
	n, err := strconv.Atoi(word)
	if err != nil {
		p.t.Fatal(err)
	}
	return n
}

func (p *player) do(verb string, args []string) string {
	switch verb {
	case "pod": // api|file|crictl [run-once] [ignore] [observe] [keep-volumes] [grace]
		p.begin(Identity{
			Origin:  Origin(strings.TrimPrefix(args[0], "crictl")),
			RunOnce: slices.Contains(args, "run-once"), Ignore: slices.Contains(args, "ignore"),
		})
		p.policy.Observe, p.policy.KeepVolumes = slices.Contains(args, "observe"), slices.Contains(args, "keep-volumes")
		p.policy.Grace = when(slices.Contains(args, "grace"), 30*time.Second)
	case "kubelet", "kubelet2", "crictl":
		return p.call(Caller(strings.TrimPrefix(verb, "crictl")), args[0], args[1:])
	case "runtime":
		p.behindTheProxy(args[0], args[1:])
	case "dir", "api", "mirror", "pods-api", "node", "search":
		p.see(verb, args)
		p.step(Tick{})
	case "shim": // ID CODE [oom|oom-in-pod] [hung]
		oom := when(slices.Contains(args, "oom"), Yes) + when(!slices.Contains(args, "oom") && !slices.Contains(args, "oom-in-pod"), No)
		p.sync = p.step(Ended{ID: args[0], Code: int32(p.number(args[1])), At: p.now, OOMKilled: oom, ShimHung: slices.Contains(args, "hung")}).Sync
		return p.barrier()
	case "watched":
		watched := p.watched
		p.watched = nil
		return fmt.Sprint(watched)
	case "dropped": // by the kubelet
		p.step(Deleted{})
	case "seen":
		p.seen = args[0]
	case "relist":
		p.relist()
	case "status": // ID
		p.reread(*p.pod.pod.record(args[0]))
	case "adopt": // ID [started] [stopped]
		status := *p.has(args[0])
		p.step(Adopted{Status: status, Pod: when(status.Kind == Sandbox, &p.identity), Started: slices.Contains(args, "started"), Stopped: slices.Contains(args, "stopped")})
	case "repair":
		repairs := p.next(Try{})
		for i := range repairs.NeverStarted {
			repairs.NeverStarted[i].CreatedAt, repairs.NeverStarted[i].Wire = p.now.UnixNano(), []byte("status")
		}
		p.step(NeverStarted{repairs.NeverStarted})
		for _, r := range repairs.Discard {
			p.beginCall(Call{Verb: Remove, Target: r.ID, Discard: true})
			p.behindTheProxy("lose", []string{r.ID})
			p.endCall(CallEnded{Outcome: Done})
		}
	case "restart-proxy":
		p.restartProxy()
	case "forget":
		p.step(Forget{Force: true})
	case "seal":
		p.step(Seal{Force: true})
	case "evict":
		p.step(TombstonesEvicted{})
	case "reclaimed":
		p.turn(nil)
	case "plan": // [HOLDING...]
		actions, holds := p.pod.pod.plan(p.policy, Try{Holdings: holdings(args)})
		return fmt.Sprint("act on ", actions, ", hold ", holds)
	case "try": // [HOLDING...], all of which are there before and after
		p.step(p.try(holdings(args)))
		return strings.Join(p.held(func(Hold) bool { return true }), "; ")
	case "turn": // [HOLDING...], each of which goes when it is released
		return strings.Join(p.turn(holdings(args)), ", ")
	case "due":
		at := p.next(Try{}).At
		return when(at.IsZero(), "never") + when(!at.IsZero(), fmt.Sprint("in ", max(0, at.Sub(p.now)).Round(100*time.Millisecond)))
	case "answered":
		p.step(Answered{})
	case "attached": // [SANDBOX...]
		p.step(Attached{args})
	case "held":
		return fmt.Sprint("held ", p.held(func(Hold) bool { return true }), ", stuck ", p.held(func(h Hold) bool { return h.Stuck }))
	case "codes":
		s := p.pod.Summary()
		codes := []string{s.Code, when(s.Terminal, "terminal"), when(s.Drained, "drained")}
		for _, h := range s.Holds {
			codes = append(codes, "held by "+string(h.Code))
		}
		return strings.Join(slices.DeleteFunc(codes, func(code string) bool { return code == "" }), ", ")
	case "address": // SANDBOX [runtime=|exists=|used=|task= yes or ?]..., each of which is otherwise no
		answer := func(key string) Answer {
			if slices.Contains(args, key+"=?") {
				return Maybe
			}
			return map[bool]Answer{true: Yes, false: No}[slices.Contains(args, key+"=yes")]
		}
		why := p.pod.pod.whyKeeps(Attachment{
			SandboxID: args[0], InRuntime: answer("runtime"), NamespaceExists: answer("exists"), NamespaceUsed: answer("used"),
			Processes: Processes{Task: answer("task"), InPod: !slices.Contains(args, "no-cgroup")},
		}, p.policy)
		return when(why == noHold, "release it") + why.Detail
	case "clock":
		d, err := time.ParseDuration(args[0])
		if err != nil {
			p.t.Fatal(err)
		}
		p.now = p.now.Add(d)
		p.step(Tick{})
	case "api-clock": // SECONDS by which it is ahead
		p.apiSkew = time.Duration(p.number(args[0])) * time.Second
	case "phase":
		return p.phase()
	case "incidents":
		p.step(Try{})
		var lines []string
		for _, in := range p.pod.Summary().Incidents {
			lines = append(lines, fmt.Sprintf("%s%s: %s", in.Harm, when(in.Prevented, " prevented")+when(in.JobRetries, ", and a retry"), in.Detail))
		}
		return strings.Join(lines, "; ") + when(lines == nil, "none"+when(p.pod.Summary().Pruned, ", though pruned"))
	case "reasons":
		var reasons []string
		for r := range p.pod.Records() {
			reasons = append(reasons, r.Reason)
		}
		return strings.TrimSpace(strings.Join(reasons, " "))
	case "events": // the Kubernetes Events since they were last asked for
		posts := p.posts
		p.posts = nil
		return fmt.Sprint(posts)
	case "pull", "hook": // IMAGE [recorded] [token], or CONTAINER COMMAND; then [sent]
		c := LongCall{Image: args[0], Recorded: slices.Contains(args, "recorded"), TokenProvider: slices.Contains(args, "token")}
		if verb == "hook" {
			c = LongCall{HookCommand: HookCommand{args[0], DigestOf(args[1:2])}}
		}
		in, effects := InVain{c, slices.Contains(args, "sent")}, Effects{}
		if p.pod.IsInVain(in, p.now) {
			effects = p.step(in)
		}
		return when(effects.Refusal == nil, "waits") + when(effects.Refusal != nil && effects.Excused, "succeeds")
	case "rereads": // whether a refusal has asked for a fresh read from the API server
		return fmt.Sprint(p.rereads)
	case "cause":
		cause := p.pod.Cause()
		return strings.TrimSuffix(cause.Code+": "+cause.Detail, ": ") + when(cause == Cause{}, "none")
	case "terminating": // [MOUNTED-VOLUME...]
		t := p.pod.Terminating(func() []string { return args })
		if t == nil {
			return "no"
		}
		parts := []string{fmt.Sprintf("for %s, deadline in %s", p.now.Sub(t.Since).Round(time.Second), t.Deadline.Sub(p.now).Round(time.Second))}
		for _, w := range t.WaitsFor {
			parts = append(parts, fmt.Sprintf("%s: %s", w.Code, w.Detail))
		}
		return strings.Join(parts, "; ")
	case "results":
		var lines []string
		for _, r := range slices.AppendSeq(p.pod.Summary().Removed, p.pod.Records()) {
			if code, _, ended := r.Result(); ended && !r.Past() {
				lines = append(lines, fmt.Sprint(r.Name, "=", code, when(r.StoppedBy != "", " stopped by "+r.StoppedBy)))
			}
		}
		if code := p.pod.Summary().ExitCode; code != nil {
			return fmt.Sprint(lines, " exit ", *code)
		}
		return fmt.Sprint(lines)
	default:
		p.t.Fatalf("unknown event %q", verb)
	}
	return ""
}

func (p *player) held(match func(Hold) bool) (texts []string) {
	for _, h := range p.pod.Summary().Holds {
		if match(h) && h.Code != LeftToKubelet {
			texts = append(texts, h.String())
		}
	}
	return texts
}

// holdings takes words such as volumes=tmp, volumes=csi,mounted,foreign, cgroup=pod,shared and, for a failed look, remnants=?.
func holdings(words []string) Holdings {
	all := Holdings{}
	for _, action := range Actions() {
		all[action] = nil
	}
	for _, word := range words {
		action, rest, _ := strings.Cut(word, "=")
		parts := strings.Split(rest, ",")
		all[Action(action)] = append(all[Action(action)], Holding{
			Name: parts[0], Mounted: slices.Contains(parts, "mounted"), Foreign: slices.Contains(parts, "foreign"), Unseen: slices.Contains(parts, "unseen"),
			SharedWith: when(slices.Contains(parts, "shared"), "ns/other"),
		})
		if rest == "?" {
			delete(all, Action(action))
		}
	}
	return all
}

var outcomes = map[string]Outcome{"done": Done, "rejected": Rejected, "unanswered": NoAnswer, "abandoned": Abandoned}

func (p *player) call(by Caller, verb string, args []string) (answer string) {
	verbs := map[string]Verb{"start": StartContainer, "stop": Stop, "remove": Remove}
	switch verb {
	case "run": // ATTEMPT
		return p.makeRecord(Call{Verb: RunSandbox, Caller: by, Pod: p.identity, ConfigSeen: p.seen, Cgroup: "/pod", Attempt: uint32(p.number(args[0]))})
	case "create": // SANDBOX NAME
		return p.makeRecord(Call{Verb: CreateContainer, Caller: by, Target: args[0], Name: args[1]})
	case "start": // SANDBOX NAME
		id := p.call(by, "create", args)
		if id == refused || !p.beginCall(Call{Verb: StartContainer, Caller: by, Target: id}) {
			return refused
		}
		p.has(id).State = Running
		p.endCall(CallEnded{Outcome: Done})
		return id
	case "stop": // ID EXIT-CODE
		p.beginCall(Call{Verb: Stop, Caller: by, Target: args[0]})
		p.exit(args[0], int32(p.number(args[1])))
		p.endCall(CallEnded{Outcome: Done})
	case "remove": // ID [log-kept]
		p.beginCall(Call{Verb: Remove, Caller: by, Target: args[0], LogKept: slices.Contains(args, "log-kept")})
		p.runtime = slices.DeleteFunc(p.runtime, func(s Status) bool { return s.ID == args[0] || s.SandboxID == args[0] })
		p.endCall(CallEnded{Outcome: Done})
	case "begin": // start|stop|remove ID, which prints what must wait for the disk
		if !p.beginCall(Call{Verb: verbs[args[0]], Caller: by, Target: args[1]}) {
			return refused
		}
		return p.barrier()
	case "end": // OUTCOME [fan-out-unanswered], of the latest call in flight
		p.endCall(CallEnded{Outcome: outcomes[args[0]], FanOutUnanswered: len(args) > 1})
		return p.barrier()
	case "list", "read", "collect-images": // a read is a list and the status of each entry, and the last is that for containers alone
		return p.list(by, func(s Status) bool { return verb == "read" || verb == "collect-images" && s.Kind == Container })
	default:
		p.t.Fatalf("unknown call %q", verb)
	}
	return ""
}

func (p *player) barrier() string {
	return map[Barrier]string{BeforeForwarding: "sync before forwarding", BeforeReplying: "sync before replying"}[p.sync]
}

func (p *player) behindTheProxy(verb string, args []string) {
	switch verb {
	case "exit": // ID CODE [REASON]
		if p.exit(args[0], int32(p.number(args[1]))); len(args) > 2 {
			p.has(args[0]).Reason = args[2]
		}
	case "lose": // [ID...]
		p.runtime = slices.DeleteFunc(p.runtime, func(s Status) bool {
			p.forgotten[s.ID] = s
			return len(args) == 0 || slices.Contains(args, s.ID)
		})
	case "forgets": // exit|start ID
		status := p.has(args[1])
		if status.State, status.ExitCode, status.Reason = Exited, lostExitCode, lostReason; args[0] == "start" {
			status.State, status.ExitCode, status.Reason = Created, 0, ""
		}
	case "unknown": // ID
		p.has(args[0]).State = Unknown
	case "runs": // ID
		p.has(args[0]).State = Running
	case "find": // ID
		p.runtime = append(p.runtime, p.forgotten[args[0]])
	case "run": // ATTEMPT
		p.create(Status{Kind: Sandbox, Attempt: uint32(p.number(args[0])), State: Running})
	case "start": // SANDBOX NAME [restarted]
		p.create(Status{Kind: Container, SandboxID: args[0], Name: args[1], State: Running, Attempt: when(slices.Contains(args, "restarted"), uint32(1))})
	default:
		p.t.Fatalf("unknown event %q in the runtime", verb)
	}
}

func (p *player) see(what string, args []string) {
	switch what {
	case "dir": // PODS-INODE POD-INODE
		p.node.Dir = Dir{Pods: FileID{Inode: uint64(p.number(args[0]))}, Pod: FileID{Inode: uint64(p.number(args[1]))}}
	case "node": // reboots, or a state of the kubelet and its name, [other-root]
		if args[0] == "reboots" {
			p.node.Boot += "'"
			return
		}
		states := map[string]KubeletState{"stopped": KubeletStopped, "bypassing": KubeletBypassing, "connected": KubeletConnected}
		p.node.Kubelet = Kubelet{State: states[args[0]], UsesRoot: args[0] != "stopped" && !slices.Contains(args, "other-root")}
		if len(args) > 1 {
			p.node.Kubelet.Process = Caller(args[1])
		}
	case "search": // [task|no-task] [in-pod|on-node] [./CGROUP...]
		p.processes = Processes{
			Task:  when(slices.Contains(args, "task"), Yes) + when(slices.Contains(args, "no-task"), No),
			InPod: slices.Contains(args, "in-pod"), OnNode: slices.Contains(args, "on-node"),
			Cgroups: slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg[0] != '.' }),
		}
	default:
		p.seeSource(what, args)
	}
}

// seeSource takes "synced", "down", "drops", "other-node", or a policy and any of main=, init=, sidecar=, post-start=, pre-stop=, probed=,
// origin=, owner=, phase=, reason=, message=, disruption=, deleted=GRACE, finalizer=, main-exit=, debug=, grace=, own-rules, restarts-all and pull-secrets.
// Each container's image has its name, and each postStart hook runs the command "post-start".
func (p *player) seeSource(source string, args []string) {
	if args[0] == "synced" {
		p.node.PodsAPISynced = true
		return
	}
	l := &Listing{Namespace: "ns", Name: "pod", Origin: p.identity.Origin, Mirror: source == "mirror", Spec: Spec{Policy: RestartPolicy(args[0]), Images: map[string]string{}}}
	for _, arg := range args[1:] {
		key, value, _ := strings.Cut(arg, "=")
		map[string]func(){
			"main":         func() { l.Spec.Main = strings.Split(value, ",") },
			"init":         func() { l.Spec.Init = strings.Split(value, ",") },
			"sidecar":      func() { l.Spec.Sidecars = strings.Split(value, ",") },
			"post-start":   func() { l.Spec.PostStart = strings.Split(value, ",") },
			"grace":        func() { l.Spec.Grace = time.Duration(p.number(value)) * time.Second },
			"debug":        func() { l.Spec.Images[value] = value },
			"pull-secrets": func() { l.Spec.PullSecrets = true },
			"own-rules":    func() { l.Spec.OwnRules = true },
			"restarts-all": func() { l.Spec.RestartsAll = true },
			"phase":        func() { l.Phase = Phase(value) },
			"origin":       func() { l.Origin = Origin(value) },
			"owner":        func() { l.Owner = value },
			"deleted": func() {
				since := p.now.Add(p.apiSkew)
				l.Deletion = Deletion{Since: since, Deadline: since.Add(time.Duration(p.number(value)) * time.Second)}
			},
			"message":    func() { l.Message = value },
			"disruption": func() { l.Disruption = Cause{value, "its message"} },
			"finalizer":  func() { l.Finalizers = strings.Split(value, ",") },
			"pre-stop":   func() { l.Spec.PreStop = strings.Split(value, ",") },
			"probed":     func() { l.Spec.Probed = strings.Split(value, ",") },
			"reason":     func() { l.Reason = value },
			"main-exit":  func() { l.ExitCodes = map[string]int32{"main": int32(p.number(value))} },
		}[key]()
	}
	for _, name := range slices.Concat(l.Spec.Init, l.Spec.Sidecars, l.Spec.Main) {
		l.Spec.Images[name] = name
	}
	for _, name := range l.Spec.PostStart {
		l.Spec.PostStartCommands = append(l.Spec.PostStartCommands, HookCommand{name, DigestOf([]string{"post-start"})})
	}
	node, unlisted := map[string]string{"down": "", "other-node": "other", "drops": "node"}[args[0]]
	if unlisted {
		l = nil
	} else {
		node = "node"
	}
	if source == "pods-api" {
		p.node.PodsAPI = l
	} else {
		p.node.NodeUID, p.node.API = node, l
	}
}

func (p *player) phase() string {
	s := p.pod.Summary()
	actions, _ := p.pod.pod.plan(Policy{}, Try{Holdings: holdings([]string{"containers=any", "volumes=any"})})
	words := []string{
		fmt.Sprintf("%s by %s (%s)", s.Phase, s.Source, s.Reason),
		when(s.Active, "active"), when(!s.Active, "inactive"), when(s.Gone, "gone"),
		when(slices.Contains(actions, RemoveRecords), "loses its records"),
		when(actions != nil && s.Owned && !slices.Contains(actions, TearDownVolumes), "the kubelet keeps its volumes"),
		when(s.Reclaimed, "reclaimed"), when(p.next(Try{}).Expired, "expired"),
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), ", ")
}
