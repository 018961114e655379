package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/fakefleet"
)

func TestIncidentsOfAllNodesAreOneTable(t *testing.T) {
	r := newRig(t, map[string]fakefleet.Result{
		"a": prints(`{"incidents": [{"time": "2026-01-02T05:00:00Z", "namespace": "batch", "name": "sum", "kind": "wrong result", "prevented": true, "detail": "code 7"}], "harmlessPrunes": 2}`),
		"b": prints(`{"incidents": [{"time": "2026-01-02T03:00:00Z", "namespace": "batch", "name": "pay", "owner": "Job/pay", "kind": "second run", "detail": "\u001b[2J", "later": 1}], "harmlessPrunes": 3}`),
	}, "a", "b")
	stdout, stderr := r.run(0, "incidents")
	same(t, stdout+stderr, `
NODE  TIME                  POD        OWNER    KIND          OUTCOME    DETAIL
b     2026-01-02T03:00:00Z  batch/pay  Job/pay  second run    happened   \x1b[2J
a     2026-01-02T05:00:00Z  batch/sum  -        wrong result  prevented  code 7

Prevented:  0 second runs and 1 wrong result
Happened:   1 second run and 0 wrong results
Harmless:   5 pruned pods

2 of 2 nodes answered.
`)
	stdout, _ = r.run(0, "incidents -o json")
	check.Contains(t, stdout, "{\n  \"incidents\": [\n    {\n      \"node\": \"a\",\n", `"owner": "Job/pay"`, `"harmlessPrunes": 5`, `"unanswered": []`)
}

func TestYAMLSaysWhatJSONDoes(t *testing.T) {
	r := newRig(t, map[string]fakefleet.Result{
		"a": prints(`{"recent": [{"method": "PullImage", "error": "no\n\u009b: image\n\n"}, {"method": "ExecSync"}]}`), "b": prints(`{"recent": [{}]}`),
	}, "a", "b")
	documents := map[string]map[string]any{}
	for _, format := range []string{"json", "yaml"} {
		var document map[string]any
		stdout, _ := r.run(0, "calls -o "+format)
		if err := yaml.Unmarshal([]byte(stdout), &document); err != nil || len(document["recent"].([]any)) != 3 || strings.Contains(stdout, "\u009b") {
			t.Fatalf("%v:\n%s", err, stdout)
		}
		documents[format] = document
	}
	same(t, cmp.Diff(documents["json"], documents["yaml"]), "")
	stdout, _ := r.run(0, "calls")
	check.Contains(t, stdout, "In flight: none\n", "\n  NODE  METHOD ", "\n  a     PullImage ")
}

func TestDoctorShowsWhatIsWrong(t *testing.T) {
	const well = `{"level": "ok", "topic": "runtime", "fact": "answers"}`
	r := newRig(t, map[string]fakefleet.Result{
		"a": prints(`{"findings": [` + well + `]}`),
		"b": {Code: 1, Stderr: "cri-ledger: found 1 fault\n", Stdout: `{"faults": 1, "findings": [` + well + `, {"level": "fault", "topic": "disk", "fact": "is full", "advice": "free it"}]}`},
	}, "a", "b")
	stdout, stderr := r.run(1, "doctor")
	same(t, stdout+stderr, `
b  FAULT  disk  is full
                -> free it
2 of 2 nodes answered.
cri-ledger: found 1 fault
`)
	stdout, _ = r.run(0, "doctor --node a")
	check.Contains(t, stdout, "a  ok  runtime  answers")
	stdout, _ = r.run(1, "doctor -o json")
	check.Contains(t, stdout, `"faults": 1`, `"node": "a"`, `"level": "fault"`)
}

const backup = `{"uid": "0123456789", "namespace": "batch", "name": "backup", "phase": "Failed"}`

func TestADeletedPodIsFoundOnItsNode(t *testing.T) {
	r := newRig(t, map[string]fakefleet.Result{"a": prints("{}"), "b": prints(`{"pod": ` + backup + `}`), "b logs": prints("\x1b[31m\xff\n"), "c": {Code: 1, Stderr: "down"}}, "a", "b", "c")
	stdout, stderr := r.run(0, "inspect -n batch backup")
	check.Contains(t, stdout, "Pod:             batch/backup\n", "Node:            b\n")
	check.Contains(t, stderr, "no answer from c: down")
	stdout, _ = r.run(0, "inspect 01234567 -o json")
	check.Contains(t, stdout, "{\n  \"node\": \"b\",\n  \"pod\": {")
	stdout, _ = r.run(0, "logs batch/backup -c main --node a,b")
	same(t, stdout, "\x1b[31m\xff\n")
	const search = ": cri-ledger inspect --output=json --ignore-not-found -- batch/backup"
	r.wasAsked("a"+search, "b"+search, "b: cri-ledger logs --container=main -- 0123456789")

	_, stderr = r.run(3, "inspect backup --node a,c")
	check.Contains(t, stderr, `no pod "default/backup" was found, but the answer is partial`)
	_, stderr = r.run(1, "inspect backup --node a")
	check.Contains(t, stderr, `no pod "default/backup" is in the ledger of 1 node`)
	r.results["a"] = prints(`{"pod": {"uid": "namesake"}}`)
	_, stderr = r.run(1, "inspect batch/backup")
	check.Contains(t, stderr, "namesake on a, 0123456789 on b")
}

func TestALivePodIsAskedForOnlyOnItsNode(t *testing.T) {
	r := newRig(t, map[string]fakefleet.Result{"b": prints(`{"pod": ` + backup + `}`)}, "a", "b")
	r.Pods = append(r.Pods, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "batch", Name: "backup", UID: "0123456789"}, Spec: corev1.PodSpec{NodeName: "b"}})
	r.run(0, "inspect batch/backup")
	r.wasAsked("b: cri-ledger inspect --output=json --ignore-not-found -- 0123456789")
}

func TestWaitSucceedsOnlyIfEveryNodeSaysSo(t *testing.T) {
	r := newRig(t, map[string]fakefleet.Result{
		"done":         prints(`{"pods": []}`),
		"held":         {Code: 124, Stdout: `{"pods": [` + backup + `]}`, Stderr: "cri-ledger: timed out\n"},
		"held inspect": prints(`{"pod": ` + backup + `}`),
		"down":         {Code: 124, Stderr: "cri-ledger: timed out: the proxy does not answer\n"},
	}, "done", "held", "down")
	stdout, stderr := r.run(0, "wait --drained --node done --timeout 0")
	same(t, stdout+stderr, "")
	r.wasAsked("done: cri-ledger wait --timeout=0s --output=json --drained")

	stdout, stderr = r.run(124, "wait --all --for terminal --owner backup --node done,held --timeout 0")
	check.Contains(t, stdout, "\nheld  0123456789  batch      backup  Failed")
	same(t, stderr, "cri-ledger: timed out after 0s: 1 pod is not terminal\n")
	check.Contains(t, r.asked[0], "--for=terminal --all --owner=backup")

	r.run(124, "wait -n batch backup --node held")
	check.Contains(t, r.asked[1], "--for=reclaimed -- 0123456789")
	_, stderr = r.run(3, "wait --drained --node done,down")
	check.Contains(t, stderr, "no answer from down: timed out: the proxy does not answer")
}
