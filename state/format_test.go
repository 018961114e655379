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
	for presence := range lost + 1 {
		for start := range startKnown + 1 {
			for _, hidden := range []hidden{fromNobody, fromClients, "kubelet"} {
				for _, cause := range []cause{ownExit, stopped, unobserved} {
					p.pod.Records = append(p.pod.Records, Record{
						presence: presence, start: start, hidden: hidden, cause: cause, bypassedBy: when(cause == unobserved, Caller("kubelet")),
						past: true, boot: "boot", lostAt: 1,
					})
				}
			}
		}
	}
	p.pod.markStale()
	again, err := Decode("uid", p.Encode())
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(p.pod.Records, again.pod.Records, cmp.AllowUnexported(Record{})); diff != "" {
		t.Errorf("(-written +read)\n%s", diff)
	}
	if _, err := Decode("other", p.Encode()); err == nil {
		t.Error("one pod's record passed for another's")
	}
}

// FuzzDecode demands that whatever loads bears the rules, and is written as what it then is.
func FuzzDecode(f *testing.F) {
	f.Add(pruned(0, 1).Encode())
	f.Add([]byte(`{"uid":"0","records":[{},{"kind":"container","state":"?","lost":true}],"spec":{},"progress":{"next":99}}`))
	f.Add([]byte(`{"uid":"0","origin":"api","records":[{"kind":"container","state":"exited"}],"valves":[{"asks":9}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := Decode("0", text)
		if err != nil {
			return
		}
		p = after(p, epoch, CallBegan{Call{Verb: RunSandbox}}, CallEnded{})
		p.Nudge(Other)
		p.Plan(Policy{}, nil)
		again, err := Decode("0", p.Encode())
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
