package cri

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// This is as much of gRPC over HTTP/2 as a unary call takes, in a form that needs
// no memory of what was said before. gRPC's own library cannot take up another process's call.

const (
	maxFrame     = 16 << 10
	envelopeSize = 5
	detailsKey   = "grpc-status-details-bin"
)

// Frames returns what write writes, for one system call to send. No write to it fails.
func Frames(write func(*http2.Framer)) []byte {
	var all bytes.Buffer
	write(http2.NewFramer(&all, nil))
	return all.Bytes()
}

// Envelope gives a message its length.
func Envelope(message Raw) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
}

func openEnvelope(data []byte) (Raw, error) {
	if len(data) < envelopeSize || data[0] != 0 || int(binary.BigEndian.Uint32(data[1:])) != len(data)-envelopeSize {
		return nil, status.Error(codes.Internal, "the runtime's reply is not one plain message")
	}
	return data[envelopeSize:], nil
}

// WriteData writes data in frames of a size that every peer takes.
func WriteData(w *http2.Framer, stream uint32, data []byte) {
	for chunk := range slices.Chunk(data, maxFrame) {
		_ = w.WriteData(stream, false, chunk)
	}
}

// WriteHeaders takes names and values in turn. It marks each as sensitive, which
// keeps it out of the table that the two ends of a connection share.
func WriteHeaders(w *http2.Framer, stream uint32, last bool, pairs []string) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for pair := range slices.Chunk(pairs, 2) {
		_ = encoder.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1], Sensitive: true})
	}
	first := block.Next(maxFrame)
	_ = w.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: first, EndHeaders: block.Len() == 0, EndStream: last})
	for block.Len() > 0 {
		more := block.Next(maxFrame)
		_ = w.WriteContinuation(stream, block.Len() == 0, more)
	}
}

func requestHeaders(ctx context.Context, method string) []string {
	pairs := []string{":method", "POST", ":scheme", "http", ":path", method, ":authority", "localhost", "content-type", "application/grpc", "te", "trailers"}
	if deadline, ok := ctx.Deadline(); ok {
		// The value has eight digits at most.
		left := max(0, time.Until(deadline))
		timeout := fmt.Sprint(left.Milliseconds()+1, "m")
		if left > 24*time.Hour {
			timeout = fmt.Sprint(min(int64(left.Minutes())+1, 1e8-1), "M")
		}
		pairs = append(pairs, "grpc-timeout", timeout)
	}
	md, _ := metadata.FromOutgoingContext(outgoing(ctx))
	for key, values := range md {
		if key[0] == ':' || key == "content-type" {
			continue
		}
		for _, value := range values {
			if strings.HasSuffix(key, "-bin") {
				value = base64.RawStdEncoding.EncodeToString([]byte(value))
			}
			pairs = append(pairs, key, value)
		}
	}
	return pairs
}

func metadataOf(f *http2.MetaHeadersFrame) metadata.MD {
	md := metadata.MD{}
	for _, field := range f.RegularFields() {
		if strings.HasSuffix(field.Name, "-bin") {
			plain, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(field.Value, "="))
			field.Value = string(plain)
		}
		md.Append(field.Name, field.Value)
	}
	return md
}

// takeStatus takes a call's result out of its trailer.
func takeStatus(trailer metadata.MD) error {
	take := func(key string) string {
		defer trailer.Delete(key)
		return strings.Join(trailer[key], "")
	}
	code, err := strconv.Atoi(take("grpc-status"))
	if err != nil {
		code = int(codes.Unknown)
	}
	result := &spb.Status{}
	_ = proto.Unmarshal([]byte(take(detailsKey)), result) // the code and the message stand without them
	result.Code, result.Message = int32(code), take("grpc-message")
	if plain, err := url.PathUnescape(result.GetMessage()); err == nil {
		result.Message = plain
	}
	return status.ErrorProto(result)
}

// StatusHeaders is the inverse of takeStatus, for WriteHeaders.
func StatusHeaders(err error) []string {
	result := status.Convert(err)
	pairs := []string{"grpc-status", fmt.Sprint(uint32(result.Code())), "grpc-message", url.PathEscape(result.Message())}
	if len(result.Proto().GetDetails()) > 0 {
		details, _ := proto.Marshal(result.Proto()) // what was decoded encodes
		pairs = append(pairs, detailsKey, base64.RawStdEncoding.EncodeToString(details))
	}
	return pairs
}
