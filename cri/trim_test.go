package cri

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/state"
)

func TestATombstoneKeepsTheRuntimesMessageButNoArgumentOrVariable(t *testing.T) {
	const runc = "OCI runtime create failed: unable to start container process: "
	for message, want := range map[string]string{
		runc + `exec: "/nope": stat /nope: no such file or directory`:                     "",
		`error mounting "/data" to rootfs: not a directory`:                               "",
		runc + `exec: "mysql -phunter2": executable file not found in $PATH`:              runc + `exec: "mysql …": executable file not found in $PATH`,
		`exec: "/bin/x \"hunter2\"\n": stat /bin/x "hunter2"` + "\n: no such file":        `exec: "/bin/x …": stat /bin/x …: no such file`,
		"executable file `mysql -phunter2` not found in $PATH: No such file or directory": "executable file `mysql …` not found in $PATH: No such file or directory",
		runc + `invalid environment variable "KEY=hunter2\x00": contains nul byte`:        runc + "invalid environment variable …",
	} {
		status := exampleStatus(1)
		status.Reason, status.Message = "StartError", message
		tombstone := buried(t, state.Container, &runtimeapi.ContainerStatusResponse{Status: status})
		if want == "" {
			want = message
		}
		if got := shown(t, tombstone, &runtimeapi.ContainerStatusResponse{}).GetStatus().GetMessage(); got != want {
			t.Errorf("want %q, got %q", want, got)
		}
	}
}

func TestOfALargeStatusOnlyWhatTheKubeletReadsIsKept(t *testing.T) {
	large := strings.Repeat("x", 250<<10)
	status := exampleStatus(1)
	status.Message, status.Image.Annotations = large, map[string]string{"large": large}
	status.Labels = map[string]string{UIDLabel: "uid", "large": large}
	status.Annotations = map[string]string{
		"io.kubernetes.container.terminationMessagePath": "/dev/termination-log", "io.kubernetes.container.restartCount": "3", "io.kubernetes.container.hash": large,
	}
	status.Mounts = []*runtimeapi.Mount{{ContainerPath: "/dev/termination-log", HostPath: "/the/message"}}
	for i := range 1000 {
		status.Mounts = append(status.Mounts, &runtimeapi.Mount{ContainerPath: fmt.Sprint("/volume", i)})
	}
	kept := keptContainer(status)
	if len(kept) > largeStatus || !bytes.Contains(kept, []byte("/the/message")) || !bytes.Contains(kept, []byte("restartCount")) || !bytes.Contains(kept, []byte(UIDLabel)) {
		t.Errorf("kept %d bytes: %.600q", len(kept), kept)
	}
}
