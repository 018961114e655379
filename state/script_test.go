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
		for _, e := range p.news {
			if slices.Contains(Decisions, e.Kind) {
				fmt.Fprintf(&out, "> [%s] %s\n", e.Kind, e.Detail)
			}
		}
		p.news = nil
	}
	return out.String()
}

type player struct {
	*sim
	t *testing.T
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
	case "pod": // pod api|file|crictl [run-once] [ignore] [observe]
		p.sim = newSim(Identity{
			Origin: Origin(strings.TrimPrefix(args[0], "crictl")), Seen: "1",
			RunOnce: slices.Contains(args, "run-once"), Ignore: slices.Contains(args, "ignore"),
		})
		p.observe = slices.Contains(args, "observe")
	case "kubelet", "kubelet2", "crictl":
		return p.call(Caller(strings.TrimPrefix(verb, "crictl")), args[0], args[1:])
	case "runtime":
		p.behindTheProxy(args[0], args[1:])
	case "dir", "api", "mirror", "pods-api":
		p.see(verb, args)
		p.survey()
	case "seen":
		p.request.Seen = args[0]
	case "relist":
		p.relist()
	case "adopt":
		p.update(func(pod *Pod) { pod.Adopt(*p.has(args[0]), nil) })
	case "restart-proxy":
		p.restartProxy()
	case "forget":
		p.update((*Pod).Forget)
	case "seal":
		p.update((*Pod).Seal)
	case "reclaimed":
		p.update(func(pod *Pod) { pod.Advance(Reclaimed, nil, nil) })
	case "clock":
		d, err := time.ParseDuration(args[0])
		if err != nil {
			p.t.Fatal(err)
		}
		p.now = p.now.Add(d)
	case "phase":
		return p.phase()
	default:
		p.t.Fatalf("unknown event %q", verb)
	}
	return ""
}

func (p *player) call(by Caller, verb string, args []string) string {
	var (
		id      string
		refusal *Refusal
	)
	switch verb {
	case "run": // ATTEMPT
		id, refusal = p.run(by, uint32(p.number(args[0])))
	case "create": // SANDBOX NAME
		id, refusal = p.createContainer(by, args[0], args[1])
	case "start": // SANDBOX NAME
		id, refusal = p.start(by, args[0], args[1])
	case "stop": // ID EXIT-CODE
		p.stop(by, args[0], int32(p.number(args[1])))
	case "begin-stop":
		p.update(func(pod *Pod) { pod.Stop(args[0], by) })
	case "remove":
		p.remove(by, args[0])
	case "fail-to-remove":
		p.update(func(pod *Pod) { pod.Remove(args[0], by); pod.Removed(args[0], false) })
	case "list":
		return describe(p.list(by))
	default:
		p.t.Fatalf("unknown call %q", verb)
	}
	if refusal != nil {
		return "refused"
	}
	return id
}

func (p *player) behindTheProxy(verb string, args []string) {
	switch verb {
	case "exit": // ID CODE
		p.exit(args[0], int32(p.number(args[1])))
	case "lose": // [ID...]
		p.lose(func(r Record) bool { return len(args) == 0 || slices.Contains(args, r.ID) })
	case "run": // ATTEMPT
		p.create(Record{Kind: Sandbox, Attempt: uint32(p.number(args[0])), Reading: Reading{State: Live}})
	case "start": // SANDBOX NAME
		p.create(Record{Kind: Container, SandboxID: args[0], Name: args[1], Reading: Reading{State: Live}})
	default:
		p.t.Fatalf("unknown event %q in the runtime", verb)
	}
}

// see takes "dir PODS-INODE POD-INODE", or a source followed by "down", "drops",
// "other-node", or a policy and any of main=, init=, sidecar=, phase=, reason= and own-rules.
func (p *player) see(source string, args []string) {
	if source == "dir" {
		p.sight.Dir = Dir{Pods: FileID{Inode: uint64(p.number(args[0]))}, Pod: FileID{Inode: uint64(p.number(args[1]))}}
		return
	}
	l := &Listing{Namespace: "ns", Name: "pod", Origin: p.request.Origin, Mirror: source == "mirror", Spec: Spec{Policy: RestartPolicy(args[0])}}
	for _, arg := range args[1:] {
		key, value, _ := strings.Cut(arg, "=")
		map[string]func(){
			"main":      func() { l.Spec.Main = strings.Split(value, ",") },
			"init":      func() { l.Spec.Init = strings.Split(value, ",") },
			"sidecar":   func() { l.Spec.Sidecars = strings.Split(value, ",") },
			"own-rules": func() { l.Spec.OwnRules = true },
			"phase":     func() { l.Phase = Phase(value) },
			"reason":    func() { l.Reason = value },
		}[key]()
	}
	roster := map[string]string{"down": "", "other-node": "other", "drops": "node"}
	id, unlisted := roster[args[0]]
	if unlisted {
		l = nil
	} else {
		id = "node"
	}
	if source == "pods-api" {
		p.sight.Local = l
	} else {
		p.sight.Roster, p.sight.API = id, l
	}
}

func (p *player) phase() string {
	v := p.pod.Verdict()
	words := []string{fmt.Sprintf("%s by %s (%s)", v.Phase, v.Source, v.Reason)}
	inactive := !p.pod.Active()
	for _, f := range []struct {
		name string
		set  bool
	}{
		{"active", !inactive},
		{"inactive", inactive},
		{"gone", p.pod.Gone()},
		{"loses its records", inactive && p.pod.LosesRecords()},
		{"the kubelet keeps its volumes", inactive && p.pod.KubeletKeeps()},
		{"reclaimed", p.pod.Reclaimed()},
		{"expired", p.pod.Expired(p.now, 24*time.Hour, p.observe)},
	} {
		if f.set {
			words = append(words, f.name)
		}
	}
	return strings.Join(words, ", ")
}

// describe prints a list. A dagger marks a tombstone.
func describe(records []Record) string {
	if len(records) == 0 {
		return "nothing"
	}
	var words []string
	for _, r := range records {
		word := strings.TrimSuffix(r.ID+":"+r.Name, ":")
		if r.Lost {
			word = "†" + word
		}
		switch {
		case r.Kind == Container && r.State == Exited:
			word += fmt.Sprint("=", r.ExitCode)
		case r.State != Live:
			word += "=" + string(r.State)
		}
		if r.Kind == Container && r.Lost && r.LogPath == "" {
			word += "(no log)"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
