package cri

import (
	"errors"
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

var errMalformed = errors.New("malformed message")

// field is one field of a message on the wire.
type field struct {
	num    protowire.Number
	typ    protowire.Type
	bytes  []byte
	varint uint64
}

func (f field) isBytes(n protowire.Number) bool  { return f.num == n && f.typ == protowire.BytesType }
func (f field) isVarint(n protowire.Number) bool { return f.num == n && f.typ == protowire.VarintType }

func (f field) text() string { return string(f.bytes) }

// walk visits each field of a message, and reports whether it is well formed.
func walk(msg []byte, visit func(field)) bool {
	for len(msg) > 0 {
		num, typ, n := protowire.ConsumeTag(msg)
		if n < 0 {
			return false
		}
		msg = msg[n:]
		f := field{num: num, typ: typ}
		switch typ {
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(msg)
		case protowire.VarintType:
			f.varint, n = protowire.ConsumeVarint(msg)
		default:
			n = protowire.ConsumeFieldValue(num, typ, msg)
		}
		if n < 0 {
			return false
		}
		msg = msg[n:]
		visit(f)
	}
	return true
}

// readBytes sets value to field n of a message, if it has that, and reports whether it is well formed.
func readBytes(msg []byte, n protowire.Number, value *[]byte) bool {
	return walk(msg, func(f field) {
		if f.isBytes(n) {
			*value = f.bytes
		}
	})
}

// layout gives the numbers of the fields that are read or written on the wire.
// In both kinds the id is field 1, of a list item and of a status.
type layout struct {
	itemState, itemCreatedAt, statusLabels protowire.Number
	// itemField maps a field of a status to the same in a list item.
	itemField [14]protowire.Number
	ended     uint64
}

var (
	containerLayout = layout{
		itemState: 6, itemCreatedAt: 7, statusLabels: 12,
		itemField: [14]protowire.Number{1: 1, 2: 3, 12: 8, 13: 9},
		ended:     uint64(runtimeapi.ContainerState_CONTAINER_EXITED),
	}
	sandboxLayout = layout{
		itemState: 3, itemCreatedAt: 4, statusLabels: 7,
		itemField: [14]protowire.Number{1: 1, 2: 2, 7: 5, 8: 6, 9: 7},
		ended:     uint64(runtimeapi.PodSandboxState_SANDBOX_NOTREADY),
	}
)

func layoutOf(kind state.Kind) *layout {
	if kind == state.Sandbox {
		return &sandboxLayout
	}
	return &containerLayout
}

func stateOf(kind state.Kind, wire int32) state.State {
	if kind == state.Sandbox {
		if wire == int32(runtimeapi.PodSandboxState_SANDBOX_READY) {
			return state.Running
		}
		return state.Exited
	}
	switch runtimeapi.ContainerState(wire) {
	case runtimeapi.ContainerState_CONTAINER_CREATED:
		return state.Created
	case runtimeapi.ContainerState_CONTAINER_RUNNING:
		return state.Running
	case runtimeapi.ContainerState_CONTAINER_EXITED:
		return state.Exited
	default:
		return state.Unknown
	}
}

func (f field) int32() int32 { return int32(f.varint) } // protobuf truncates so

// Item is what a scan takes from one entry of a list.
type Item struct {
	ID string
	// Parent is a container's sandbox id, or a sandbox's pod UID.
	Parent string
	State  state.State
}

// entry is an Item that shares the message's memory.
type entry struct {
	id, parent []byte
	state      int32
}

// scanEntries reports whether the replies are well formed.
func scanEntries(kind state.Kind, replies []Raw, visit func(entry)) bool {
	stateField, container, whole := layoutOf(kind).itemState, kind == state.Container, true
	scanEntry := func(item field) {
		if !item.isBytes(1) {
			return
		}
		var e entry
		ok := walk(item.bytes, func(f field) {
			switch {
			case f.isBytes(1):
				e.id = f.bytes
			case f.isVarint(stateField):
				e.state = f.int32()
			case f.isBytes(2) && container:
				e.parent = f.bytes
			case f.isBytes(2):
				whole = readBytes(f.bytes, 2, &e.parent) && whole
			}
		})
		whole = whole && ok
		visit(e)
	}
	return !slices.ContainsFunc(replies, func(reply Raw) bool { return !walk(reply, scanEntry) }) && whole
}

// ScanList returns the entries in a reply to a list call, or in those to its streaming twin.
func ScanList(kind state.Kind, replies ...Raw) (items []Item, _ error) {
	if !scanEntries(kind, replies, func(e entry) {
		items = append(items, Item{string(e.id), string(e.parent), stateOf(kind, e.state)})
	}) {
		return nil, errMalformed
	}
	return items, nil
}

// ScanStates is ScanList for the ids and states alone, and copies nothing.
// A malformed list ends with an entry that has neither.
func ScanStates(kind state.Kind, replies ...Raw) iter.Seq2[[]byte, state.State] {
	return func(yield func([]byte, state.State) bool) {
		more := true
		if !scanEntries(kind, replies, func(e entry) { more = more && yield(e.id, stateOf(kind, e.state)) }) && more {
			yield(nil, "")
		}
	}
}

// PartialStatus is what a scan takes from a status. It shares the message's memory.
type PartialStatus struct {
	ID       string
	State    state.State
	ExitCode int32
	status   []byte
}

func scanOne(kind state.Kind, status []byte) PartialStatus {
	s, wire := PartialStatus{status: status}, int32(0)
	ok := walk(status, func(f field) {
		switch {
		case f.isBytes(1):
			s.ID = f.text()
		case f.isVarint(3):
			wire = f.int32()
		case f.isVarint(7) && kind == state.Container:
			s.ExitCode = f.int32()
		}
	})
	if !ok {
		return PartialStatus{}
	}
	s.State = stateOf(kind, wire)
	return s
}

// ScanStatus reads a reply to ContainerStatus or PodSandboxStatus. The latter
// may also list the sandbox's containers: it does if it has any or a timestamp.
func ScanStatus(kind state.Kind, reply Raw) (s PartialStatus, containers []PartialStatus, lists bool) {
	walk(reply, func(f field) {
		switch {
		case f.isBytes(1) && s.status == nil:
			s = scanOne(kind, f.bytes)
		case f.isBytes(1): // a message may come in parts
			s = scanOne(kind, slices.Concat(s.status, f.bytes))
		case f.isBytes(3) && kind == state.Sandbox:
			containers, lists = append(containers, scanOne(state.Container, f.bytes)), true
		case f.isVarint(4) && kind == state.Sandbox:
			lists = lists || f.varint != 0
		}
	})
	return s, containers, lists
}

// ScanEvent returns the statuses of the exited containers in a ContainerEventResponse.
func ScanEvent(event Raw) (exited []PartialStatus) {
	walk(event, func(f field) {
		if !f.isBytes(5) {
			return
		}
		if s := scanOne(state.Container, f.bytes); s.State == state.Exited {
			exited = append(exited, s)
		}
	})
	return exited
}

// ScanID returns field 1 of a message, where requests about one sandbox or
// container, and the replies that make one, have its id. It is empty if the
// message is malformed.
func ScanID(msg Raw) string {
	var id []byte
	if !readBytes(msg, 1, &id) {
		return ""
	}
	return string(id)
}

// Verbose reports whether a request has that flag set, as field number n.
func Verbose(req Raw, n protowire.Number) (verbose bool) {
	walk(req, func(f field) {
		if f.isVarint(n) {
			verbose = f.varint != 0
		}
	})
	return verbose
}
