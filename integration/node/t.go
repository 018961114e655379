package node

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"
	"time"
)

// T is the part of testing.T that a node uses. Play makes one for a main program.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Skip skips t. With CI=true it fails t, so that a pass there means that everything ran.
func Skip(t T, why error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot skip with CI=true: %v", why)
	}
	t.Skipf("%v", why)
}

// Play runs story and its clean-ups as a test would, and returns its failures.
// A skip is one.
func Play(story func(T)) error {
	p := &player{}
	p.Cleanup(func() { story(p) })
	for step := p.next(); step != nil; step = p.next() {
		var wg sync.WaitGroup
		wg.Go(step)
		wg.Wait()
	}
	return p.err
}

type player struct {
	mu    sync.Mutex
	err   error
	steps []func()
}

func (p *player) next() (step func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.steps) - 1; last >= 0 {
		step, p.steps = p.steps[last], p.steps[:last]
	}
	return step
}

func (p *player) Cleanup(step func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.steps = append(p.steps, step)
}

func (p *player) Failed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err != nil
}

func (p *player) Fatalf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = errors.Join(p.err, fmt.Errorf(format, args...))
	runtime.Goexit()
}

func (*player) Helper()                            {}
func (*player) Logf(format string, args ...any)    { log.Printf(format, args...) }
func (p *player) Skipf(format string, args ...any) { p.Fatalf(format, args...) }

// Patience bounds each wait and each call, generously, as the machine may be busy. $PATIENCE suits it to an emulated one.
var Patience = func() time.Duration {
	limit, err := time.ParseDuration(cmp.Or(os.Getenv("PATIENCE"), "90s"))
	if err != nil {
		log.Fatalf("PATIENCE: %v", err)
	}
	return limit
}()

// Within reports whether done came true before the time was up.
func Within(limit time.Duration, done func() bool) bool {
	for end := time.Now().Add(limit); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

// Await waits for done to come true. what completes "gave up waiting for".
func (n *Node) Await(what string, done func() bool) {
	n.t.Helper()
	if !Within(Patience, done) {
		n.t.Fatalf("gave up waiting for %s", what)
	}
}
