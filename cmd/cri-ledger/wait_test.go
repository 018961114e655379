package main

import (
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/check"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func TestWaitChecksOnce(t *testing.T) {
	newProxy(t, backup, stuck, web,
		&adminpb.Pod{Uid: "deleted", Phase: "Stopped", Gone: true, Terminal: true},
		&adminpb.Pod{Uid: "deleted-but-running", Phase: "Running", Gone: true, Active: true})
	for args, code := range map[string]int{
		"backup":                             0,
		"stuck":                              124,
		"stuck --for terminal":               0,
		"web --for terminal":                 124,
		"deleted --for terminal":             0,
		"deleted-but-running --for terminal": 124,
		"--all --for terminal":               124,
		"--all --for terminal --inactive":    0,
		"--all -n batch":                     124,
		"--all --name ^backup$":              0,
		"unknown":                            1,
	} {
		t.Run(args, func(t *testing.T) { start(t, strings.Fields("wait --timeout 0 "+args)...).wantExit(t, code) })
	}
}

func TestWaitListsWhatIsHeldAtTheTimeout(t *testing.T) {
	newProxy(t, backup, stuck)
	c := start(t, "wait", "--all", "--timeout", "50ms").wantExit(t, 124)
	check.Contains(t, c.stdout.String(), "stuck", "volumes: busy")
	if strings.Contains(c.stdout.String(), "backup") {
		t.Errorf("a reclaimed pod is listed:\n%s", &c.stdout)
	}
	same(t, c.stderr.String(), "cri-ledger: timed out after 50ms: 1 pod is not reclaimed\n")
}

func TestWaitFollowsTheUIDUntilItsRecordExpires(t *testing.T) {
	proxy := newProxy(t, stuck)
	c := start(t, "wait", "stuck")
	proxy.awaitLooks()
	proxy.set(&adminpb.Pod{Uid: "namesake", Name: "stuck", Reclaimed: true}, stuck)
	proxy.awaitLooks()
	proxy.set(&adminpb.Pod{Uid: "namesake", Name: "stuck", Active: true})
	c.wantExit(t, 0)
}

func TestWaitRidesOutARestart(t *testing.T) {
	proxy := newProxy(t, stuck)
	c := start(t, "wait", "--all")
	proxy.awaitLooks()
	proxy.server.Stop()
	check.Eventually(t, "a notice", func() bool { return strings.Contains(c.stderr.String(), "still trying") })
	proxy.start()
	proxy.awaitLooks()
	proxy.set(backup)
	c.wantExit(t, 0)
}

func TestWaitDoesNotSucceedWithoutAnAnswer(t *testing.T) {
	dir := sandbox(t)
	check.Contains(t, start(t, "wait", "--all", "--timeout", "0").wantExit(t, 124).stderr.String(), dir+"/listen")

	proxy := newProxy(t, stuck)
	c := start(t, "wait", "stuck")
	proxy.awaitLooks()
	c.interrupt()
	check.Contains(t, c.wantExit(t, 1).stderr.String(), "interrupted")
}

func TestWaitSaysWhenNothingMatches(t *testing.T) {
	newProxy(t, stuck)
	check.Contains(t, start(t, "wait", "--all", "-n", "bacth").wantExit(t, 0).stderr.String(), "no pod in the ledger matches")
}

func TestDrainedWaitsForJustThePodsThatAreNot(t *testing.T) {
	stay := []*adminpb.Pod{backup, {Uid: "agent", Name: "agent", Phase: "Running", Active: true, Drained: true}}
	proxy := newProxy(t, stay...)
	succeeds(t, "wait", "--drained", "--timeout", "0")

	for _, p := range []*adminpb.Pod{stuck, web} {
		proxy.set(append(stay[:2:2], p)...)
		out := start(t, "wait", "--drained", "--timeout", "0").wantExit(t, 124).stdout.String()
		if check.Contains(t, out, p.GetName()); strings.Count(out, "\n") != 2 {
			t.Errorf("want only %s in:\n%s", p.GetName(), out)
		}
	}

	proxy.set(stay...)
	proxy.change(func() { proxy.runtimeError = "no answer" })
	check.Contains(t, start(t, "wait", "--drained", "--timeout", "0").wantExit(t, 124).stderr.String(), "no answer")
}

func TestWaitDoesNotJudgeThePodsOfAProxyThatGivesNoCodes(t *testing.T) {
	newProxy(t, &adminpb.Pod{Uid: "u", Phase: "Succeeded", Source: "spec"})
	check.Contains(t, fails(t, "wait", "u", "--for", "terminal"), "systemctl reload cri-ledger")
}

func TestWaitTellsAProgramWhatIsPending(t *testing.T) {
	newProxy(t, backup, stuck)
	same(t, succeeds(t, "wait", "backup", "-o", "json"), "{\n  \"pods\": []\n}\n")
	check.Contains(t, start(t, "wait", "--all", "--timeout", "0", "-o", "json").wantExit(t, 124).stdout.String(), `"name": "stuck"`)
}
