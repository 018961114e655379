package inflight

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
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/state"
)

const (
	// pingWait is how long a kubelet has to answer a ping that it has read.
	pingWait = 5 * time.Second
	// hangUpWait is how long it has to close a connection on which all is answered.
	hangUpWait = 5 * time.Second
	// lookBack is how many calls before a traced one may still be open: many minutes' worth,
	// where the kubelet gives each two. An older one fails when the connection ends.
	lookBack = 1 << 15
)

// Adopted is a call that another process began.
type Adopted struct {
	*Call
	Trace Trace
	// Context ends when the caller leaves.
	Context context.Context

	leave, lose func()
	conn        *adoptedConn
	// granted is the room that the caller has added for the reply. grew tells of more.
	granted atomic.Int64
	grew    chan struct{}
}

// adoptedConn is a kubelet's connection that takes no new call.
type adoptedConn struct {
	*Client
	calls map[uint32]*Adopted
	// resumed is closed once replies may be written, and open counts those to come.
	resumed chan struct{}
	open    sync.WaitGroup
}

// Adopt takes up sockets, and the traces of the calls on them. Each call must be answered, or if it is detached, ended.
// It tells lost of each whose caller gets an error that the runtime did not send.
func (t *Table) Adopt(files []*os.File, lost func(state.Trace)) (calls []*Adopted) {
	conns, exchanges := t.sort(files)
	for _, entry := range t.Journal.Adopt() {
		if entry.Method == "" { // it is a crashed process's, and counts towards a loop
			if entry.Leave(); entry.Expired(Now()) {
				entry.End()
			}
			continue
		}
		a := &Adopted{Trace: entry.Trace, conn: conns[entry.Client], lose: func() { lost(entry.Trace.Trace) }, grew: make(chan struct{}, 1)}
		if a.Context, a.leave = context.WithCancel(context.Background()); !entry.Deadline.IsZero() {
			a.Context, a.leave = context.WithTimeout(context.Background(), entry.Deadline.Sub(Now()))
		}
		var exchange *cri.Exchange
		if socket := exchanges[entry.Exchange]; socket != nil {
			delete(exchanges, entry.Exchange)
			t.Store(socket)
			exchange = cri.AdoptExchange(socket, entry.Unsent)
		}
		switch {
		case entry.Detached:
		case a.conn == nil:
			a.lose()
			a.leave()
		default:
			a.conn.calls[entry.Stream] = a
			a.conn.open.Add(1)
		}
		a.Call = &Call{Method: entry.Method, Client: "kubelet", Request: entry.Outline, Began: time.Now().Add(entry.Began.Sub(Now()))}
		a.kept, calls = &kept{Entry: entry, exchange: exchange}, append(calls, a)
		a.Detached.Store(entry.Detached)
		t.Begin(a.Call)
	}
	for _, socket := range exchanges { // with no trace, its request was not sent
		shutDown(socket)
	}
	for _, conn := range conns {
		t.adopted.Go(func() { t.serve(conn) })
	}
	return calls
}

// AwaitClients returns once the kubelet is done with each connection that was adopted.
func (t *Table) AwaitClients() { t.adopted.Wait() }

// sort tells the two kinds of socket apart: only one that was accepted has a path of its own.
func (t *Table) sort(files []*os.File) (map[uint64]*adoptedConn, map[uint64]*net.UnixConn) {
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
			if client := t.Accept(socket); client != nil {
				conns[inode] = &adoptedConn{Client: client, calls: map[uint32]*Adopted{}, resumed: make(chan struct{})}
			}
		default:
			exchanges[inode] = socket
		}
	}
	return conns, exchanges
}

// serve sends the kubelet to a new connection, and watches this one until its calls are answered.
func (t *Table) serve(c *adoptedConn) {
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
	} else if !t.Released() {
		for _, a := range c.calls {
			a.lose()
		}
	}
	for _, a := range c.calls {
		a.leave()
	}
}

// ping skips whatever the last process had not read, up to the end of a frame. The
// settings are for a kubelet that was still waiting for that process's first word.
func (c *adoptedConn) ping(in *bufio.Reader) error {
	defer c.SetReadDeadline(time.Time{}) //nolint:errcheck // fails only once it is closed
	token, heard := rand.Uint64(), uint64(0)
	c.send(func(w *http2.Framer) {
		_, _ = w.WriteSettings(), w.WritePing(false, [8]byte(binary.BigEndian.AppendUint64(nil, token)))
	})
	for heard != token {
		// A kubelet that stands still is waited for. One that reads and does not answer has had half a frame.
		unread := c.hasUnread()
		_ = c.SetReadDeadline(time.Now().Add(pingWait))
		next, err := in.ReadByte()
		if err == nil {
			heard = heard<<8 | uint64(next)
		} else if !unread || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return nil
}

func (c *adoptedConn) hasUnread() (unread bool) {
	cri.Control(c.socket, func(fd int) {
		n, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		unread = n > 0
	})
	return unread
}

// refuseUntraced has gRPC repeat those calls on a new connection. It ignores the refusal of a stream that has ended.
func (c *adoptedConn) refuseUntraced() {
	streams := slices.Sorted(maps.Keys(c.calls))
	c.send(func(w *http2.Framer) {
		_ = w.WriteGoAway(slices.Max(append([]uint32{0}, streams...)), http2.ErrCodeNo, nil)
		next := uint32(1)
		for _, traced := range streams {
			for id := max(next, traced-min(traced-1, 2*lookBack)); id < traced; id += 2 {
				_ = w.WriteRSTStream(id, http2.ErrCodeRefusedStream)
			}
			next = traced + 2
		}
	})
}

// watch returns when the kubelet hangs up, as it does after its last call here.
func (c *adoptedConn) watch(in *bufio.Reader) {
	frames := http2.NewFramer(nil, in)
	for frame, err := frames.ReadFrame(); err == nil; frame, err = frames.ReadFrame() {
		a := c.calls[frame.Header().StreamID]
		if a == nil {
			continue
		}
		switch f := frame.(type) {
		case *http2.RSTStreamFrame:
			a.leave()
		case *http2.WindowUpdateFrame:
			if a.granted.Add(int64(f.Increment)); len(a.grew) == 0 {
				a.grew <- struct{}{}
			}
		}
	}
}

// send writes in one piece. After a failure the kubelet has left.
func (c *adoptedConn) send(write func(*http2.Framer)) { _, _ = c.socket.Write(cri.Frames(write)) }

// Await returns the runtime's reply.
func (a *Adopted) Await(ctx context.Context) (cri.Raw, state.Outcome, error) {
	if a.kept.exchange == nil {
		return nil, state.NoAnswer, status.Error(codes.Unavailable, "cri-ledger ended during this call")
	}
	return a.kept.exchange.Await(ctx)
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
	if status.Code(err) == codes.Unavailable {
		a.lose()
	}
	switch {
	case errors.Is(err, cri.ErrUnsent):
		a.conn.send(func(w *http2.Framer) { _ = w.WriteRSTStream(a.Trace.Stream, http2.ErrCodeRefusedStream) })
	case err != nil:
		a.conn.send(func(w *http2.Framer) {
			cri.WriteHeaders(w, a.Trace.Stream, true, slices.Concat(replyHeaders, cri.StatusHeaders(err)))
		})
	default:
		a.sendReply(cri.Envelope(reply))
	}
}

var replyHeaders = []string{":status", "200", "content-type", "application/grpc"}

// sendReply writes as much at a time as the caller has room for.
func (a *Adopted) sendReply(body []byte) {
	for sent := 0; ; {
		end := min(len(body), cri.FirstWindow+int(a.granted.Load()))
		a.conn.send(func(w *http2.Framer) {
			if sent == 0 {
				cri.WriteHeaders(w, a.Trace.Stream, false, replyHeaders)
			}
			if cri.WriteData(w, a.Trace.Stream, body[sent:end]); end == len(body) {
				cri.WriteHeaders(w, a.Trace.Stream, true, cri.StatusHeaders(nil))
			}
		})
		if sent = end; sent == len(body) {
			return
		}
		select {
		case <-a.grew:
		case <-a.Context.Done():
			return
		}
	}
}
