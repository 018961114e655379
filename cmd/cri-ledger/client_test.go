package main

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

func TestNoProxy(t *testing.T) {
	dir := sandbox(t)
	check.Contains(t, fails(t, "forget", "backup"), dir+"/listen", "systemctl start cri-ledger")
	check.Contains(t, fails(t, "pods"), dir+"/listen", "no ledger file in "+dir+"/state-dir")

	check.Must(t, os.WriteFile(filepath.Join(dir, "ledger.db"), []byte("junk"), 0o600))
	check.Contains(t, fails(t, "pods", "--state-dir", dir), dir+"/listen", dir+"/ledger.db")
}

func TestEndpointOfAnotherProgram(t *testing.T) {
	socket := filepath.Join(sandbox(t), "other")
	listener, err := net.Listen("unix", socket)
	check.Must(t, err)
	server := grpc.NewServer()
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	check.Contains(t, fails(t, "pods", "--endpoint", socket), socket+" is not the proxy's socket")
}

func TestCommandsGetPastABrokenConfigFile(t *testing.T) {
	proxy := newProxy(t, web)
	for text, fault := range map[string]string{"lisen: /a": `line 1: unknown key "lisen"`, "\tmode: [": "not valid YAML"} {
		check.Must(t, os.WriteFile(os.Getenv("CRI_LEDGER_CONFIG"), []byte(text+"\nlisten: "+proxy.socket), 0o600))
		pods := start(t, "pods", "-q").wantExit(t, 0)
		same(t, pods.stdout.String(), "u3\n")
		check.Contains(t, pods.stderr.String(), fault)
		check.Contains(t, succeeds(t, "inspect", "u3"), "u3")
	}
	same(t, succeeds(t, "pods", "-q", "--endpoint", proxy.socket, "--state-dir", t.TempDir()), "u3\n")
}
