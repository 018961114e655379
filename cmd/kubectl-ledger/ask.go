package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/exec"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/output"
)

// progressEvery is also how long a query is silent at first.
const progressEvery = 2 * time.Second

// query is one of cri-ledger's commands.
type query struct {
	args []string
	// until is the deadline of a wait. Each node gets what is left when its turn comes.
	until time.Time
	// alsoCode is an exit code besides 0 that comes with an answer.
	alsoCode int
	// take gets the answers one at a time. If it fails, the node counts as not having answered.
	take func(answer) error
}

// answer is how the command went on one node.
type answer struct {
	node   string
	stdout []byte
	code   int
	// notices are the lines on standard error, but for the last of a command that fails: that is err.
	notices []string
	err     error
}

// ask runs the query on every node.
func (f *fleet) ask(ctx context.Context, q query) error {
	if len(f.agents) == 0 {
		if err := f.find(ctx); err != nil {
			return err
		}
	}
	turns, answers, waiting := make(chan string, len(f.nodes)), make(chan answer), map[string]bool{}
	for _, node := range f.nodes {
		turns <- node
		waiting[node] = true
	}
	close(turns)
	for range min(f.parallel, len(f.nodes)) {
		go func() {
			for node := range turns {
				select {
				case answers <- f.askOne(ctx, node, q):
				case <-ctx.Done():
					return
				}
			}
		}()
	}
	ticks, shown := time.Tick(progressEvery), 0
	for len(waiting) > 0 && ctx.Err() == nil {
		select {
		case a := <-answers:
			delete(waiting, a.node)
			f.receive(a, q)
		case <-ticks:
			if len(waiting) != shown {
				f.showProgress(waiting)
			}
			shown = len(waiting)
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return cmdline.ErrInterrupted
	}
	return nil
}

func (f *fleet) askOne(ctx context.Context, node string, q query) answer {
	pod, args, limit := f.agents[node], q.args, f.timeout
	if pod == "" {
		return answer{node: node, err: errors.New("no pod of cri-ledger's DaemonSet runs there; to leave such nodes out, use -l")}
	}
	if !q.until.IsZero() {
		left := max(0, time.Until(q.until)).Round(time.Millisecond)
		args, limit = slices.Insert(slices.Clone(args), 1, "--timeout="+left.String()), limit+left
	}
	deadline := time.Now().Add(limit)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	stdout, stderr, err := f.exec(ctx, f.namespace, pod, args)

	a := answer{node: node, stdout: stdout, err: err}
	for line := range strings.Lines(string(stderr)) {
		a.notices = append(a.notices, strings.TrimPrefix(strings.TrimSpace(line), "cri-ledger: "))
	}
	switch exit, exited := errors.AsType[exec.CodeExitError](err); {
	case exited && len(a.notices) > 0:
		last := len(a.notices) - 1
		a.code, a.notices, a.err = exit.Code, a.notices[:last], errors.New(a.notices[last])
	case err != nil && !time.Now().Before(deadline):
		a.err = fmt.Errorf("timed out after --request-timeout, which is %s", f.timeout)
	case err != nil: // without the pod's name, the nodes that fail alike share a line
		a.err = errors.New(strings.ReplaceAll(err.Error(), pod, "POD"))
	}
	return a
}

func (f *fleet) receive(a answer, q query) {
	if a.err == nil || a.code != 0 && a.code == q.alsoCode {
		// A command that failed with no answer has said why.
		if err := q.take(a); err == nil {
			a.err = nil
		} else if a.err == nil {
			a.err = fmt.Errorf("its answer is cut short or garbled: %w", err)
		}
	}
	if f.notices[a.node] = a.notices; a.err != nil {
		f.unanswered[a.node] = a.err.Error()
	}
}

func (f *fleet) showProgress(waiting map[string]bool) {
	names := slices.Sorted(maps.Keys(waiting))
	if len(names) > 3 {
		names = append(names[:3], "…")
	}
	output.Notice(f.stderr, "waiting for %d of %s: %s", len(waiting), output.Count(len(f.nodes), "node", "nodes"), strings.Join(names, ", "))
}
