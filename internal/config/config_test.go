package config

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error = %v, want one with %q", err, part)
		}
	}
}

func TestFlagBeatsEnvironmentBeatsFileBeatsDefault(t *testing.T) {
	t.Setenv("CRI_LEDGER_CONFIG", writeFile(t, "state-dir: /file\nretention: 1h\nmode: observe\nkubeconfig: /file\n"))
	t.Setenv("CRI_LEDGER_STATE_DIR", "/env")
	t.Setenv("CRI_LEDGER_RETENTION", "2h")
	t.Setenv("CRI_LEDGER_MODE", "")
	cfg, err := Load(Given{"state-dir": "/flag", "kubeconfig": "", "node-name": " Node-A"})
	if err != nil {
		t.Fatal(err)
	}
	want := Config{
		Listen: "/run/cri-ledger/cri-ledger.sock", KubeletRoot: "/var/lib/kubelet", ReclaimGrace: 30 * time.Second,
		Mode: Observe, Retention: 2 * time.Hour, StateDir: "/flag", NodeName: "node-a", CNICacheDir: "/var/lib/cni",
		PodEvents: true, KeepLogsTotal: 256 << 20,
	}
	if cfg != want {
		t.Errorf("got  %+v\nwant %+v", cfg, want)
	}
}

func TestNodeNameDefaultsToHostName(t *testing.T) {
	host, _ := os.Hostname()
	cfg, err := Load(Given{"config": os.DevNull})
	if err != nil || cfg.NodeName != strings.ToLower(host) {
		t.Errorf("node name %q, error %v; want %q in lower case", cfg.NodeName, err, host)
	}
}

func TestErrorsSayWhereTheValueCameFrom(t *testing.T) {
	_, err := Load(Given{"config": os.DevNull, "mode": "audit"})
	wantError(t, err, `--mode: "audit" is not one of enforce, observe`)

	_, err = Load(Given{"config": os.DevNull, "state-dir": ""})
	wantError(t, err, "--state-dir: the path is empty")

	file := writeFile(t, "\nmode: audit\n")
	_, err = Load(Given{"config": file, "mode": "observe"})
	wantError(t, err, file+": line 2: mode:")

	t.Setenv("CRI_LEDGER_RECLAIM_GRACE", "soon")
	_, err = Load(Given{"config": os.DevNull})
	wantError(t, err, `CRI_LEDGER_RECLAIM_GRACE: "soon" is not a duration`)
}

func TestNamedFileMustBeAConfigFile(t *testing.T) {
	dir := t.TempDir()
	if _, err := Load(Given{"config": filepath.Join(dir, "absent")}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	_, err := Load(Given{"config": dir})
	wantError(t, err, "is a directory")
	_, err = Load(Given{"config": writeFile(t, strings.Repeat("#", maxFileSize+1))})
	wantError(t, err, "too large")
}
