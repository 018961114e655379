package integration

import (
	"context"
	"errors"
	"io"
	"net"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// The start that removes failNextStart is the one that fails.
const failNextStart = "/run/fail-next-start"

const (
	usualRunc   = "/run/usual/runc"
	failingRunc = `#!/bin/sh
case " $* " in *" start "*) if rm ` + failNextStart + ` 2>/dev/null; then exit 1; fi ;; esac
exec ` + usualRunc + ` "$@"
`
)

// startRuntimeThatFailsOneStart returns the socket of a runtime that fails its
// first StartContainer and keeps no record of that container. CRI-O does so
// when runc fails. containerd would keep the record, so a relay acts the part.
func startRuntimeThatFailsOneStart(t node.T, n *node.Node) (socket string) {
	n.StartRuntime()
	n.WriteFile(failNextStart, "")
	if onCRIO() {
		n.Run("mkdir", "/run/usual")
		n.Run("mv", node.Bin+"/runc", usualRunc)
		n.WriteFile(node.Bin+"/runc", failingRunc)
		n.Run("chmod", "+x", node.Bin+"/runc")
		return n.RuntimeSocket()
	}
	socket = "/run/relay.sock"
	listener, err := net.Listen("unix", n.Path(socket))
	n.Must(err)
	relay := failingRelay{runtime: n.Conn(n.RuntimeSocket()), trigger: n.Path(failNextStart)}
	server := grpc.NewServer(grpc.UnknownServiceHandler(relay.handle))
	go func() { _ = server.Serve(listener) }() // Stop ends it
	t.Cleanup(server.Stop)
	return socket
}

// A failingRelay forwards every call that has one request, but for the start that it fails.
type failingRelay struct {
	runtime *grpc.ClientConn
	trigger string
}

func (r failingRelay) handle(_ any, caller grpc.ServerStream) error {
	// An Empty carries any message, as fields that it does not know.
	var request, reply emptypb.Empty
	if err := caller.RecvMsg(&request); err != nil {
		return err
	}
	ctx := caller.Context()
	method, _ := grpc.Method(ctx)
	if method == runtimeapi.RuntimeService_StartContainer_FullMethodName && os.Remove(r.trigger) == nil {
		return r.failStart(ctx, request.ProtoReflect().GetUnknown())
	}
	headers, _ := metadata.FromIncomingContext(ctx)
	call, err := r.runtime.NewStream(metadata.NewOutgoingContext(ctx, headers), &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	for err = call.SendMsg(&request); err == nil; {
		if err = call.RecvMsg(&reply); err == nil {
			err = caller.SendMsg(&reply)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (r failingRelay) failStart(ctx context.Context, request []byte) error {
	var start runtimeapi.StartContainerRequest
	if err := proto.Unmarshal(request, &start); err != nil {
		return err
	}
	_, err := runtimeapi.NewRuntimeServiceClient(r.runtime).RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: start.GetContainerId()})
	return errors.Join(errors.New("failed to start container "+start.GetContainerId()), err)
}
