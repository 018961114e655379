package shim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/state"
)

// unknownField is a valid message of any type.
func unknownField(content []byte) cri.Raw {
	return protowire.AppendBytes(protowire.AppendTag(nil, 999, protowire.BytesType), content)
}

func richError() *status.Status {
	s, _ := status.New(codes.NotFound, "no such thing: 100% ünusual\n").WithDetails(&runtimeapi.VersionResponse{Version: "detail"})
	return s
}

// echo is a runtime that sends each request back, and tells in its header what else it got.
func echo(cancelled chan<- struct{}) func(*rig) {
	handle := func(stream grpc.ServerStream) error {
		ctx := stream.Context()
		md, _ := metadata.FromIncomingContext(ctx)
		if got := md.Get("content-type"); !slices.Equal(got, []string{"application/grpc"}) {
			return status.Errorf(codes.Internal, "CRI-O would hang up on the content type %q", got)
		}
		if len(md.Get("act")) == 0 {
			return status.Error(codes.Unimplemented, "one of the proxy's own calls")
		}
		method, _ := grpc.MethodFromServerStream(stream)
		deadline, _ := ctx.Deadline()
		header := metadata.MD{"method": {method}, "got-bin": md.Get("sent-bin"), "hours": {fmt.Sprint(time.Until(deadline).Round(time.Hour).Hours())}}
		if err := stream.SendHeader(header); err != nil {
			return err
		}
		stream.SetTrailer(metadata.Pairs("last", "word"))
		for {
			var req cri.Raw
			if err := stream.RecvMsg(&req); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			switch md.Get("act")[0] {
			case "fail":
				return richError().Err()
			case "hang":
				cancelled <- struct{}{}
				<-ctx.Done()
				cancelled <- struct{}{}
			}
			if err := stream.SendMsg(&req); err != nil {
				return err
			}
		}
	}
	return func(r *rig) {
		r.runtime = nil
		listener, err := net.Listen("unix", r.cfg.RuntimeEndpoint)
		check.Must(r.t, err)
		server := grpc.NewServer(cri.ServerOptions(handle)...)
		go func() { _ = server.Serve(listener) }()
		r.t.Cleanup(server.Stop)
	}
}

// everyMethod walks the CRI's descriptors, and adds what a later CRI may bring.
func everyMethod() []string {
	methods := []string{"/runtime.v1.RuntimeService/Unheard", "/another.Service/Method"}
	services := (&runtimeapi.VersionRequest{}).ProtoReflect().Descriptor().ParentFile().Services()
	for i := range services.Len() {
		for j := range services.Get(i).Methods().Len() {
			methods = append(methods, fmt.Sprintf("/%s/%s", services.Get(i).FullName(), services.Get(i).Methods().Get(j).Name()))
		}
	}
	return methods
}

type exchange struct {
	replies         []cri.Raw
	header, trailer metadata.MD
	err             error
}

func converse(ctx context.Context, conn *grpc.ClientConn, method, act string, requests ...cri.Raw) (e exchange) {
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(ctx, "act", act, "sent-bin", "\x00\xff", "sent-bin", "two"), 7*time.Hour)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return exchange{err: err}
	}
	for _, req := range requests {
		_ = stream.SendMsg(&req) // a failure shows when receiving
	}
	_ = stream.CloseSend()
	for {
		var reply cri.Raw
		if e.err = stream.RecvMsg(&reply); e.err != nil {
			break
		}
		e.replies = append(e.replies, reply)
	}
	if errors.Is(e.err, io.EOF) {
		e.err = nil
	}
	e.header, _ = stream.Header()
	e.trailer = stream.Trailer()
	return e
}

func TestEveryMethodPassesUnchanged(t *testing.T) {
	cancelled := make(chan struct{})
	r := newRig(t, echo(cancelled))
	methods := everyMethod()
	if len(methods) < 45 {
		t.Fatalf("only %d methods", len(methods))
	}
	for _, method := range methods {
		t.Run(method, func(t *testing.T) {
			check := func(act string, req cri.Raw, want *status.Status) {
				t.Helper()
				e := converse(t.Context(), r.kubelet.conn, method, act, req)
				if !proto.Equal(status.Convert(e.err).Proto(), want.Proto()) {
					t.Fatalf("want the status %v, got %v", want, e.err)
				}
				if want == nil && (len(e.replies) != 1 || !bytes.Equal(e.replies[0], req)) {
					t.Errorf("a message of %d bytes changed on its way", len(req))
				}
				if got := slices.Concat(e.header["method"], e.header["got-bin"], e.header["hours"], e.trailer["last"]); !slices.Equal(got,
					[]string{method, "\x00\xff", "two", "7", "word"}) {
					t.Errorf("method, metadata, deadline and trailer: got %q", got)
				}
			}
			check("echo", unknownField([]byte(method)), nil)
			check("echo", cri.Raw{}, nil)
			check("echo", cri.Raw{0x0a, 0xff, 'm', 'a', 'l'}, nil)
			check("fail", unknownField(nil), richError())
			if method == runtimeapi.RuntimeService_ListContainers_FullMethodName || method == runtimeapi.RuntimeService_ExecSync_FullMethodName {
				check("echo", unknownField(make([]byte, 20<<20)), nil)
			}

			if slices.Contains([]state.Verb{state.RunSandbox, state.CreateContainer, state.StartContainer}, state.Verb(path.Base(method))) {
				return // a start outlives its caller
			}
			ctx, cancel := context.WithCancel(t.Context())
			go converse(ctx, r.kubelet.conn, method, "hang", nil)
			<-cancelled
			cancel()
			<-cancelled
		})
	}
}

func TestAnUnknownMethodMayStreamBothWays(t *testing.T) {
	r := newRig(t, echo(nil))
	sent := []cri.Raw{{1}, {2, 2}, {3, 3, 3}}
	e := converse(t.Context(), r.other.conn, "/another.Service/Chat", "echo", sent...)
	if e.err != nil || !slices.EqualFunc(sent, e.replies, func(a, b cri.Raw) bool { return bytes.Equal(a, b) }) {
		t.Errorf("got %v, %v", e.replies, e.err)
	}
}

func TestAMessagePastTheLimitIsRefused(t *testing.T) {
	r := newRig(t, echo(nil))
	req := make(cri.Raw, cri.MaxMessage+1)
	ctx := metadata.AppendToOutgoingContext(t.Context(), "act", "echo") // or the runtime's own error may come first
	err := r.other.conn.Invoke(ctx, "/any.Service/Method", &req, &cri.Raw{}, grpc.MaxCallSendMsgSize(2*cri.MaxMessage))
	expect(t, "code", codes.ResourceExhausted, status.Code(err))
}

func TestAClientThatStopsReadingHoldsUpNoOther(t *testing.T) {
	r := newRig(t, echo(nil))
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(t.Context(), "act", "echo"))
	defer cancel()
	stream, err := r.other.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/another.Service/Chat")
	check.Must(t, err)
	const most = 256
	sent := make(chan int, most)
	go func() {
		for chunk := make(cri.Raw, 1<<20); len(sent) < most && stream.SendMsg(&chunk) == nil; {
			sent <- 1
		}
	}()
	check.Eventually(t, "the stream to fill its windows", func() bool { return len(sent) >= 4 })
	for range 200 {
		check.Must(t, converse(t.Context(), r.other.conn, runtimeapi.RuntimeService_Version_FullMethodName, "echo", nil).err)
	}
	if n := len(sent); n > 32 {
		t.Errorf("%d MiB are held for a client that reads nothing", n)
	}
}
