package exits

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	task "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/ttrpc"
	"github.com/google/go-cmp/cmp"
	"github.com/moby/sys/mountinfo"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/state"
)

// ownID is in every process's /proc/PID/cgroup, and so makes any process the container's.
const ownID = ":"

var exitedAt = time.Unix(1_000_000, 0).UTC()

type bundle struct {
	*Bundles
	t       *testing.T
	dir, id string
}

func newBundle(t *testing.T, id string) bundle {
	root := filepath.Join(t.TempDir(), namespace)
	return bundle{&Bundles{roots: map[string]bool{root: true}}, t, filepath.Join(root, id), id}
}

func (b bundle) write(name, text string) {
	check.Must(b.t, os.MkdirAll(filepath.Dir(filepath.Join(b.dir, name)), 0o755))
	check.Must(b.t, os.WriteFile(filepath.Join(b.dir, name), []byte(text), 0o644))
}

// listen returns the socket of a shim, which hangs unless it is served.
func (b bundle) listen() net.Listener {
	listener, err := net.Listen("unix", fmt.Sprintf("@%d/%s", os.Getpid(), b.t.Name()))
	check.Must(b.t, err)
	b.t.Cleanup(func() { _ = listener.Close() })
	b.write("address", "unix://"+listener.Addr().String())
	return listener
}

// serve starts a shim that has only Wait, in one version of the API.
func (b bundle) serve(version string, code uint32) {
	b.serveWait(version, &task.WaitResponse{ExitStatus: code, ExitedAt: timestamppb.New(exitedAt)}, nil)
}

func (b bundle) serveWait(version string, reply *task.WaitResponse, failure error) {
	server, err := ttrpc.NewServer()
	check.Must(b.t, err)
	server.Register("containerd.task."+version+".Task", map[string]ttrpc.Method{"Wait": func(context.Context, func(any) error) (any, error) {
		return reply, failure
	}})
	listener := b.listen()
	go func() { _ = server.Serve(b.t.Context(), listener) }() // it ends with the listener
}

// run starts the bundle's process, which stays a zombie until the test ends.
func (b bundle) run(script string) {
	cmd := exec.Command("sh", "-c", script)
	check.Must(b.t, cmd.Start())
	b.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	b.write("init.pid", fmt.Sprint(cmd.Process.Pid))
}

func TestEachVersionOfAShimTellsTheExit(t *testing.T) {
	for version, known := range map[string]bool{"v2": true, "v3": true, "v9": false} {
		t.Run(version, func(t *testing.T) {
			b := newBundle(t, "job")
			b.serve(version, 3)
			got, err := b.Wait(t.Context(), b.id, true)
			if diff := cmp.Diff(state.Ended{ID: "job", Code: 3, At: exitedAt}, got); known != (err == nil) || known && diff != "" {
				t.Errorf("error %v, and (-want +got):\n%s", err, diff)
			}
		})
	}
}

func TestAZombieTellsWhatAHungShimDoesNot(t *testing.T) {
	for script, want := range map[string]int32{"exit 3": 3, "kill -TERM $$": 143} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			b := newBundle(t, ownID)
			b.listen()
			b.run(script)
			if got, err := b.Wait(t.Context(), b.id, true); err != nil || got.Code != want || !got.ShimHung {
				t.Errorf("got %+v and %v, want code %d from a hung shim", got, err, want)
			}
		})
	}
}

func TestAWatchThatEndsBeforeTheShimAnswersTakesTheKernelsWord(t *testing.T) {
	b := newBundle(t, ownID)
	listener := b.listen()
	b.run("exit 3")
	ctx, handOver := context.WithCancel(t.Context())
	go func() {
		if conn, err := listener.Accept(); err == nil {
			t.Cleanup(func() { _ = conn.Close() })
		}
		handOver()
	}()
	if got, err := b.Wait(ctx, b.id, true); err != nil || got.Code != 3 {
		t.Errorf("got %+v and %v, want code 3", got, err)
	}
}

func TestAZombieTellsWhatItsShimHasForgotten(t *testing.T) {
	b := newBundle(t, ownID)
	b.serveWait("v3", nil, status.Error(codes.NotFound, "container not created"))
	b.run("exit 3")
	if got, err := b.Wait(t.Context(), b.id, true); err != nil || got.Code != 3 || got.ShimHung {
		t.Errorf("got %+v and %v, want code 3 from a sound shim", got, err)
	}
}

func TestAnExitUnderADeadShimTellsNothing(t *testing.T) {
	b := newBundle(t, ownID)
	check.Must(t, b.listen().Close())
	b.run("exit 0")
	if got, err := b.Wait(t.Context(), b.id, true); err == nil {
		t.Errorf("got %+v", got)
	}
}

func TestAProcessOutsideTheContainersCgroupTellsNothing(t *testing.T) {
	b := newBundle(t, "job")
	b.listen()
	b.run("exit 3")
	ctx, cancel := context.WithTimeout(t.Context(), monitorWait+time.Second)
	defer cancel()
	if got, err := b.Wait(ctx, b.id, true); err == nil {
		t.Errorf("got %+v", got)
	}
}

func TestAnExitAfterAnUnansweredStartNeedsProofOfARun(t *testing.T) {
	for name, c := range map[string]struct {
		code        uint32
		runcFiles   map[string]string
		execed, ran bool
	}{
		"success":                  {code: 0, ran: true},
		"runc still held it":       {code: 1, runcFiles: map[string]string{"exec.fifo": "", "state.json": `{"init_process_pid":1}`}},
		"runc had let it go":       {code: 1, runcFiles: map[string]string{"state.json": `{"init_process_pid":1}`}, ran: true},
		"runc may be deleting it":  {code: 137, runcFiles: map[string]string{"state.json": `{"init_process_pid":1}`}},
		"the runtime is not runc":  {code: 1, runcFiles: map[string]string{"state.json": `{"pid":1}`}},
		"it had become a workload": {code: 137, execed: true, ran: true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBundle(t, ownID)
			b.serve("v3", c.code)
			b.write("options.json", fmt.Sprintf(`{"root": %q}`, b.dir))
			for file, text := range c.runcFiles {
				b.write(filepath.Join(namespace, b.id, file), text)
			}
			if c.execed {
				b.run("exit 0")
			}
			if _, err := b.Wait(t.Context(), b.id, false); (err == nil) != c.ran {
				t.Errorf("the error is %v, and whether it ran is %t", err, c.ran)
			}
		})
	}
}

func TestBundlesAreFoundByTheirMounts(t *testing.T) {
	b := Bundles{roots: map[string]bool{}}
	for _, point := range []string{
		"/data/state/io.containerd.runtime.v2.task/k8s.io/0a1b/rootfs",
		"/run/containerd/io.containerd.runtime.v2.task/moby/0a1b/rootfs",
		"/run/containers/storage/overlay-containers/0a1b/userdata/shm",
		"/var/lib/kubelet/pods/uid/volumes/kubernetes.io~secret/rootfs",
	} {
		b.noteRoot(&mountinfo.Info{Mountpoint: point})
	}
	want := map[string]bool{"/data/state/io.containerd.runtime.v2.task/k8s.io": true, "/run/containers/storage/overlay-containers": true}
	if diff := cmp.Diff(want, b.roots); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
