package cri

import (
	"sync"

	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// Raw is a message in its wire form. Send and receive it by pointer.
type Raw []byte

// borrowed is a Raw whose memory is used again once it has been sent. The
// kubelet's lists would otherwise be most of an idle proxy's garbage.
type borrowed Raw

// codec passes Raw through, and leaves the rest to protobuf.
type codec struct{}

// Name is empty so that calls go out as plain application/grpc. CRI-O shares
// its socket with an HTTP server, and takes nothing else for gRPC.
func (codec) Name() string { return "" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	switch v := v.(type) {
	case *Raw:
		return mem.BufferSlice{mem.SliceBuffer(*v)}, nil
	case *borrowed:
		return mem.BufferSlice{mem.NewBuffer((*[]byte)(v), &spare)}, nil
	}
	return encoding.GetCodecV2(protocodec.Name).Marshal(v)
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch v := v.(type) {
	case *Raw:
		*v = data.Materialize()
	case *borrowed:
		*v = *spare.Get(data.Len())
		data.CopyTo(*v)
	default:
		return encoding.GetCodecV2(protocodec.Name).Unmarshal(data, v)
	}
	return nil
}

// listBuffers keeps buffers for replies of a list's size. Unlike gRPC's own
// pool it does not clear them, as each is filled at once.
type listBuffers struct{ pool sync.Pool }

var spare listBuffers

func (b *listBuffers) Get(n int) *[]byte {
	if n < ioBuffer/16 || n > ioBuffer {
		return new(make([]byte, n))
	}
	buffer, ok := b.pool.Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, ioBuffer))
	}
	*buffer = (*buffer)[:n]
	return buffer
}

func (b *listBuffers) Put(buffer *[]byte) {
	if cap(*buffer) == ioBuffer {
		b.pool.Put(buffer)
	}
}
