package cri

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// exchangeStream is a connection's first stream, and an exchange's only one.
	exchangeStream = 1
	// FirstWindow is what HTTP/2 lets either end send before the other allows more.
	FirstWindow = 65535
	// nudgeEvery is far less than the two hours of silence after which a gRPC server demands an answer.
	nudgeEvery = 10 * time.Minute
)

// The runtime echoes a ping after all that came before it. One follows the request,
// and a later process sends the other to learn whether that is so.
var pingSent, pingAdopted = [8]byte{'s'}, [8]byte{'a'}

// ErrUnsent means that the process which opened an exchange ended before the runtime had the request.
var ErrUnsent = errors.New("the request was never sent")

// Exchange is one unary call on a connection of its own. All that the runtime says
// on it is only peeked at, so any process with a copy of the socket can read the reply.
// The call goes on for as long as one has, and shutting the socket down cancels it.
type Exchange struct {
	Socket *net.UnixConn

	frames *http2.Framer
	// unsent is the end of the request.
	unsent             []byte
	window, connWindow int

	greeted, sent, ended bool
	answer               answer
	err                  error
}

func newExchange(socket *net.UnixConn) *Exchange {
	e := &Exchange{Socket: socket, frames: http2.NewFramer(nil, bufio.NewReader(peek(socket))), window: FirstWindow, connWindow: FirstWindow}
	e.frames.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	return e
}

// OpenExchange writes all of the request but its last byte, so until [Exchange.Await] the call has no effect.
func OpenExchange(ctx context.Context, path, method string, req Raw) (*Exchange, error) {
	socket, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return nil, brokenOff(ctx, err)
	}
	e := newExchange(socket)
	defer e.interruptAt(ctx)()
	e.unsent = Envelope(req)
	out := bytes.NewBufferString(http2.ClientPreface)
	w := http2.NewFramer(out, nil)
	_ = w.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 2 * MaxMessage})
	_ = w.WriteWindowUpdate(0, 2*MaxMessage)
	WriteHeaders(w, exchangeStream, false, requestHeaders(ctx, method))
	for err == nil && !e.ended {
		n := max(0, min(len(e.unsent)-1, e.window, e.connWindow))
		WriteData(w, exchangeStream, e.unsent[:n])
		e.unsent, e.window, e.connWindow = e.unsent[n:], e.window-n, e.connWindow-n
		if _, err = out.WriteTo(socket); err != nil || len(e.unsent) == 1 && min(e.window, e.connWindow) > 0 {
			break
		}
		err = e.readFrame()
	}
	if err != nil {
		return nil, brokenOff(ctx, errors.Join(err, socket.Close()))
	}
	return e, nil
}

// Unsent returns that byte, for AdoptExchange.
func (e *Exchange) Unsent() []byte { return e.unsent }

// send completes the request, in one write. A failure shows in the next read.
func (e *Exchange) send() {
	e.write(func(w *http2.Framer) {
		_, _, _ = w.WriteSettingsAck(), w.WriteData(exchangeStream, true, e.unsent), w.WritePing(false, pingSent)
	})
	e.unsent = nil
}

// AdoptExchange takes up one that another process opened.
func AdoptExchange(socket *net.UnixConn, unsent []byte) *Exchange {
	e, heard := newExchange(socket), peekAll(socket)
	if len(heard) == 0 { // nothing is sent to a runtime that has not spoken
		e.unsent = unsent
		return e
	}
	// A runtime hangs up on a client that pings it again and again.
	echo := Frames(func(w *http2.Framer) { _ = w.WritePing(true, pingSent) })
	if !bytes.Contains(heard, echo) {
		e.write(func(w *http2.Framer) { _ = w.WritePing(false, pingAdopted) })
	}
	return e
}

// Await sends the end of the request once the runtime is serving the connection, and returns the reply.
func (e *Exchange) Await(ctx context.Context) (Raw, state.Outcome, error) {
	defer e.interruptAt(ctx)()
	var nudge *time.Timer
	nudge = time.AfterFunc(nudgeEvery, func() {
		e.write(func(w *http2.Framer) { _ = w.WriteWindowUpdate(0, 1) })
		nudge.Reset(nudgeEvery)
	})
	defer nudge.Stop()
	for !e.ended {
		if e.greeted && len(e.unsent) > 0 && ctx.Err() == nil {
			e.send()
		}
		if err := e.readFrame(); err != nil {
			e.ended, e.err = true, brokenOff(ctx, err)
		}
	}
	if e.err == nil {
		e.answer.reply, e.err = openEnvelope(e.answer.reply)
	}
	switch {
	case e.err == nil:
		return e.answer.reply, state.Done, nil
	case errors.Is(e.err, ErrUnsent) || len(e.unsent) > 0:
		return nil, state.Rejected, e.err
	}
	return nil, outcomeOf(ctx, e.err, e.answer.trailer != nil), e.err
}

// Metadata returns the header and the trailer of the reply.
func (e *Exchange) Metadata() (header, trailer metadata.MD) { return e.answer.header, e.answer.trailer }

func (e *Exchange) readFrame() error {
	frame, err := e.frames.ReadFrame()
	if _, greets := frame.(*http2.SettingsFrame); err == nil && !greets && !e.greeted {
		err = errors.New("the beginning of a large reply was lost")
	}
	if err != nil {
		return err
	}
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		if size, set := f.Value(http2.SettingInitialWindowSize); set && !e.greeted {
			e.window += int(size) - FirstWindow
		}
		e.greeted = true
	case *http2.WindowUpdateFrame:
		if f.StreamID == 0 {
			e.connWindow += int(f.Increment)
		} else {
			e.window += int(f.Increment)
		}
	case *http2.PingFrame:
		if e.sent = e.sent || f.Data == pingSent; f.Data == pingAdopted && !e.sent {
			e.ended, e.err = true, ErrUnsent
		}
	case *http2.DataFrame:
		e.answer.reply = append(e.answer.reply, f.Data()...)
	case *http2.MetaHeadersFrame:
		if e.ended = f.StreamEnded(); e.ended {
			e.answer.trailer = metadataOf(f)
			e.err = takeStatus(e.answer.trailer)
		} else {
			e.answer.header = metadataOf(f)
		}
	case *http2.RSTStreamFrame: // as a server sends at the deadline
		e.ended, e.err = true, status.Errorf(codes.DeadlineExceeded, "the runtime ended the call: %v", f.ErrCode)
	}
	return nil
}

func (e *Exchange) write(frames func(*http2.Framer)) { _, _ = e.Socket.Write(Frames(frames)) }

func (e *Exchange) interruptAt(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = e.Socket.SetDeadline(time.Unix(1, 0)) })
}

func brokenOff(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	return status.Errorf(codes.Unavailable, "connection to the runtime: %v", err)
}
