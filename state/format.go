package state

import (
	"cmp"
	"encoding/json"
	"fmt"
)

// A pod's text is the same in every release that writes format 1, but for fields
// that were added. An earlier release ignores and drops those, so each must err
// on the safe side when it is absent.

type storedPod struct {
	*pod
	Records []storedRecord `json:"records,omitempty"`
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
}

// Encode returns the pod as it is kept on disk. A call in flight is written as
// one whose outcome is unknown, which is what it will be after a crash.
func (p *Pod) Encode() []byte {
	stored := storedPod{pod: &p.pod, Records: make([]storedRecord, 0, len(p.pod.Records))}
	for r := range p.pod.all {
		s := storedRecord{
			Status: r.Status, Intent: r.start != noStartCall, Starting: r.start == startUnknown, StartFailed: r.start == startFailed,
			Stopped: r.cause != ownExit, BypassedBy: r.bypassedBy,
			Lost: r.Lost(), LostAt: r.lostAt, MayRun: r.isMissing(), Alive: r.presence == missingButAlive, Boot: r.boot,
			Hidden: r.Hidden(), Arriving: r.arriving, Past: r.past, Doubtful: r.presence == doubtful,
		}
		if r.hidden != fromClients {
			s.HiddenFrom = r.hidden
		}
		stored.Records = append(stored.Records, s)
	}
	text, _ := json.Marshal(stored) // fails only for a year past 9999, which no kernel's clock reaches
	return text
}

// Decode is the inverse of Encode, for the pod with this UID.
func Decode(uid string, text []byte) (*Pod, error) {
	p := &Pod{}
	stored := struct {
		pod
		Records []storedRecord `json:"records"`
	}{}
	if err := json.Unmarshal(text, &stored); err != nil {
		return nil, err
	}
	if p.pod = stored.pod; stored.UID != uid {
		return nil, fmt.Errorf("it is that of pod %.64q", stored.UID)
	}
	for _, s := range stored.Records {
		p.pod.Records = append(p.pod.Records, Record{
			Status: s.Status, past: s.Past, arriving: s.Arriving, lostAt: s.LostAt, boot: s.Boot, bypassedBy: s.BypassedBy,
			presence: cmp.Or(when(s.Alive, missingButAlive), when(s.MayRun, missing), when(s.Lost, lost), when(s.Doubtful, doubtful)),
			start:    cmp.Or(when(s.Starting, startUnknown), when(s.StartFailed, startFailed), when(s.Intent, startKnown)),
			cause:    cmp.Or(when(s.BypassedBy != Other, unobserved), when(s.Stopped, stopped)),
			hidden:   cmp.Or(s.HiddenFrom, when(s.Hidden, fromClients)),
		})
	}
	p.pod.markEvidence()
	p.pod.markStale()
	return p, nil
}

func when[T comparable](set bool, value T) (orZero T) {
	if set {
		return value
	}
	return orZero
}
