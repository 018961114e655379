package main

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
)

func TestNoProxy(t *testing.T) {
	dir := sandbox(t)
	contains(t, fails(t, "forget", "backup"), dir+"/listen", "systemctl start cri-ledger")
	contains(t, fails(t, "pods"), dir+"/listen", "no ledger file in "+dir+"/state-dir")

	must(t, os.WriteFile(filepath.Join(dir, "ledger.db"), []byte("junk"), 0o600))
	contains(t, fails(t, "pods", "--state-dir", dir), dir+"/listen", dir+"/ledger.db")
}

func TestEndpointOfAnotherProgram(t *testing.T) {
	socket := filepath.Join(sandbox(t), "other")
	listener, err := net.Listen("unix", socket)
	must(t, err)
	server := grpc.NewServer()
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	contains(t, fails(t, "pods", "--endpoint", socket), socket+" is not the proxy's socket")
}

func TestFlagsGetPastABrokenConfigFile(t *testing.T) {
	proxy := newProxy(t, web)
	must(t, os.WriteFile(os.Getenv("CRI_LEDGER_CONFIG"), []byte("lisen: /a"), 0o600))
	contains(t, fails(t, "pods"), `line 1: unknown key "lisen"`)
	same(t, succeeds(t, "pods", "-q", "--endpoint", proxy.socket, "--state-dir", t.TempDir()), "u3\n")
}
