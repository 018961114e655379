package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/internal/advice"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/oneshot"
)

const crio = "cri-o"

func (e *exam) checkRuntime(ctx context.Context) {
	const topic = "runtime"
	var usual []string
	for _, path := range config.UsualSockets {
		usual = append(usual, filepath.Join(e.Root, path))
	}
	socket, err := e.Config.FindRuntime(usual)
	if err != nil {
		fact, remedy := advice.Split(err)
		e.add(Fault, topic, fact, remedy)
		return
	}
	if sameFile(socket, e.Config.Listen) {
		e.add(Fault, topic, "listen and runtime-endpoint are both "+socket, "set runtime-endpoint to the runtime's socket, and listen to another path")
		return
	}
	e.runtimeSocket = socket

	version, err := e.askRuntime(ctx)
	switch {
	case errors.Is(err, fs.ErrPermission):
		e.add(Fault, topic, "no permission to use "+socket, rootAdvice)
	case status.Code(err) == codes.Unimplemented:
		e.add(Fault, topic, socket+" does not serve CRI v1", "upgrade the runtime, or take cri out of containerd's disabled_plugins")
	case err != nil:
		e.add(Fault, topic, fmt.Sprintf("no answer at %s: %s", socket, status.Convert(err).Message()), "start the runtime, or correct runtime-endpoint")
	case e.status.GetRuntimeError() != "":
		e.add(Fault, topic, "the proxy cannot list its pods: "+e.status.GetRuntimeError(), "see the runtime's log, and journalctl -u cri-ledger")
	case e.runtimeName != "containerd" && e.runtimeName != crio:
		e.add(Warning, topic, fmt.Sprintf("%s %s at %s is neither containerd nor CRI-O", e.runtimeName, version, socket), "try the proxy in observe mode first")
	default:
		e.ok(topic, "%s %s at %s", e.runtimeName, version, socket)
	}
}

func (e *exam) askRuntime(ctx context.Context) (version string, err error) {
	client := runtimeapi.NewRuntimeServiceClient(oneshot.Conn{Socket: e.runtimeSocket, Timeout: e.Patience})
	reply, err := client.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return "", err
	}
	e.runtimeName = reply.GetRuntimeName()
	// Older runtimes lack this call, and then the kubelet's own setting counts.
	if settings, _ := client.RuntimeConfig(ctx, &runtimeapi.RuntimeConfigRequest{}); settings.GetLinux() != nil {
		e.driver = new(settings.GetLinux().GetCgroupDriver())
	}
	return reply.GetRuntimeVersion(), nil
}

func (e *exam) checkCgroups() {
	const topic = "cgroups"
	driver := "unknown"
	switch {
	case e.driver != nil:
		driver = strings.ToLower(e.driver.String())
	case e.kubelet != nil && e.kubelet.CgroupDriver != "":
		driver = e.kubelet.CgroupDriver
	}
	if _, err := os.Stat(filepath.Join(e.Root, "run/systemd/system")); err != nil && driver == "systemd" {
		e.add(Fault, topic, "the driver is systemd, but systemd is not in sight", "run the proxy and doctor on the host, not in a container")
	}

	tree, err := cgroups.Open(filepath.Join(e.Root, "sys/fs/cgroup"))
	var pods map[string][]string
	if err == nil {
		pods, err = tree.Pods()
	}
	if err != nil {
		e.add(Fault, topic, err.Error(), "no cgroup can be reclaimed: run the proxy and doctor on the host, as root")
		return
	}
	e.ok(topic, "layout %s, driver %s, pod cgroups: %d", tree.Layout(), driver, len(pods))
}
