package main

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/check"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func TestInspect(t *testing.T) {
	proxy, at := newProxy(t, stuck), timestamppb.New(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC))
	proxy.change(func() {
		proxy.detail = &adminpb.InspectPodResponse{
			CgroupParent: "/kubepods/podu2", RestartPolicy: "Never",
			Sandboxes: []*adminpb.Record{{Id: "s1", State: "NotReady", Lost: true, Hidden: true}},
			Containers: []*adminpb.Record{
				{Id: "c1", Name: "init", State: "Exited", ExitCode: new(int32(0)), Reason: "Completed", Lost: true,
					Image: "busybox", StartedAt: at, FinishedAt: at, StoppedBy: "kubelet", Message: "bye\x1b[2J"},
				{Id: "c2", Name: "main", Attempt: 1, State: "Created"},
			},
			History: []*adminpb.Event{{Time: at, Kind: "lost", Detail: "container init"}},
		}
	})
	same(t, succeeds(t, "inspect", "stuck"), `
Pod:             batch/stuck
UID:             u2
Owner:           -
Origin:          -
First seen:      -
Restart policy:  Never
Cgroup parent:   /kubepods/podu2
Phase:           Failed
Reason:          -
Cause:           -
Source:          -
Deleted:         yes
Cleanup:         waiting
Tombstones:      0
Refusals:        0

Not cleaned up:
  volumes: busy

Sandboxes:
  ID  ATTEMPT  STATE     RECORD
  s1  0        NotReady  removed

Containers:
  ID  NAME  ATTEMPT  STATE    EXIT  REASON     RECORD
  c1  init  0        Exited   0     Completed  lost
  c2  main  1        Created  -     -          present

Runs:
  NAME  IMAGE    STARTED               FINISHED              STOPPED BY  MESSAGE
  init  busybox  2026-01-02T03:04:05Z  2026-01-02T03:04:05Z  kubelet     bye\x1b[2J
  main  -        -                     -                     -           -

History:
  2026-01-02T03:04:05Z  lost  container init
`)
	check.Contains(t, succeeds(t, "inspect", "stuck", "-o", "json"), `"cgroupParent": "/kubepods/podu2"`, `"exitCode": 0`)
	same(t, fails(t, "inspect", "other"), "cri-ledger: no pod other\n")
	same(t, succeeds(t, "inspect", "other", "--ignore-not-found"), "")
	check.Contains(t, succeeds(t, "inspect", "other", "--ignore-not-found", "-o", "json"), `"pod": null`)
}
