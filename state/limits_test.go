package state

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestAtThePodLimitTheOldestGonePodsMakeRoom(t *testing.T) {
	l := newLedger(nil)
	for i := range MaxPods {
		must(t, l.Track(strconv.Itoa(i), epoch))
	}
	if err := l.Track("one more", epoch); !errors.Is(err, ErrUntracked) {
		t.Fatalf("got %v", err)
	}
	if over := OverPodLimit(l.Pods()); len(over) != 0 {
		t.Fatalf("%d pods that are not gone would be dropped", len(over))
	}
	for i := range MaxPods / 10 {
		l.Update(strconv.Itoa(i), epoch.Add(time.Duration(i)), func(p *Pod) { p.Deleted("") })
	}
	over := OverPodLimit(l.Pods())
	if len(over) != MaxPods/20 || over[0].UID != "0" || !l.Drop(over[0]) {
		t.Fatalf("would drop %d pods", len(over))
	}
	must(t, l.Track("one more", epoch))
}

func TestAUIDThatIsEmptyOrHugeIsNotTracked(t *testing.T) {
	for _, uid := range []string{"", strings.Repeat("u", MaxUID+1)} {
		if err := newLedger(nil).Track(uid, epoch); !errors.Is(err, ErrUntracked) {
			t.Errorf("%d bytes: got %v", len(uid), err)
		}
	}
}

func TestTombstonesKnownElsewhereAreEvictedFirstAndThenTheOldest(t *testing.T) {
	l := newLedger(nil)
	for i := range 6 {
		uid := strconv.Itoa(i)
		must(t, l.Track(uid, epoch.Add(time.Duration(i))))
		l.Update(uid, epoch, func(p *Pod) {
			p.Adopt(Record{Kind: Sandbox, ID: uid, Reading: Reading{State: Exited, Status: make([]byte, MaxTombstoneBytes/4)}}, &Identity{Origin: FromAPI})
		})
		l.Update(uid, epoch, func(p *Pod) { p.Lose(uid) })
	}
	l.Update("4", epoch, func(p *Pod) { p.APIPhase = Succeeded })
	var evicted []string
	for _, p := range OverTombstoneLimit(l.Pods()) {
		l.Update(p.UID, epoch, (*Pod).EvictTombstones)
		evicted = append(evicted, p.UID)
	}
	if got := strings.Join(evicted, " "); got != "4 0" || OverTombstoneLimit(l.Pods()) != nil {
		t.Errorf("evicted %q", got)
	}
}

func TestHistoryKeepsTheNewestEvents(t *testing.T) {
	p := &Pod{}
	for i := range 3 * MaxHistory {
		p = p.next(epoch, func(p *Pod) { p.note("test", strconv.Itoa(i)+strings.Repeat("é", maxDetail)) })
	}
	last := p.History[len(p.History)-1].Detail
	if len(p.History) != MaxHistory || !strings.HasPrefix(last, strconv.Itoa(3*MaxHistory-1)) || len(last) > maxDetail+len("…") {
		t.Errorf("%d events, the last %q", len(p.History), last)
	}
}

func TestAClockThatWentBackDelaysNeitherGraceNorRetention(t *testing.T) {
	p := (&Pod{}).next(epoch, func(p *Pod) { p.Deleted("") })
	past := epoch.AddDate(-1, 0, 0)
	p = p.next(past, func(p *Pod) { p.Advance(Reclaimed, nil, nil) })
	if !p.Progress.Since.Equal(past) || !p.Expired(past.Add(time.Hour), time.Hour, false) {
		t.Errorf("inactive since %v, gone at %v", p.Progress.Since, p.GoneAt)
	}
}
