package exits

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	task "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/ttrpc"

	"github.com/cri-ledger/cri-ledger/state"
)

// namespace is that of containerd's CRI.
const namespace = "k8s.io"

// shim is containerd's, of any kind.
type shim struct{ bundle, id, address string }

// newShim reads the address at once, as the bundle goes with the task.
func newShim(bundle, id string) shim {
	s := shim{bundle: bundle, id: id}
	var bootstrap struct{ Address string }
	s.readJSON("bootstrap.json", &bootstrap)
	plain, _ := os.ReadFile(filepath.Join(bundle, "address")) // only containerd 1 has it
	s.address = strings.TrimPrefix(cmp.Or(bootstrap.Address, string(plain)), "unix://")
	return s
}

func (s shim) pidFile() string { return filepath.Join(s.bundle, "init.pid") }

// runc removes exec.fifo as it starts a container.
func (s shim) released() bool {
	var options struct{ Root string }
	s.readJSON("options.json", &options)
	dir := filepath.Join(cmp.Or(options.Root, "/run/containerd/runc"), namespace, s.id)
	if _, err := os.Lstat(filepath.Join(dir, "exec.fifo")); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	text, _ := os.ReadFile(filepath.Join(dir, "state.json")) // then it is not runc's
	return bytes.Contains(text, []byte(`"init_process_pid"`))
}

func (s shim) wait(ctx context.Context) (state.Ended, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", s.address)
	if err != nil {
		return state.Ended{}, err
	}
	client := ttrpc.NewClient(conn)
	defer client.Close()
	// A shim outlives an upgrade, so its version may not be the bundle's. Wait is the same in both.
	var reply task.WaitResponse
	for _, service := range []string{"containerd.task.v3.Task", "containerd.task.v2.Task"} {
		if err = client.Call(ctx, service, "Wait", &task.WaitRequest{ID: s.id}, &reply); err == nil {
			break
		}
	}
	if err == nil && reply.GetExitedAt().GetSeconds() <= 0 {
		err = errors.New("its shim gave no time of exit")
	}
	return state.Ended{Code: int32(reply.GetExitStatus()), At: reply.GetExitedAt().AsTime()}, err
}

// readJSON leaves value as it is if the bundle has no such file.
func (s shim) readJSON(name string, value any) {
	text, _ := os.ReadFile(filepath.Join(s.bundle, name))
	_ = json.Unmarshal(text, value)
}
