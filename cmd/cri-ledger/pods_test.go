package main

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func same(t *testing.T, got, want string) {
	t.Helper()
	if diff := cmp.Diff(strings.TrimPrefix(want, "\n"), got); diff != "" {
		t.Error(diff)
	}
}

func TestPodsTable(t *testing.T) {
	aged := proto.CloneOf(backup)
	aged.CreatedAt = timestamppb.New(time.Now().Add(-30 * time.Hour))
	aged.ExitCode = new(int32(0))
	newProxy(t, aged, stuck, web)
	same(t, succeeds(t, "pods"), `
UID            NAMESPACE  NAME    PHASE      EXIT  DELETED  CLEANUP  AGE  DETAILS
0123456789abc  batch      backup  Succeeded  0     no       done     30h  all done
u2             batch      stuck   Failed     -     yes      waiting  -    volumes: busy
u3             shop       web     Running    -     no       -        -    -
`)
	check.Contains(t, succeeds(t, "pods", "-o", "wide"), "0123456789abcdef", "2           1         -      api     spec    all done")
	for _, heading := range output.PodHeadings(true)[3:] {
		if heading != "AGE" && heading != "OWNER" {
			check.Contains(t, succeeds(t, "pods", "--help"), "\n     "+heading+" ")
		}
	}
}

func TestPodsDocuments(t *testing.T) {
	proxy := newProxy(t, web)
	same(t, succeeds(t, "pods", "-o", "json"), `
{
  "pods": [
    {
      "uid": "u3",
      "namespace": "shop",
      "name": "web",
      "phase": "Running",
      "reason": "",
      "source": "",
      "origin": "",
      "active": true,
      "gone": false,
      "reclaimed": false,
      "held": [],
      "tombstones": 0,
      "refusals": 0,
      "createdAt": null,
      "left": [],
      "stuck": [],
      "owner": "",
      "running": [],
      "holds": [],
      "reasonCode": "",
      "terminal": false,
      "drained": false,
      "cause": "",
      "causeCode": "",
      "terminating": null
    }
  ]
}
`)
	check.Contains(t, succeeds(t, "pods", "-o", "yaml"), "pods:\n- active: true\n", "  uid: u3\n")
	proxy.set()
	same(t, succeeds(t, "pods", "-o", "json"), "{\n  \"pods\": []\n}\n")
}

func TestPodsFilters(t *testing.T) {
	newProxy(t, backup, stuck, web)
	for args, want := range map[string]string{
		"-n batch":                          "0123456789abcdef\nu2\n",
		"-n bat":                            "",
		"--name ck$":                        "u2\n",
		"--phase failed,Running":            "u2\nu3\n",
		"--phase Failed --phase Running":    "u2\nu3\n",
		"--inactive":                        "0123456789abcdef\nu2\n",
		"--namespace batch --phase Running": "",
	} {
		if got := succeeds(t, strings.Fields("pods -q "+args)...); got != want {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}

func TestPodsTakesAListBeyondGRPCsDefaultLimit(t *testing.T) {
	newProxy(t, &adminpb.Pod{Uid: "big", Reason: strings.Repeat("x", 30<<20)})
	same(t, succeeds(t, "pods", "-q"), "big\n")
}

func TestPodsSaysWhenTheProxyOnlyObserves(t *testing.T) {
	proxy := newProxy(t, backup)
	proxy.change(func() { proxy.mode = "observe" })
	check.Contains(t, start(t, "pods").wantExit(t, 0).stderr.String(), "observe mode")
}

func TestWatchPrintsChangesAcrossARestart(t *testing.T) {
	proxy := newProxy(t, backup, web)
	watch := start(t, "pods", "-q", "--watch")
	check.Eventually(t, "the first list", func() bool { return watch.stdout.String() != "" })

	proxy.server.Stop()
	check.Eventually(t, "a notice", func() bool { return strings.Contains(watch.stderr.String(), "still trying") })
	stopped := proto.CloneOf(web)
	stopped.Phase = "Stopped"
	proxy.set(backup, stuck, stopped)
	proxy.start()
	proxy.awaitLooks()

	watch.interrupt()
	same(t, watch.wantExit(t, 0).stdout.String(), "0123456789abcdef\nu3\nu2\nu3\n")
}

func TestARunningContainerIsNewsOnlyIfThePodIsOver(t *testing.T) {
	held, running := []*adminpb.Hold{{Code: "ContainerRunning", Detail: "in any words"}}, []string{"main"}
	newProxy(t,
		&adminpb.Pod{Uid: "u1", Name: "deleted", Phase: "Running", Active: true, Gone: true, Holds: held, Running: running},
		&adminpb.Pod{Uid: "u2", Name: "web", Phase: "Running", Active: true, Holds: held, Running: running})
	same(t, succeeds(t, "pods"), `
UID  NAMESPACE  NAME     PHASE    EXIT  DELETED  CLEANUP  AGE  DETAILS
u1   -          deleted  Running  -     yes      waiting  -    still running: main
u2   -          web      Running  -     no       -        -    -
`)
}

func TestPodsAndInspectSayWhyAPodEndedAndWhatItWaitsFor(t *testing.T) {
	in := func(d time.Duration) *timestamppb.Timestamp { return timestamppb.New(time.Now().Add(d)) }
	waits := []*adminpb.Wait{{Detail: "a hook"}, {Detail: "a finalizer"}}
	newProxy(t,
		&adminpb.Pod{Uid: "ended", Phase: "Failed", Reason: "code 137", Cause: "OOMKilled"},
		&adminpb.Pod{Uid: "early", Terminating: &adminpb.Terminating{Since: in(-30 * time.Hour), Deadline: in(20*time.Hour + 30*time.Minute), WaitsFor: waits}},
		&adminpb.Pod{Uid: "late", Terminating: &adminpb.Terminating{Since: in(-30 * time.Hour), Deadline: in(-20 * time.Hour), WaitsFor: waits[1:]}})
	check.Contains(t, succeeds(t, "pods"), "  code 137; OOMKilled\n",
		"  Terminating for 30h, deadline in 20h, waits for a hook and a finalizer\n", "  Terminating for 30h, deadline 20h ago, waits for a finalizer\n")
	check.Contains(t, succeeds(t, "inspect", "ended"), "Cause:           OOMKilled\n")
	check.Contains(t, succeeds(t, "inspect", "early"), "Terminating:     since 2", "Z, deadline in 20h, at 2", "Waits for:\n  a hook\n  a finalizer\n")
}
