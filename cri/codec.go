package cri

import (
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// Raw is a message in its wire form. Send and receive it by pointer.
type Raw []byte

// codec passes Raw through, and leaves the rest to protobuf.
type codec struct{}

// Name is empty so that calls go out as plain application/grpc. CRI-O shares
// its socket with an HTTP server, and takes nothing else for gRPC.
func (codec) Name() string { return "" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	if raw, is := v.(*Raw); is {
		return mem.BufferSlice{mem.SliceBuffer(*raw)}, nil
	}
	return encoding.GetCodecV2(protocodec.Name).Marshal(v)
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	if raw, is := v.(*Raw); is {
		*raw = data.Materialize()
		return nil
	}
	return encoding.GetCodecV2(protocodec.Name).Unmarshal(data, v)
}
