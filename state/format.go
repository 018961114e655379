package state

import (
	"cmp"
	"encoding/json"
	"fmt"
)

// A pod's text is the same in every release, but for fields
// that were added. An earlier release ignores and drops those, so each must err
// on the safe side when it is absent.

type storedPod struct {
	*pod
	Records []storedRecord `json:"records,omitempty"`
	Removed []storedRecord `json:"removed,omitempty"`
}

type storedRecord struct {
	Status
	Intent      bool   `json:"intent,omitempty"`
	Starting    bool   `json:"starting,omitempty"`
	StartFailed bool   `json:"startFailed,omitempty"`
	Stopped     bool   `json:"stopped,omitempty"`
	BypassedBy  Caller `json:"bypassedBy,omitempty"`
	Lost        bool   `json:"lost,omitempty"`
	LostAt      int64  `json:"lostAt,omitempty"`
	MayRun      bool   `json:"mayRun,omitempty"`
	Alive       bool   `json:"alive,omitempty"`
	Boot        string `json:"boot,omitempty"`
	Hidden      bool   `json:"hidden,omitempty"`
	HiddenFrom  hidden `json:"hiddenFrom,omitempty"`
	Arriving    bool   `json:"arriving,omitempty"`
	Past        bool   `json:"past,omitempty"`
	Doubtful    bool   `json:"doubtful,omitempty"`
	EarlierLife bool   `json:"earlierLife,omitempty"`
	RolledBack  bool   `json:"rolledBack,omitempty"`
	Carried     bool   `json:"carried,omitempty"`
	StoppedBy   string `json:"stoppedBy,omitempty"`
	ReadBy      Caller `json:"readBy,omitempty"`
}

// Encode returns the pod as it is kept on disk. A call in flight is written as
// one whose outcome is unknown, which is what it will be after a crash.
func (p *Pod) Encode() []byte {
	// This fails only for a year past 9999, which no kernel's clock reaches.
	text, _ := json.Marshal(storedPod{&p.pod, encodeRecords(p.pod.Records), encodeRecords(p.pod.Removed)})
	return text
}

func encodeRecords(records []Record) []storedRecord {
	stored := make([]storedRecord, len(records))
	for i := range records {
		r := &records[i]
		stored[i] = storedRecord{
			Status: r.Status, Intent: r.start != noStartCall, Starting: r.start == startUnknown, StartFailed: r.start == startFailed,
			Stopped: r.cause != ownExit, BypassedBy: r.bypassedBy, StoppedBy: r.stoppedBy, ReadBy: r.readBy,
			Lost: r.Lost(), LostAt: r.lostAt, MayRun: r.isMissing(), Alive: r.presence == missingButAlive, Boot: r.boot,
			Hidden: r.Hidden(), HiddenFrom: when(r.hidden != fromClients, r.hidden), Arriving: r.arriving,
			Past: r.past, EarlierLife: r.earlierLife, Doubtful: r.presence == doubtful, RolledBack: r.rolledBack, Carried: r.carried,
		}
	}
	return stored
}

// Decode is the inverse of Encode, for the pod with this UID.
func Decode(uid string, text []byte) (*Pod, error) {
	p, err := DecodeAny(text)
	if err == nil && p.UID() != uid {
		return nil, fmt.Errorf("it is that of pod %.64q", p.UID())
	}
	return p, err
}

// DecodeAny is Decode for whichever pod the text is of.
func DecodeAny(text []byte) (*Pod, error) {
	stored := struct {
		pod
		Records []storedRecord `json:"records"`
		Removed []storedRecord `json:"removed"`
	}{}
	if err := json.Unmarshal(text, &stored); err != nil {
		return nil, err
	}
	p := &Pod{stored.pod}
	p.pod.Records, p.pod.Removed = decodeRecords(stored.Records), decodeRecords(stored.Removed)
	p.pod.markEvidence()
	p.pod.markStale()
	return p, nil
}

func decodeRecords(stored []storedRecord) (records []Record) {
	for _, s := range stored {
		records = append(records, Record{
			Status: s.Status, past: s.Past, earlierLife: s.EarlierLife, arriving: s.Arriving, lostAt: s.LostAt, boot: s.Boot,
			bypassedBy: s.BypassedBy, stoppedBy: s.StoppedBy, readBy: s.ReadBy, rolledBack: s.RolledBack, carried: s.Carried,
			presence: cmp.Or(when(s.Alive, missingButAlive), when(s.MayRun, missing), when(s.Lost, lost), when(s.Doubtful, doubtful)),
			start:    cmp.Or(when(s.Starting, startUnknown), when(s.StartFailed, startFailed), when(s.Intent, startKnown)),
			cause:    cmp.Or(when(s.BypassedBy != Other, unobserved), when(s.Stopped, stopped)),
			hidden:   cmp.Or(s.HiddenFrom, when(s.Hidden, fromClients)),
		})
	}
	return records
}

func when[T comparable](set bool, value T) (orZero T) {
	if set {
		return value
	}
	return orZero
}
