package cri

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/cri-ledger/cri-ledger/state"
)

// Corrections has those of records, by id. They are appended to a record, as the last of a repeated scalar wins.
type Corrections map[string]state.Correction

// List corrects the entries of a list.
func (all Corrections) List(kind state.Kind, reply Raw) Raw {
	l := layoutOf(kind)
	return all.apply(reply, func(item []byte, c state.Correction) []byte {
		if c.CreatedAt != 0 {
			item = appendVarint(item, l.itemCreatedAt, uint64(c.CreatedAt))
		}
		if c.Exit != nil {
			item = appendVarint(item, l.itemState, l.ended)
		}
		return item
	}, 1)
}

// Status corrects a status of either kind, and the containers in a sandbox's.
func (all Corrections) Status(reply Raw) Raw { return all.apply(reply, correctStatus, 1, 3) }

// Event corrects the containers in a ContainerEventResponse.
func (all Corrections) Event(event Raw) Raw { return all.apply(event, correctStatus, 5) }

func correctStatus(status []byte, c state.Correction) []byte {
	if c.CreatedAt != 0 {
		status = appendVarint(status, 4, uint64(c.CreatedAt))
	}
	if c.Exit != nil {
		status = appendVarint(status, 3, containerLayout.ended)
		status = appendVarint(status, 5, uint64(c.StartedAt))
		status = appendVarint(status, 6, uint64(c.Exit.FinishedAt))
		status = appendVarint(status, 7, uint64(c.Exit.Code))
		status = appendString(status, 10, c.Exit.Reason)
		status = appendString(status, 11, "") // the message
	}
	return status
}

func (all Corrections) apply(reply Raw, correct func([]byte, state.Correction) []byte, fields ...protowire.Number) Raw {
	if len(all) == 0 {
		return reply
	}
	out := make(Raw, 0, len(reply))
	for rest := reply; len(rest) > 0; {
		num, typ, n := protowire.ConsumeField(rest)
		if n < 0 {
			return reply
		}
		var record []byte
		if typ == protowire.BytesType && slices.Contains(fields, num) {
			walk(rest[:n], func(f field) { record = f.bytes })
		}
		if c, found := all[ScanID(record)]; found {
			out = appendBytes(out, num, correct(slices.Clone(record), c))
		} else {
			out = append(out, rest[:n]...)
		}
		rest = rest[n:]
	}
	return out
}
