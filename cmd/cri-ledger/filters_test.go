package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/store/archive"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// archivePods leaves a ledger that has, at each age, a pod that was pruned and one that ran twice.
func archivePods(t *testing.T, ages map[string]time.Duration) {
	pods := archive.In(filepath.Dir(writeLedger(t, nil)), "machine")
	check.Must(t, pods.Load())
	for name, age := range ages {
		at := time.Now().Add(-age).Format(time.RFC3339)
		for uid, more := range map[string]string{
			name + "-pruned": `"namespace": "shop"`,
			name + "-twice":  `"namespace": "batch", "owner": "Job/` + name + `", "incidents": [{"time": "` + at + `", "harm": "second run"}]`,
		} {
			text := fmt.Appendf(nil, `{"uid": %q, "name": %[1]q, "goneAt": %q, "pruned": true, "history": [{"time": %[2]q, "kind": "lost"}], %s}`, uid, at, more)
			check.Must(t, pods.Put(archive.Key(uid), text, time.Now()))
		}
	}
}

func TestFiltersNarrowPodsAndIncidentsAlike(t *testing.T) {
	archivePods(t, map[string]time.Duration{"new": time.Hour, "old": 20 * time.Hour})
	for flags, want := range map[string]struct{ pods, twice, harmless string }{
		"":                       {"new-twice\nold-twice\nnew-pruned\nold-pruned\n", "2 second runs", "2 pruned"},
		"--since 12h":            {"new-twice\nnew-pruned\n", "1 second run", "1 pruned"},
		"-n shop":                {"new-pruned\nold-pruned\n", "0 second runs", "2 pruned"},
		"--owner job/old":        {"old-twice\n", "1 second run", "0 pruned"},
		"--owner o* --since 12h": {"", "0 second runs", "0 pruned"},
	} {
		same(t, succeeds(t, strings.Fields("pods -q "+flags)...), want.pods)
		check.Contains(t, succeeds(t, strings.Fields("incidents "+flags)...), "Happened:   "+want.twice, "Harmless:   "+want.harmless)
	}
}

func TestFiltersNarrowCalls(t *testing.T) {
	proxy, old := newProxy(t), timestamppb.New(time.Now().Add(-20*time.Hour))
	proxy.change(func() {
		proxy.calls = &adminpb.ListCallsResponse{
			Calls:  []*adminpb.Call{{Method: "Hung", Namespace: "shop", StartedAt: old}},
			Recent: []*adminpb.Call{{Method: "Old", Owner: "Job/pay", StartedAt: old}, {Method: "Long", StartedAt: old, Duration: durationpb.New(19 * time.Hour)}},
		}
	})
	for flags, want := range map[string]string{"--since 12h": "Hung Long", "-n shop": "Hung", "--owner pay": "Old"} {
		same(t, strings.Join(regexp.MustCompile("Hung|Old|Long").FindAllString(succeeds(t, strings.Fields("calls "+flags)...), -1), " "), want)
	}
}
