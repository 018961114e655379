package main

import (
	"context"
	"testing"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func (p *fakeProxy) GetLog(_ context.Context, req *adminpb.GetLogRequest) (*adminpb.GetLogResponse, error) {
	return &adminpb.GetLogResponse{Text: []byte(req.GetPod() + " " + req.GetContainer() + p.log)}, nil
}

func TestLogsPrintsWhatTheContainerWrote(t *testing.T) {
	proxy := newProxy(t)
	proxy.change(func() { proxy.log = "\x1b[31m\xff\n" })
	same(t, succeeds(t, "logs", "backup", "-c", "main"), "backup main\x1b[31m\xff\n")
}
