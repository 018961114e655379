package config

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"go.uber.org/zap/zapcore"
)

func parseText(text string) (cfg Config, err error) {
	err = parse(cfg.bind(), []byte(text))
	return cfg, err
}

const everyKey = `listen: unix:///a/proxy.sock
runtime-endpoint: /a/runtime.sock
state-dir: /a/state/
kubelet-root: /a/kubelet
kubeconfig: "/a/kubelet.conf"
node-name: 007
mode: Observe
reclaim-grace: 0
retention: 1h30m
keep-terminated-pod-volumes: yes
cni-bin-dir: /a/plugins
cni-cache-dir: ""
metrics-address: :9464
log-level: debug
keep-logs: 16KiB
keep-logs-total: 1G
pod-events: off
`

func TestEveryKey(t *testing.T) {
	want := Config{
		Listen: "/a/proxy.sock", RuntimeEndpoint: "/a/runtime.sock", StateDir: "/a/state", KubeletRoot: "/a/kubelet",
		Kubeconfig: "/a/kubelet.conf", NodeName: "007", Mode: Observe, Retention: 90 * time.Minute,
		KeepTerminatedPodVolumes: true, MetricsAddress: ":9464", LogLevel: zapcore.DebugLevel, CNIBinDir: "/a/plugins",
		KeepLogs: 16 << 10, KeepLogsTotal: 1 << 30,
	}
	if got, err := parseText(everyKey); err != nil || got != want {
		t.Errorf("got  %+v, %v\nwant %+v", got, err, want)
	}
}

// goodFiles maps a file to the mode that it sets, and it sets nothing else.
var goodFiles = map[string]string{
	"":                           Enforce,
	"# only a comment":           Enforce,
	"\ufeff# only a comment\r\n": Enforce,
	"---\n":                      Enforce,
	"mode:\nstate-dir: ~\n":      Enforce,
	"\ufeffmode: observe\n":      Observe,
	"# c\r\nmode: observe\r\nkubeconfig:\r\n": Observe,
	"mode: 'observe'  # for now":              Observe,
	"---\n# c\n---\nmode: observe\n...\n":     Observe,
	"mode:\u00a0observe\n":                    Observe,
	`{"mode": "observe"}`:                     Observe,
	"\xff\xfem\x00o\x00d\x00e\x00:\x00 \x00o\x00b\x00s\x00e\x00r\x00v\x00e\x00": Observe,
}

func TestGoodFiles(t *testing.T) {
	for text, mode := range goodFiles {
		want := Defaults()
		want.Mode = mode
		if got, err := parseText(text); err != nil || got != want {
			t.Errorf("%q: got %+v, %v; want the defaults with mode %s", text, got, err, mode)
		}
	}
}

var badFiles = map[string]string{
	"# c\nmdoe: observe":                  `line 2: unknown key "mdoe"; the nearest valid key is "mode"`,
	"stateDir: /a":                        `the nearest valid key is "state-dir"`,
	"runtime: /a":                         `the nearest valid key is "runtime-endpoint"`,
	"container-runtime-endpoint: /a":      `the nearest valid key is "runtime-endpoint"`,
	"grace: 1s":                           `the nearest valid key is "reclaim-grace"`,
	"keep-volumes: true":                  `the nearest valid key is "keep-terminated-pod-volumes"`,
	"mode: observe\n---\nmode: enforce":   "line 3: mode is already set on line 1",
	"colour: red":                         `unknown key "colour"; see cri-ledger serve --help`,
	"keep-logs: 1.5MiB":                   `"1.5MiB" is not a size`,
	"keep-logs: 17MiB":                    "of up to 16MiB",
	"keep-logs-total: 9999999999999G":     "is not a size",
	"mode: [observe]":                     "line 1: mode: want one value",
	"```yaml\nmode: observe\n```":         "not valid YAML: line 1",
	"node-name: my node":                  `"my node" is not a node's name`,
	"mode=observe":                        `line 1: want a setting in the form "key: value"`,
	"- mode: observe":                     `line 1: want a setting in the form "key: value"`,
	"mode: observe\n  retention: 1h":      "not valid YAML: line 2",
	"\r\n\r\nretention: 7d\r\n":           `line 3: retention: "7d" is not a duration`,
	"reclaim-grace: 30":                   `"30" is not a duration`,
	"retention: -1h":                      `"-1h" is negative`,
	"state-dir: ~/ledger":                 `"~/ledger" is not an absolute path`,
	"listen: tcp://127.0.0.1:1":           "line 1: listen: ",
	"listen: unix://run/a.sock":           "is not an absolute path",
	"metrics-address: 9464":               `"9464" is not HOST:PORT`,
	"metrics-address: localhost:99999":    "is not HOST:PORT",
	"keep-terminated-pod-volumes: always": `"always" is not true or false`,
	"log-level: 2":                        `"2" is not one of debug, info, warn, error`,
}

func TestBadFiles(t *testing.T) {
	for text, want := range badFiles {
		_, err := parseText(text)
		wantError(t, err, want)
	}
}

func TestPackagedFileSetsNothingUntilUncommented(t *testing.T) {
	text, err := os.ReadFile("../../packaging/config.yaml")
	if err != nil {
		t.Fatal(err)
	}
	defaults := Defaults()
	if cfg, err := parseText(string(text)); err != nil || cfg != defaults {
		t.Errorf("as shipped: %+v, %v", cfg, err)
	}
	uncommented := regexp.MustCompile(`(?m)^#(\S)`).ReplaceAllString(string(text), "$1")
	if cfg, err := parseText(uncommented); err != nil || cfg == defaults {
		t.Errorf("uncommented: %+v, %v", cfg, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everyKey)
	for _, files := range []map[string]string{goodFiles, badFiles} {
		for text := range files {
			f.Add(text)
		}
	}
	located := regexp.MustCompile(`^(line \d+|not valid YAML): `)
	f.Fuzz(func(t *testing.T, text string) {
		cfg, err := parseText(text)
		if err != nil {
			if !located.MatchString(err.Error()) {
				t.Errorf("the error has no line: %v", err)
			}
			return
		}
		if !filepath.IsAbs(cfg.Listen) || !filepath.IsAbs(cfg.StateDir) || !filepath.IsAbs(cfg.KubeletRoot) ||
			cfg.Mode != Enforce && cfg.Mode != Observe || cfg.ReclaimGrace < 0 || cfg.Retention < 0 {
			t.Errorf("accepted %+v", cfg)
		}
	})
}
