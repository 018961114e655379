package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

// info reads one entry of the runtime's verbose status over defaults. containerd has its settings there.
func info[T any](ctx context.Context, r Runtime, key string, defaults T) (T, error) {
	reply, err := runtimeapi.NewRuntimeServiceClient(r.Conn).Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	if text := reply.GetInfo()[key]; text != "" {
		err = json.Unmarshal([]byte(text), &defaults)
	}
	return defaults, err
}

// CNIDirs is where a runtime looks for CNI plugins, and for its networks.
type CNIDirs struct {
	PluginDirs    []string
	PluginConfDir string
}

// CNIDirs returns the usual places, unless the runtime names others.
func (r Runtime) CNIDirs(ctx context.Context) (CNIDirs, error) {
	return info(ctx, r, "cniconfig", CNIDirs{[]string{"/opt/cni/bin"}, "/etc/cni/net.d"})
}

// HandlerOf returns a sandbox's runtime handler, which is empty for the default one.
func HandlerOf(sandbox state.Status) string {
	var handler []byte
	readBytes(sandbox.Wire, 9, &handler)
	return string(handler)
}

// WorksLikeRunc reports whether a handler is known to give each container processes and a cgroup
// on the node, as Kata and gVisor do not. containerd tells each handler's shim, and other runtimes only its name.
func (r Runtime) WorksLikeRunc(ctx context.Context, handler string) bool {
	type settings struct {
		Containerd struct {
			DefaultRuntimeName string
			Runtimes           map[string]struct{ RuntimeType string }
		}
	}
	config, err := info(ctx, r, "config", settings{})
	if shims := config.Containerd; shims.Runtimes != nil {
		return strings.HasPrefix(shims.Runtimes[cmp.Or(handler, shims.DefaultRuntimeName)].RuntimeType, "io.containerd.runc.")
	}
	return err == nil && slices.Contains([]string{"", "runc", "crun"}, handler)
}
