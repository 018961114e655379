package cri

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/cri-ledger/cri-ledger/state"
)

// serve is a plain gRPC server, with the windows that a runtime has.
func serve(t *testing.T, answer func(context.Context, Raw) (Raw, error)) (path string) {
	t.Chdir(t.TempDir()) // whose path may be too long for a socket
	listener, err := net.Listen("unix", "runtime.sock")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.ForceServerCodecV2(codec{}), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		c := Call{Client: stream}
		req, err := c.Request()
		if err == nil {
			req, err = answer(stream.Context(), req)
		}
		if err == nil {
			err = c.Reply(req)
		}
		return err
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return "runtime.sock"
}

func open(ctx context.Context, t *testing.T, path string, req Raw) *Exchange {
	t.Helper()
	e, err := OpenExchange(ctx, path, "/service/Method", req)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Socket.Close() })
	return e
}

func greet(t *testing.T, e *Exchange) *Exchange {
	t.Helper()
	if err := e.readFrame(); err != nil {
		t.Fatal(err)
	}
	return e
}

func TestAnExchangeCarriesMessagesOfAnySize(t *testing.T) {
	path := serve(t, func(_ context.Context, req Raw) (Raw, error) { return req, nil })
	for _, size := range []int{0, 1, FirstWindow - envelopeSize, FirstWindow - envelopeSize + 1, FirstWindow, maxPeeked, 3 << 20} {
		req := bytes.Repeat([]byte("0123456"), size)[:size]
		e := open(t.Context(), t, path, req)
		if reply, outcome, err := e.Await(t.Context()); !bytes.Equal(reply, req) || outcome != state.Done || err != nil {
			t.Errorf("%d bytes came back as %d, with outcome %d and %v", size, len(reply), outcome, err)
		}
	}
}

func TestAnExchangePassesOnDeadlineMetadataAndErrors(t *testing.T) {
	want, _ := status.New(codes.NotFound, "100% absent: ü\n").WithDetails(durationpb.New(time.Second))
	path := serve(t, func(ctx context.Context, _ Raw) (Raw, error) {
		md, _ := metadata.FromIncomingContext(ctx)
		if deadline, _ := ctx.Deadline(); time.Until(deadline).Round(time.Hour) == 100*time.Hour {
			_ = grpc.SetTrailer(ctx, metadata.MD{"echo-bin": md["key-bin"]})
		}
		return nil, want.Err()
	})
	ctx, cancel := context.WithTimeout(metadata.NewIncomingContext(t.Context(), metadata.Pairs("key-bin", "\x00\xff", ":authority", "other")), 100*time.Hour)
	defer cancel()
	e := open(ctx, t, path, nil)
	_, outcome, err := e.Await(ctx)
	if _, trailer := e.Metadata(); !errors.Is(err, want.Err()) || outcome != state.Rejected || len(trailer["echo-bin"]) != 1 || trailer["echo-bin"][0] != "\x00\xff" {
		t.Errorf("got %v, outcome %d and the trailer %q", err, outcome, trailer)
	}
}

func TestEachLaterProcessReadsTheOneReply(t *testing.T) {
	var calls atomic.Int32
	path := serve(t, func(context.Context, Raw) (Raw, error) { return Raw{byte(calls.Add(1))}, nil })
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	e := open(ctx, t, path, nil)
	greet(t, e).send()
	for range 10 {
		if reply, _, err := AdoptExchange(e.Socket, e.Unsent()).Await(ctx); !bytes.Equal(reply, []byte{1}) {
			t.Fatalf("got %v, %v", reply, err)
		}
	}
}

func TestALaterProcessLearnsThatARequestWasNeverSent(t *testing.T) {
	path := serve(t, func(context.Context, Raw) (Raw, error) {
		t.Error("the runtime acted on it")
		return nil, nil
	})
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	e := greet(t, open(ctx, t, path, Raw("request")))
	for range 2 {
		if _, outcome, err := AdoptExchange(e.Socket, e.Unsent()).Await(ctx); !errors.Is(err, ErrUnsent) || outcome != state.Rejected {
			t.Errorf("got %v, outcome %d", err, outcome)
		}
	}
}

func TestHalfOfALargeReplyIsNoAnswer(t *testing.T) {
	e := open(t.Context(), t, serve(t, func(context.Context, Raw) (Raw, error) { return make(Raw, 4*maxPeeked), nil }), nil)
	greet(t, e).send()
	for len(e.answer.reply) < 2*maxPeeked {
		if err := e.readFrame(); err != nil {
			t.Fatal(err)
		}
	}
	if _, outcome, err := AdoptExchange(e.Socket, e.Unsent()).Await(t.Context()); status.Code(err) != codes.Unavailable || outcome != state.NoAnswer {
		t.Errorf("got %v, outcome %d", err, outcome)
	}
}
