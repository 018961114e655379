package state

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
)

// A pod's text is the same in every release, but for fields that were added. After a
// rollback those are ignored and dropped, so each must err on the safe side when it is
// absent. For the same reason a record's named states go to disk as the flags of format 1.

type storedPod struct {
	pod
	Records  []storedRecord `json:"records,omitempty"`
	Removed  []storedRecord `json:"removed,omitempty"`
	Progress storedProgress `json:"progress,omitzero"`
}

type storedRecord struct {
	Record
	Intent      bool   `json:"intent,omitempty"`
	Starting    bool   `json:"starting,omitempty"`
	StartFailed bool   `json:"startFailed,omitempty"`
	Stopped     bool   `json:"stopped,omitempty"`
	Lost        bool   `json:"lost,omitempty"`
	MayRun      bool   `json:"mayRun,omitempty"`
	Alive       bool   `json:"alive,omitempty"`
	Doubtful    bool   `json:"doubtful,omitempty"`
	RolledBack  bool   `json:"rolledBack,omitempty"`
	Hidden      bool   `json:"hidden,omitempty"`
	HiddenFrom  Caller `json:"hiddenFrom,omitempty"`
	Arriving    bool   `json:"arriving,omitempty"`
	Past        bool   `json:"past,omitempty"`
	EarlierLife bool   `json:"earlierLife,omitempty"`
}

type storedProgress struct {
	progress
	// Stage is reclaimedStage once the pod holds nothing. Format 1 counted up to that.
	Stage int `json:"next,omitempty"`
	// Held and Stuck are the holds as text, which is all that format 1 has of them.
	Held  []string `json:"held,omitempty"`
	Stuck []string `json:"stuck,omitempty"`
}

const reclaimedStage = 4

// Encode returns the pod as it is kept on disk. A call in flight is written as
// one whose outcome is unknown, which is what it will be after a crash.
func (p *Pod) Encode() []byte {
	progress := storedProgress{progress: p.pod.Progress, Stage: when(p.pod.Progress.Reclaimed, reclaimedStage)}
	for _, h := range progress.Holds {
		if progress.Held = append(progress.Held, h.String()); h.Stuck {
			progress.Stuck = append(progress.Stuck, h.String())
		}
	}
	// This fails only for a year past 9999, which no kernel's clock reaches.
	text, _ := json.Marshal(&storedPod{p.pod, encodeRecords(p.pod.Records), encodeRecords(p.pod.Removed), progress})
	return text
}

func encodeRecords(records []Record) []storedRecord {
	stored := make([]storedRecord, len(records))
	for i, r := range records {
		stored[i] = storedRecord{
			Record: r, Intent: r.start != noStartCall, Starting: r.start == startUnknown, StartFailed: r.start == startFailed, Stopped: r.cause != ownExit,
			Lost: r.Lost(), MayRun: r.isMissing(), Alive: r.presence == missingButAlive, Doubtful: r.presence == seenBeforeBypass,
			Hidden: r.Hidden(), HiddenFrom: r.removal.by, Arriving: r.removal.visibility == visibleUntilReported,
			Past: r.Past(), EarlierLife: r.age == ofEarlierLife,
		}
	}
	return stored
}

// Decode is the inverse of Encode.
func Decode(text []byte) (*Pod, error) {
	var stored storedPod
	if err := json.Unmarshal(text, &stored); err != nil {
		return nil, fmt.Errorf("decode a pod: %w", err)
	}
	p := stored.pod
	p.Records, p.Removed, p.Progress = decodeRecords(stored.Records), decodeRecords(stored.Removed), stored.Progress.progress
	p.Progress.Reclaimed = stored.Progress.Stage >= reclaimedStage
	for _, held := range stored.Progress.Held[min(len(p.Progress.Holds), len(stored.Progress.Held)):] { // the next try gives each its code
		p.Progress.Holds = append(p.Progress.Holds, Hold{Detail: held, Stuck: slices.Contains(stored.Progress.Stuck, held)})
	}
	p.markEvidence()
	p.markForLists()
	return &Pod{p}, nil
}

func decodeRecords(stored []storedRecord) (records []Record) {
	for _, s := range stored {
		r := s.Record
		r.presence = max(when(s.Doubtful, seenBeforeBypass), when(s.MayRun, missing), when(s.Alive, missingButAlive), when(s.Lost && !s.MayRun, lost))
		if s.RolledBack && r.State != Exited { // format 2 kept such a record as lost, until it had removed the runtime's
			r.Exit = unknownExit(r.LostAt)
		}
		r.start = cmp.Or(when(s.Starting, startUnknown), when(s.StartFailed, startFailed), when(s.Intent, startKnown))
		r.cause = max(when(s.Stopped, stopped), when(s.BypassedBy != Other, unobserved))
		r.age = max(when(s.Past, retired), when(s.EarlierLife, ofEarlierLife))
		r.removal = removal{visibility: when(s.Hidden, hiddenFromClients), by: s.HiddenFrom}
		if r.removedByKubelet() {
			r.removal.visibility = cmp.Or(when(s.Arriving, visibleUntilReported), hiddenFromKubelet)
		}
		records = append(records, r)
	}
	return records
}
