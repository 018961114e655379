package logtail

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/store/archive"
	"github.com/cri-ledger/cri-ledger/state"
)

func podWithLogsIn(dir string) *state.Pod {
	run := state.Call{Verb: state.RunSandbox, Pod: state.Identity{Namespace: "ns", Name: "pod"}, LogDir: dir}
	p, _ := state.Step(state.New("uid", time.Now()), state.Policy{}, state.Observation{}, state.CallBegan{Call: run}, time.Now())
	return p
}

func write(t *testing.T, path, text string) string {
	check.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestOnlyARegularFileInThePodsLogDirectoryIsRead(t *testing.T) {
	top := t.TempDir()
	dir, secret := top+"/pods/ns_pod_uid", write(t, top+"/host/main/0.log", "secret")
	good := write(t, dir+"/main/0.log", "")
	check.Must(t, os.Symlink(secret, dir+"/main/link.log"))
	check.Must(t, os.Symlink("../../host/main", dir+"/linked"))
	check.Must(t, os.Symlink(top+"/host", top+"/pods/moved"))
	check.Must(t, syscall.Mkfifo(dir+"/main/pipe.log", 0o600))
	for _, logDir := range []string{dir, ""} { // the second is an adopted pod's
		for _, path := range []string{good, secret, dir + "/../../host/main/0.log", dir + "/main/link.log", dir + "/linked/0.log", dir + "/main/pipe.log", dir + "/main", "0.log"} {
			log, err := openLog(podWithLogsIn(logDir), path)
			if (err == nil) != (path == good) {
				t.Errorf("%s in %q: %v", path, logDir, err)
			}
			_ = log.Close()
		}
	}
	if _, err := openLog(podWithLogsIn(top+"/pods/moved"), top+"/pods/moved/main/0.log"); err == nil {
		t.Error("a log directory that is a link out of the pods' logs was read")
	}
}

func TestTail(t *testing.T) {
	const log = "T stdout F one\nT stderr P tw\nT stderr F o words\nT stdout F \n"
	for size, want := range map[int]string{1000: "one\ntwo words\n\n", len(log) - 12: "two words\n\n", 16: "\n"} {
		file, err := os.Open(write(t, t.TempDir()+"/log", log))
		check.Must(t, err)
		if got, err := tail(file, int64(size)); err != nil || string(got) != want {
			t.Errorf("%d bytes: got %q, %v; want %q", size, got, err, want)
		}
		check.Must(t, file.Close())
	}
}

func TestTailsStayUnderTheCapAndExpireWithTheirPods(t *testing.T) {
	logs := t.TempDir()
	p := podWithLogsIn(logs)
	pods := []*state.Pod{p}
	k := New(Settings{StateDir: t.TempDir(), Size: 2 * block, Total: 10 * block, Pods: func() []*state.Pod { return pods }, Log: zap.NewNop()})
	var archived string
	k.MayBeArchived = func(key string) bool { return key == archived }
	stopped, stop := context.WithCancel(t.Context())
	stop()
	for i := range 12 {
		name := fmt.Sprint("c", i)
		k.Keep(p, state.Record{Status: state.Status{Name: name, LogPath: write(t, logs+"/"+name, "T stdout F "+strings.Repeat("x", 5*block))}})
		for len(k.opened) == 0 {
			time.Sleep(time.Millisecond)
		}
		check.Must(t, os.Remove(logs+"/"+name)) // as the kubelet may, once it has heard of the exit
		k.Run(stopped)
		check.Must(t, os.Chtimes(filepath.Join(dir(k.StateDir), fileName("uid", name)), time.Time{}, time.Unix(int64(i+1), 0)))
		if files, _ := os.ReadDir(dir(k.StateDir)); len(files) > 5 {
			t.Fatalf("%d tails of two blocks are kept", len(files))
		}
	}
	if text, err := Read(k.StateDir, "uid", "c10"); err != nil || len(text) != 2*block {
		t.Errorf("of a late one, %d bytes are kept: %v", len(text), err)
	}
	pods, k.Retention = nil, 100*365*24*time.Hour
	if k.sweep(k.Total) == 0 {
		t.Error("tails went before the retention, as the ledger lacked their pod")
	}
	if k.Retention, archived = time.Hour, archive.Key("uid"); k.sweep(k.Total) == 0 {
		t.Error("tails went while their pod was in the archive")
	}
	if archived = ""; k.sweep(k.Total) != 0 {
		t.Error("tails outlive their pod's record")
	}
}
