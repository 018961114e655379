package resume

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// pingWait is how long a kubelet's calls stand still if it does not answer.
	pingWait = 10 * time.Second
	// hangUpWait is how long it has to close a connection on which all is answered.
	hangUpWait = 5 * time.Second
	// windowWait is how long it takes to make room for a large reply, once it has read its length.
	windowWait = 250 * time.Millisecond
	// lookBack is how many calls before a traced one may still be open: many minutes' worth,
	// where the kubelet gives each two. An older one fails when the connection ends.
	lookBack = 1 << 15
)

// Adopted is a call that another process began.
type Adopted struct {
	*Call
	// Context ends when the caller leaves.
	Context context.Context

	leave func()
	conn  *adoptedConn
}

// adoptedConn is a kubelet's connection that takes no new call.
type adoptedConn struct {
	*Client
	calls map[uint32]*Adopted
	// resumed is closed once replies may be written, and open counts those to come.
	resumed chan struct{}
	open    sync.WaitGroup
}

// Adopt takes up sockets, and the traces of the calls on them. Each call must be answered. It tells lost
// of each call that cannot be, of each process that has crashed, and of a connection that is of no more use.
func (s *Set) Adopt(files []*os.File, lost func(state.Trace)) (calls []*Adopted) {
	conns, exchanges := s.sort(files)
	for _, entry := range s.Journal.Adopt() {
		if entry.Method == "" { // it is no call's
			s.keepUntilExpired(entry, lost)
			continue
		}
		a := &Adopted{conn: conns[entry.Client]}
		if a.Context, a.leave = context.WithCancel(context.Background()); !entry.Deadline.IsZero() {
			a.Context, a.leave = context.WithTimeout(context.Background(), entry.Deadline.Sub(inflight.Now()))
		}
		var exchange *cri.Exchange
		if socket := exchanges[entry.Exchange]; socket != nil {
			delete(exchanges, entry.Exchange)
			s.Store(socket)
			exchange = cri.AdoptExchange(socket)
		}
		if a.conn == nil || exchange == nil {
			s.lose(entry.Trace.Trace, lost)
		}
		if a.conn == nil {
			a.leave()
		} else {
			a.conn.calls[entry.Stream] = a
			a.conn.open.Add(1)
		}
		s.mu.Lock()
		a.Call, calls = s.add(entry, nil, exchange), append(calls, a)
		s.mu.Unlock()
	}
	for _, socket := range exchanges { // with no trace, its request was not sent
		shutDown(socket)
	}
	for _, conn := range conns {
		s.adopted.Go(func() { s.serve(conn, lost) })
	}
	return calls
}

// AwaitClients returns once the kubelet is done with each connection that was adopted.
func (s *Set) AwaitClients() { s.adopted.Wait() }

// sort tells the two kinds of socket apart: only one that was accepted has a path of its own.
func (s *Set) sort(files []*os.File) (map[uint64]*adoptedConn, map[uint64]*net.UnixConn) {
	conns, exchanges := map[uint64]*adoptedConn{}, map[uint64]*net.UnixConn{}
	for _, file := range files {
		conn, _ := net.FileConn(file)
		_ = file.Close() // conn is a copy
		socket, ok := conn.(*net.UnixConn)
		if !ok {
			continue
		}
		switch inode := inodeOf(socket); {
		case conns[inode] != nil || exchanges[inode] != nil:
			_ = socket.Close() // it has come by two ways
		case filepath.IsAbs(socket.LocalAddr().String()):
			if client := s.Accept(socket); client != nil {
				conns[inode] = &adoptedConn{Client: client, calls: map[uint32]*Adopted{}, resumed: make(chan struct{})}
			}
		default:
			exchanges[inode] = socket
		}
	}
	return conns, exchanges
}

// keepUntilExpired is for the trace of a process's life, or of an earlier loss.
func (s *Set) keepUntilExpired(entry inflight.Entry, lost func(state.Trace)) {
	switch t := entry.Trace.Trace; {
	case t.Expired(inflight.Now()):
		entry.End()
	case !t.Lost.IsZero():
		entry.Leave()
		lost(t)
	case s.lose(t, lost):
		entry.End()
	default:
		entry.Leave()
	}
}

// lose reports whether the loss matters. It then leaves a trace of it, as this process may not last.
func (s *Set) lose(t state.Trace, lost func(state.Trace)) bool {
	if t.Lost = inflight.Now(); !t.Harms(t.Lost) {
		return false
	}
	entry, _ := s.Journal.Begin(inflight.Trace{Trace: t}) // the next call reports a failure
	entry.Leave()
	lost(t)
	return true
}

// serve sends the kubelet to a new connection, and watches this one until its calls are answered.
func (s *Set) serve(c *adoptedConn, lost func(state.Trace)) {
	defer c.Close()
	in := bufio.NewReader(c.socket)
	if err := c.ping(in); err == nil {
		c.refuseUntraced()
		close(c.resumed)
		go func() {
			c.open.Wait()
			_ = c.SetReadDeadline(time.Now().Add(hangUpWait)) // fails only once it is closed
		}()
		c.watch(in)
	} else if !s.Released() {
		for _, a := range c.calls {
			s.lose(a.Trace.Trace, lost)
		}
		if errors.Is(err, os.ErrDeadlineExceeded) { // calls that nobody has read are about to fail
			s.lose(state.Trace{Verb: state.Serve, Began: inflight.Now()}, lost)
		}
	}
	for _, a := range c.calls {
		a.leave()
	}
}

// ping skips whatever the last process had not read, up to the end of a frame. The
// settings are for a kubelet that was still waiting for that process's first word.
func (c *adoptedConn) ping(in *bufio.Reader) error {
	_ = c.SetDeadline(time.Now().Add(pingWait)) // fails only once it is closed
	defer c.SetDeadline(time.Time{})            //nolint:errcheck // likewise
	token, heard := rand.Uint64(), uint64(0)
	c.send(func(w *http2.Framer) {
		_, _ = w.WriteSettings(), w.WritePing(false, [8]byte(binary.BigEndian.AppendUint64(nil, token)))
	})
	for heard != token {
		next, err := in.ReadByte()
		if err != nil {
			return err
		}
		heard = heard<<8 | uint64(next)
	}
	return nil
}

// refuseUntraced has gRPC repeat those calls on a new connection. It ignores the refusal of a stream that has ended.
func (c *adoptedConn) refuseUntraced() {
	streams := slices.Sorted(maps.Keys(c.calls))
	c.send(func(w *http2.Framer) {
		_ = w.WriteGoAway(slices.Max(append([]uint32{0}, streams...)), http2.ErrCodeNo, nil)
		next := uint32(1)
		for _, kept := range streams {
			for id := max(next, kept-min(kept-1, 2*lookBack)); id < kept; id += 2 {
				_ = w.WriteRSTStream(id, http2.ErrCodeRefusedStream)
			}
			next = kept + 2
		}
	})
}

// watch returns when the kubelet hangs up, as it does after its last call here.
func (c *adoptedConn) watch(in *bufio.Reader) {
	frames := http2.NewFramer(nil, in)
	for frame, err := frames.ReadFrame(); err == nil; frame, err = frames.ReadFrame() {
		if a := c.calls[frame.Header().StreamID]; a != nil && frame.Header().Type == http2.FrameRSTStream {
			a.leave()
		}
	}
}

// send writes in one piece. After a failure the kubelet has left.
func (c *adoptedConn) send(write func(*http2.Framer)) { _, _ = c.socket.Write(cri.Frames(write)) }

// Await returns the runtime's reply.
func (a *Adopted) Await(ctx context.Context) (cri.Raw, state.Outcome, error) {
	if a.Exchange == nil {
		return nil, state.NoAnswer, status.Error(codes.Unavailable, "cri-ledger ended during this call")
	}
	return a.Exchange.Await(ctx)
}

// Answer passes on what Await returned, and ends the call.
func (a *Adopted) Answer(reply cri.Raw, err error) {
	defer a.End()
	if a.conn == nil {
		return
	}
	defer a.conn.open.Done()
	select {
	case <-a.conn.resumed:
	case <-a.Context.Done():
		return
	}
	head, tail := []string{":status", "200", "content-type", "application/grpc"}, cri.StatusHeaders(err)
	switch body := cri.Envelope(reply); {
	case errors.Is(err, cri.ErrUnsent):
		a.conn.send(func(w *http2.Framer) { _ = w.WriteRSTStream(a.Stream, http2.ErrCodeRefusedStream) })
	case err != nil:
		a.conn.send(func(w *http2.Framer) { cri.WriteHeaders(w, a.Stream, true, append(head, tail...)) })
	case len(body) <= maxHeld:
		a.conn.send(func(w *http2.Framer) {
			cri.WriteHeaders(w, a.Stream, false, head)
			cri.WriteData(w, a.Stream, body)
			cri.WriteHeaders(w, a.Stream, true, tail)
		})
	default:
		a.conn.send(func(w *http2.Framer) {
			cri.WriteHeaders(w, a.Stream, false, head)
			cri.WriteData(w, a.Stream, body[:maxHeld])
		})
		time.Sleep(windowWait)
		a.conn.send(func(w *http2.Framer) {
			cri.WriteData(w, a.Stream, body[maxHeld:])
			cri.WriteHeaders(w, a.Stream, true, tail)
		})
	}
}
