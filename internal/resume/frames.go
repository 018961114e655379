package resume

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	// pingWait is how long a kubelet's calls stand still if it does not answer.
	pingWait = 3 * time.Second
	// lookBack is how many calls before a traced one may still be open: many minutes' worth,
	// where the kubelet gives each two. An older one fails when the last stop ends.
	lookBack = 1 << 15
)

// frames speaks as much HTTP/2 as can be spoken without knowing what was said before.
type frames struct{ socket *net.UnixConn }

// send writes in one piece. After a failure the kubelet has left.
func (f frames) send(write func(*http2.Framer)) {
	var all bytes.Buffer
	write(http2.NewFramer(&all, nil))
	_, _ = f.socket.Write(all.Bytes())
}

// ping fails unless the kubelet takes what comes next for a frame. The last process may
// have ended in the middle of writing one, or of reading one.
func (f frames) ping() error {
	_ = f.socket.SetDeadline(time.Now().Add(pingWait)) // fails only once it is closed
	defer f.socket.SetDeadline(time.Time{})            //nolint:errcheck // likewise
	token, heard := rand.Uint64(), uint64(0)
	f.send(func(w *http2.Framer) { _ = w.WritePing(false, [8]byte(binary.BigEndian.AppendUint64(nil, token))) })
	for in := bufio.NewReader(f.socket); heard != token; {
		next, err := in.ReadByte()
		if err != nil {
			return err
		}
		heard = heard<<8 | uint64(next)
	}
	return nil
}

// refuseAllBut sends the kubelet to a new connection, with every call but those on
// the sorted streams. A client ignores the refusal of a stream that has ended.
func (f frames) refuseAllBut(streams []uint32) {
	f.send(func(w *http2.Framer) {
		last := slices.Max(append([]uint32{0}, streams...))
		_ = w.WriteGoAway(last, http2.ErrCodeNo, nil)
		next := uint32(1)
		for _, kept := range streams {
			for id := max(next, kept-min(kept-1, 2*lookBack)); id < kept; id += 2 {
				_ = w.WriteRSTStream(id, http2.ErrCodeRefusedStream)
			}
			next = kept + 2
		}
	})
}

// reply ends a unary call with a small message, or with err.
func (f frames) reply(stream uint32, message proto.Message, err error) {
	head, result := []string{":status", "200", "content-type", "application/grpc"}, status.Convert(err)
	tail := []string{"grpc-status", fmt.Sprint(uint32(result.Code())), "grpc-message", url.PathEscape(fmt.Sprintf("%.1000s", result.Message()))}
	f.send(func(w *http2.Framer) {
		if err != nil {
			writeHeaders(w, stream, true, append(head, tail...))
			return
		}
		body, _ := proto.Marshal(message) // it has no text
		writeHeaders(w, stream, false, head)
		_ = w.WriteData(stream, false, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...))
		writeHeaders(w, stream, true, tail)
	})
}

// writeHeaders marks each as sensitive, which keeps it out of the table that the two ends once shared.
func writeHeaders(w *http2.Framer, stream uint32, last bool, pairs []string) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for pair := range slices.Chunk(pairs, 2) {
		_ = encoder.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1], Sensitive: true})
	}
	_ = w.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: last})
}
