//go:build slow

package integration

import (
	"cmp"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// The kinds of harm.
const (
	secondRun   = "second runs"
	wrongResult = "wrong results"
	hang        = "pods that never end or start"
	earlyKill   = "early kills"
	lostFiles   = "lost files"
	leak        = "leaks"
)

// An injury is one kind of harm to one pod, or the nth leak of its kind.
type injury struct{ kind, to string }

// An account is how an injury came about.
type account struct {
	round  int
	policy corev1.RestartPolicy
	met    []hazard
	story  string
}

type injuries map[injury]account

func (all injuries) sorted() []injury {
	return slices.SortedFunc(maps.Keys(all), func(a, b injury) int { return cmp.Or(cmp.Compare(a.to, b.to), cmp.Compare(a.kind, b.kind)) })
}

func (all injuries) count(kind string) int {
	return len(slices.DeleteFunc(all.sorted(), func(i injury) bool { return i.kind != kind }))
}

// A hazard is a case in which the proxy promises no protection. The test sees for itself
// which a pod has met, and asks the proxy nothing. A kill or reload of the proxy alone is none.
type hazard string

const (
	endAtPowerCut   hazard = "the power failed between its last word and its exit"
	startAtPowerCut hazard = "the power failed while it was starting"
	startCut        hazard = "the runtime was killed while it was starting"
	startWithNoSpec hazard = "the kubelet was killed while it was starting, and a static pod's spec comes late"
	bypassed        hazard = "a kubelet bypassed the proxy"
	ledgerUnwritten hazard = "the proxy ended while a full disk kept it from writing the ledger"
)

// explains reports whether the hazard can do this kind of harm to a pod. None loses a file or leaks.
func (h hazard) explains(kind string, policy corev1.RestartPolicy) bool {
	switch h {
	case endAtPowerCut:
		return kind == wrongResult || kind == secondRun && policy == onFailure
	case startWithNoSpec:
		return kind == earlyKill && policy == never
	case ledgerUnwritten:
		return kind == secondRun || kind == wrongResult
	case startCut:
		return kind == earlyKill || kind == hang
	case startAtPowerCut, bypassed:
		return kind == secondRun || kind == wrongResult || kind == earlyKill || kind == hang
	}
	return false
}

// causes returns the hazards that the pod has met and that can explain its injury.
func (all injuries) causes(i injury) []hazard {
	return slices.DeleteFunc(slices.Clone(all[i].met), func(h hazard) bool { return !h.explains(i.kind, all[i].policy) })
}

func (all injuries) hasCauseIn(round int) bool {
	return slices.ContainsFunc(all.sorted(), func(i injury) bool { return all[i].round == round && len(all.causes(i)) > 0 })
}

// excuse returns the cause of a protected node's injury, and the like harm that the
// same script did to the same pod on a stock node. Without both there is no excuse.
func (all injuries) excuse(i injury, stock injuries) (cause hazard, alike string) {
	causes := all.causes(i)
	if _, same := stock[i]; same && len(causes) > 0 {
		return causes[0], i.kind
	}
	return "", ""
}

func TestTwinsExcuseOnlyWithACauseAndLikeHarm(t *testing.T) {
	for name, c := range map[string]struct {
		protected, stock string
		policy           corev1.RestartPolicy
		met, want        hazard
	}{
		"a lost code on both":                   {wrongResult, wrongResult, never, endAtPowerCut, endAtPowerCut},
		"a lost code reruns an OnFailure pod":   {secondRun, secondRun, onFailure, endAtPowerCut, endAtPowerCut},
		"a lost code reruns no Never pod":       {secondRun, secondRun, never, endAtPowerCut, ""},
		"a kill of the runtime reruns nothing":  {secondRun, secondRun, never, startCut, ""},
		"the same harm with no cause":           {secondRun, secondRun, never, "", ""},
		"a cause that spared the stock node":    {secondRun, "", never, bypassed, ""},
		"another harm on the stock node":        {wrongResult, secondRun, never, bypassed, ""},
		"a leak, though a stock node leaks too": {leak, leak, never, bypassed, ""},
		"lost files on both":                    {lostFiles, lostFiles, never, startCut, ""},
	} {
		t.Run(name, func(t *testing.T) {
			i, how := injury{c.protected, "pod"}, account{policy: c.policy, met: []hazard{c.met}}
			cause, _ := injuries{i: how}.excuse(i, injuries{{c.stock, "pod"}: how})
			expect(t, "the excuse", cause, c.want)
		})
	}
}
