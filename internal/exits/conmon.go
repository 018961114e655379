package exits

import (
	"context"
	"os"
	"path/filepath"
	"strconv"

	"github.com/cri-ledger/cri-ledger/internal/clock"
	"github.com/cri-ledger/cri-ledger/state"
)

// conmonExits is where conmon writes each exit code, for CRI-O to find and remove.
const conmonExits = "/var/run/crio/exits"

// conmon is CRI-O's monitor.
type conmon struct{ bundle, id string }

func (c conmon) pidFile() string { return filepath.Join(c.bundle, "userdata", "pidfile") }

// CRI-O asks runc after its restart, and so forgets no start.
func (conmon) released() bool { return false }

func (c conmon) wait(ctx context.Context) (state.Ended, error) {
	ctx, cancel := context.WithTimeout(ctx, monitorWait)
	defer cancel()
	file := filepath.Join(conmonExits, c.id)
	for !exists(file) {
		if !clock.Sleep(ctx, pollEvery) {
			return state.Ended{}, ctx.Err()
		}
	}
	info, err := os.Stat(file)
	if err != nil {
		return state.Ended{}, err
	}
	text, _ := os.ReadFile(file) // then it is no number
	code, err := strconv.ParseInt(string(text), 10, 32)
	return state.Ended{Code: int32(code), At: info.ModTime()}, err
}
