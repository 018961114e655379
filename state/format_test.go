package state

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEveryStateOfARecordSurvivesTheDisk(t *testing.T) {
	p := New("uid", epoch)
	removals := []removal{{}, {visibility: hiddenFromClients}, {visibility: visibleUntilReported, by: "kubelet"}, {visibility: hiddenFromKubelet, by: "kubelet"}}
	for presence := range lost + 1 {
		for start := range startKnown + 1 {
			for i, removal := range removals {
				for _, cause := range []cause{ownExit, stopped, unobserved} {
					p.pod.Records = append(p.pod.Records, Record{
						presence: presence, start: start, removal: removal, cause: cause, BypassedBy: when(cause == unobserved, Caller("kubelet")),
						age: age(i % 3), Boot: "boot", LostAt: 1,
					})
				}
			}
		}
	}
	p.pod.Progress = progress{Since: epoch, Reclaimed: true, Holds: []Hold{because(Unsafe, "a: b").on("c: d"), bypassedHold}}
	p.pod.markForLists()
	again, err := Decode(p.Encode())
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(p.pod.Records, again.pod.Records, cmp.AllowUnexported(Record{}, removal{})); diff != "" {
		t.Errorf("(-written +read)\n%s", diff)
	}
	if diff := cmp.Diff(p.pod.Progress, again.pod.Progress); diff != "" {
		t.Errorf("(-written +read)\n%s", diff)
	}
}

func TestARecordThatFormat2HadAsRolledBackStaysEnded(t *testing.T) {
	p, err := Decode([]byte(`{"uid":"0","records":[{"kind":"container","id":"c1","state":"live","intent":true,"lost":true,"rolledBack":true,"lostAt":7}]}`))
	if err != nil {
		t.Fatal(err)
	}
	asked, _ := p.Record("c1")
	p, _ = Step(p, Policy{}, Observation{}, StatusRead{asked, Status{Kind: Container, ID: "c1", State: Created}}, epoch)
	if got, want := p.Entry(Policy{}).Corrections["c1"].Exit, (&Exit{Code: lostExitCode, Reason: lostReason, FinishedAt: 7}); !cmp.Equal(got, want) {
		t.Errorf("it is shown with %+v, want %+v", got, want)
	}
}

// FuzzDecode demands that whatever loads bears the rules, and is written as what it then is.
func FuzzDecode(f *testing.F) {
	f.Add(pruned(0, 1).Encode())
	f.Add([]byte(`{"uid":"0","records":[{},{"kind":"container","state":"?","lost":true}],"spec":{},"progress":{"next":99}}`))
	f.Add([]byte(`{"uid":"0","origin":"api","records":[{"kind":"container","state":"exited"}],"valves":[{"asks":9}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := Decode(text)
		if err != nil {
			return
		}
		p = after(p, epoch, CallBegan{Call{Verb: RunSandbox}}, CallEnded{})
		p.View(Policy{}, Other, nil)
		p.Next(Policy{}, Try{Task: taskOf(p)}, epoch)
		again, err := Decode(p.Encode())
		if err != nil || again.Summary().Verdict != p.Summary().Verdict {
			t.Fatalf("%v became %v, %v", p.Summary().Verdict, again, err)
		}
	})
}

// The linter keeps I/O and the clock out of the package, but has no rule for this.
func TestTheRulesStartNoGoroutine(t *testing.T) {
	names, _ := filepath.Glob("*.go")
	for _, name := range names {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if _, starts := node.(*ast.GoStmt); starts && !strings.HasSuffix(name, "_test.go") {
				t.Errorf("%s starts one", name)
			}
		}
	}
}
