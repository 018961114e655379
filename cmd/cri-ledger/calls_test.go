package main

import (
	"context"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/check"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func (p *fakeProxy) ListCalls(context.Context, *adminpb.ListCallsRequest) (*adminpb.ListCallsResponse, error) {
	return p.calls, nil
}

func TestCalls(t *testing.T) {
	proxy := newProxy(t)
	same(t, succeeds(t, "calls"), "In flight: none\n\nSlow or failed: none\n")
	proxy.change(func() {
		proxy.calls = &adminpb.ListCallsResponse{
			Calls: []*adminpb.Call{{
				Method: "StopContainer", Namespace: "batch", Name: "db", Uid: "u1", Container: "main", Caller: "kubelet",
				Duration: durationpb.New(95300 * time.Millisecond), Stuck: true,
			}},
			Recent: []*adminpb.Call{{
				Method: "PullImage", Image: "app:1", Caller: "crictl[7]", StartedAt: timestamppb.New(time.Now().Add(-30 * time.Hour)),
				Duration: durationpb.New(12345 * time.Microsecond), Count: 3, Error: "no\x1b[2J\nsuch image",
			}},
		}
	})
	same(t, succeeds(t, "calls"), `
In flight:
  METHOD         POD       OF    CALLER   AGE    STATUS
  StopContainer  batch/db  main  kubelet  1m35s  STUCK

Slow or failed:
  METHOD     POD  OF     CALLER     TOOK  BEGAN    TIMES  ERROR
  PullImage  -    app:1  crictl[7]  12ms  30h ago  3      no\x1b[2J\nsuch image
`)
	check.Contains(t, succeeds(t, "calls", "-o", "json"), `"calls": [`, `"method": "StopContainer"`, `"namespace": "batch"`, `"name": "db"`, `"uid": "u1"`, `"startedAt"`)
}
