package cri

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
	"github.com/cri-ledger/cri-ledger/state"
)

// midCall is what a test can do once its call has reached the runtime.
type midCall struct {
	// crash and leave end the runtime and the caller, and return when the runtime's side of the call has ended.
	crash, leave func() error
	// wait returns when the runtime's side of the call has ended by itself.
	wait func() error
}

// lateTimer has a deadline, and leaves it to the runtime to notice that it has passed.
type lateTimer struct {
	context.Context
	deadline time.Time
}

func (c lateTimer) Deadline() (time.Time, bool) { return c.deadline, true }

func TestOnlyTheRuntimesOwnErrorIsARejection(t *testing.T) {
	answer := func(code codes.Code) func(midCall) error {
		return func(midCall) error { return status.Error(code, "from the runtime") }
	}
	for name, c := range map[string]struct {
		runtime func(midCall) error // nil if it is down
		timeout time.Duration       // 0 for none
		code    codes.Code
		want    state.Outcome
	}{
		"success":                         {answer(codes.OK), 0, codes.OK, state.Done},
		"an error":                        {answer(codes.Unknown), 0, codes.Unknown, state.Rejected},
		"the runtime's own Unavailable":   {answer(codes.Unavailable), 0, codes.Unavailable, state.Rejected},
		"a runtime that is down":          {nil, 0, codes.Unavailable, state.Rejected},
		"a runtime that dies in the call": {func(m midCall) error { return m.crash() }, 0, codes.Unavailable, state.NoAnswer},
		"a timeout in the runtime":        {answer(codes.DeadlineExceeded), 0, codes.DeadlineExceeded, state.NoAnswer},
		"a cancellation in the runtime":   {answer(codes.Canceled), 0, codes.Canceled, state.NoAnswer},
		"a caller that leaves":            {func(m midCall) error { return m.leave() }, 0, codes.Canceled, state.Abandoned},
		"a deadline, seen by the runtime": {func(m midCall) error { return m.wait() }, 100 * time.Millisecond, codes.DeadlineExceeded, state.Abandoned},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir()) // whose path may be too long for a socket
			socket := filepath.Join("/proc/self/cwd", "runtime.sock")
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			if c.runtime != nil {
				runtime := fakeruntime.New("containerd", "v2.0.0")
				stop, err := runtime.Serve(socket)
				if err != nil {
					t.Fatal(err)
				}
				defer stop()
				runtime.SetHook(func(ctx context.Context, _, _ string) error {
					cut := func(end func()) func() error {
						return func() error {
							go end()
							<-ctx.Done()
							return ctx.Err()
						}
					}
					return c.runtime(midCall{crash: cut(stop), leave: cut(leave), wait: cut(func() {})})
				})
			}
			conn, err := Dial(socket)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if c.timeout > 0 {
				ctx = lateTimer{ctx, time.Now().Add(c.timeout)}
			}
			got, err := Runtime{conn}.TearDown(ctx, state.Remove, state.Container, "id")
			if got != c.want || status.Code(err) != c.code {
				t.Errorf("want outcome %d with code %s, got %d with %v", c.want, c.code, got, err)
			}
		})
	}
}
