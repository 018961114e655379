package main

import (
	"context"
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/check"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func (p *fakeProxy) ListIncidents(context.Context, *adminpb.ListIncidentsRequest) (*adminpb.ListIncidentsResponse, error) {
	return p.incidents, nil
}

func TestIncidents(t *testing.T) {
	proxy := newProxy(t)
	proxy.change(func() {
		proxy.incidents = &adminpb.ListIncidentsResponse{HarmlessPrunes: 14, Incidents: []*adminpb.Incident{
			{Namespace: "batch", Name: "pay", Owner: "Job/pay", Kind: "second run", Detail: "again"},
			{Namespace: "batch", Name: "sum", Kind: "wrong result", Prevented: true, Detail: "code 7"},
		}}
	})
	same(t, succeeds(t, "incidents"), `
TIME  POD        OWNER    KIND          OUTCOME    DETAIL
-     batch/pay  Job/pay  second run    happened   again
-     batch/sum  -        wrong result  prevented  code 7

Prevented:  0 second runs and 1 wrong result
Happened:   1 second run and 0 wrong results
Harmless:   14 pruned pods
`)
}

func TestIncidentsCountsEachPodThatAJobRetries(t *testing.T) {
	proxy, wrong := newProxy(t), &adminpb.Incident{Uid: "u1", Kind: "wrong result", JobRetries: true}
	proxy.change(func() { proxy.incidents = &adminpb.ListIncidentsResponse{Incidents: []*adminpb.Incident{wrong, wrong}} })
	check.Contains(t, succeeds(t, "incidents"), "0 second runs and 2 wrong results, which made Jobs retry 1 pod that had succeeded\n")
}
