package main

import (
	"maps"
	"slices"

	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
)

// replies holds each node's reply in protobuf's wire form, a fifth of its size as a message.
type replies[T any, P message[T]] map[string][]byte

type message[T any] interface {
	*T
	proto.Message
}

// take keeps an answer that is JSON. A node of a later release may have more fields.
func (r replies[T, P]) take(a answer) (err error) {
	reply := P(new(T))
	if err = (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(a.stdout, reply); err == nil {
		r[a.node], err = proto.Marshal(reply)
	}
	return err
}

// all yields them by the names of their nodes.
func (r replies[T, P]) all(yield func(string, P) bool) {
	for _, node := range slices.Sorted(maps.Keys(r)) {
		reply := P(new(T))
		if _ = proto.Unmarshal(r[node], reply); !yield(node, reply) { // take encoded it
			return
		}
	}
}

// askForList runs the command of the same name, with the same filters.
func askForList[T any, P message[T]](c *cli.Context, f *fleet) (output.Answers[P], error) {
	r := replies[T, P]{}
	return r.all, f.ask(c.Context, query{args: append([]string{c.Command.Name, "--output=json"}, cmdline.FilterArgs(c)...), take: r.take})
}
