package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/fakefleet"
)

func TestFlagsChooseTheNodesAndReachThem(t *testing.T) {
	r := newRig(t, map[string]fakefleet.Result{"a": prints("{}"), "b": prints("{}"), "c": prints("{}")}, "a", "b", "c")
	r.run(0, "incidents --since 12h -nbatch --owner Job/pay -l pool!=b -A --context fake --disable-compression")
	r.wasAsked("a: cri-ledger incidents --output=json --namespace=batch --owner=Job/pay --since=12h", "c: cri-ledger incidents --output=json --namespace=batch --owner=Job/pay --since=12h")
	r.run(0, "pods --node b --node b --phase Failed,Running --inactive --name $(x);&y")
	r.wasAsked("b: cri-ledger pods --output=json --name=$(x);&y --inactive=true --phase=Failed --phase=Running")
}

func TestEveryPageOfALargeFleetIsAsked(t *testing.T) {
	r := newRig(t, map[string]fakefleet.Result{"999": prints("{}")})
	for i := range 1100 {
		r.Add(fmt.Sprint(i), nil).Status.Phase = corev1.PodPending
	}
	r.Pods[999].Status.Phase = corev1.PodRunning
	stdout, _ := r.run(3, "incidents")
	check.Contains(t, stdout, "1 of 1100 nodes answered.")
}

func TestEachNodeThatDoesNotAnswerIsNamed(t *testing.T) {
	forbidden := func(pod string) fakefleet.Result {
		return fakefleet.Result{Refusal: apierrors.NewForbidden(corev1.Resource("pods"), pod, errors.New("no"))}
	}
	r := newRig(t, map[string]fakefleet.Result{
		"denied1": forbidden("cri-ledger-0"), "denied2": forbidden("cri-ledger-1"),
		"cut":    prints(`{"incidents": [`),
		"empty":  {},
		"down":   {Code: 1, Stderr: "cri-ledger: the proxy does not answer\x1b[2J\n"},
		"killed": {Code: 137, Stdout: "{}"},
		"stale":  {Stdout: "{}", Stderr: "cri-ledger: read the ledger file\n"},
	}, "denied1", "denied2", "cut", "empty", "down", "killed", "stale")
	r.Add("pending", nil).Status.Phase = corev1.PodPending
	r.Nodes = append(r.Nodes, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: "bare"}})

	stdout, stderr := r.run(3, "incidents")
	check.Contains(t, stdout, "1 of 9 nodes answered.")
	check.Contains(t, stderr, "on stale: read the ledger file\n", "no answer from cut: its answer is cut short", "no answer from empty: its answer is cut short",
		`no answer from down: the proxy does not answer\x1b[2J`, "no answer from killed: command terminated with exit code 137",
		"no answer from bare, pending: no pod of", "no answer from denied1, denied2: ", `pods "POD" is forbidden`, "8 of 9 nodes did not answer")

	for _, command := range []string{"incidents", "pods", "calls", "doctor", "wait --all"} {
		var document struct {
			Answered            int
			Unanswered, Notices []remark
		}
		stdout, _ = r.run(3, command+" -o json")
		if err := json.Unmarshal([]byte(stdout), &document); err != nil || document.Answered != 1 || len(document.Unanswered) != 8 || len(document.Notices) != 1 {
			t.Errorf("%s: %v:\n%s", command, err, stdout)
		}
	}
}

func TestANodeThatHangsIsGivenUp(t *testing.T) {
	r := newRig(t, map[string]fakefleet.Result{"a": {HangsAtOnce: true}, "b": {Stdout: "{}", HangsLater: true}}, "a", "b")
	stdout, stderr := r.run(3, "pods --request-timeout 1s")
	same(t, stdout, "No pod matches.\n0 of 2 nodes answered.\n")
	check.Contains(t, stderr, "no answer from a, b: timed out after --request-timeout, which is 1s")
}

// interrupter ends the command at its first line of progress.
type interrupter struct {
	strings.Builder
	interrupt func()
}

func (w *interrupter) Write(line []byte) (int, error) {
	w.interrupt()
	return w.Builder.Write(line)
}

func TestProgressNamesWhoIsAwaitedUntilAnInterrupt(t *testing.T) {
	r, kubeconfig := newRig(t, map[string]fakefleet.Result{"a": {HangsAtOnce: true}}, "a"), filepath.Join(t.TempDir(), "kubeconfig")
	stop, err := r.Serve(kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stderr := &interrupter{interrupt: cancel}
	code := cmdline.Run(ctx, newApp(), []string{"pods", "--kubeconfig", kubeconfig, "--request-timeout", "1h"}, io.Discard, stderr)
	same(t, fmt.Sprint(stderr.String(), code), "cri-ledger: waiting for 1 of 1 node: a\ncri-ledger: interrupted\n1")
}

func TestOnlyTheDaemonSetAnswers(t *testing.T) {
	r := newRig(t, map[string]fakefleet.Result{"a": prints("{}"), "b": prints("{}")}, "a", "b")
	r.Add("a", nil).Namespace, r.Nodes = "tenant", r.Nodes[:2]
	_, stderr := r.run(1, "incidents")
	check.Contains(t, stderr, "choose with --ledger-namespace: agents, tenant")
	r.wasAsked()
	r.run(0, "incidents --ledger-namespace agents")

	r.Pods = nil
	_, stderr = r.run(1, "incidents")
	check.Contains(t, stderr, "install or upgrade cri-ledger's DaemonSet")
}
