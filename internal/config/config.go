// Package config works out the proxy's settings from flags, the environment
// and a YAML file, in that order of precedence.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/values"
	"github.com/cri-ledger/cri-ledger/state"
)

// DefaultFile is read when no other is named. It need not exist.
const DefaultFile = "/etc/cri-ledger/config.yaml"

// Config is the value of every setting. Paths are absolute.
type Config struct {
	// Listen and RuntimeEndpoint are socket paths. RuntimeEndpoint is empty if
	// the runtime is to be found with FindRuntime.
	Listen, RuntimeEndpoint           string
	StateDir, KubeletRoot, Kubeconfig string
	NodeName, MetricsAddress          string
	CNIBinDir, CNICacheDir            string
	Mode                              string
	ReclaimGrace, Retention           time.Duration
	KeepTerminatedPodVolumes          bool
	PodEvents                         bool
	KeepLogs, KeepLogsTotal           Size
	LogLevel                          zapcore.Level
}

// The values of Config.Mode.
const (
	Enforce = "enforce"
	Observe = "observe"
)

// Forward is the mode that a proxy reports while it cannot protect. It is no setting.
const Forward = "forward"

// Keys describes the settings.
func Keys() []Key { return new(Config).bind() }

// bind gives c the defaults, and returns a key for each of its fields.
func (c *Config) bind() []Key {
	return []Key{
		newKey(&c.Listen, cri.SocketPath, "listen", "unix:///run/cri-ledger/cri-ledger.sock", "serve the CRI on `ENDPOINT`"),
		newKey(&c.RuntimeEndpoint, optional(cri.SocketPath), "runtime-endpoint", "",
			"forward to the runtime at `ENDPOINT`; if unset, to the one whose usual socket exists"),
		newKey(&c.StateDir, Path, "state-dir", "/var/lib/cri-ledger", "keep the ledger in `DIR`"),
		newKey(&c.KubeletRoot, Path, "kubelet-root", "/var/lib/kubelet", "the kubelet's root `DIR`"),
		newKey(&c.Kubeconfig, optional(Path), "kubeconfig", "", "watch this node's pods on the API server, with the credentials in `FILE`"),
		newKey(&c.NodeName, optional(nodeName), "node-name", "", "this node's `NAME` on the API server; if unset, the host name in lower case"),
		newKey(&c.Mode, values.OneOf(Enforce, Observe), "mode", Enforce, "`MODE` is enforce, or observe to change nothing and report what would be done"),
		newKey(&c.ReclaimGrace, values.Duration, "reclaim-grace", "30s", "give the kubelet `DURATION` to clean up after a pod before reclaiming it"),
		newKey(&c.Retention, values.Duration, "retention", "24h", "keep the record of a gone pod for `DURATION`"),
		newKey(&c.KeepTerminatedPodVolumes, boolean, "keep-terminated-pod-volumes", "false",
			"do not tear down a terminal pod's volumes until it is gone"),
		newKey(&c.KeepLogs, size(16<<20), "keep-logs", "0", "keep the last `SIZE` of each ended container's log, such as 16KiB; logs may hold secrets"),
		newKey(&c.KeepLogsTotal, size(1<<40), "keep-logs-total", "256MiB", "keep no more than `SIZE` of logs in all"),
		newKey(&c.PodEvents, boolean, "pod-events", "true", "post an Event for a refusal or a restored record, if kubeconfig is set"),
		newKey(&c.CNIBinDir, optional(Path), "cni-bin-dir", "",
			"release lost sandboxes' addresses with the plugins in `DIR`; if unset, containerd's own or /opt/cni/bin"),
		newKey(&c.CNICacheDir, optional(Path), "cni-cache-dir", "/var/lib/cni", "find those addresses in libcni's `DIR`; if empty, release none"),
		newKey(&c.MetricsAddress, optional(hostPort), "metrics-address", "", "serve /metrics, /healthz and /readyz on `HOST:PORT`"),
		newKey(&c.LogLevel, logLevel, "log-level", "info", "log from `LEVEL` up: debug, info, warn or error"),
	}
}

// Defaults returns the settings of a node on which none is set.
func Defaults() (cfg Config) {
	cfg.bind()
	return cfg
}

// Given has the text of each flag on the command line, by its name.
type Given map[string]string

// Check reports a setting whose flag has a bad value.
func (given Given) Check() error {
	for _, key := range Keys() {
		if text, has := given[key.Name]; has {
			if err := key.set(text); err != nil {
				return fmt.Errorf("--%s: %w", key.Name, err)
			}
		}
	}
	return nil
}

// File returns the path of the config file, and whether given or the environment names it.
func File(given Given) (path string, named bool) {
	path = cmp.Or(given["config"], os.Getenv(env("config")))
	return cmp.Or(path, DefaultFile), path != ""
}

// Load returns the settings. The flag "config" picks the file.
// Along with an error it returns all that it could read.
func Load(given Given) (cfg Config, err error) {
	settings := cfg.bind()
	file, named := File(given)
	if err = readFile(settings, file); !named && errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, key := range settings {
		if from, text := Override(given, key.Name); from != "" {
			if bad := key.set(text); bad != nil {
				err = cmp.Or(err, fmt.Errorf("%s: %w", from, bad))
			}
		}
	}
	if cfg.NodeName == "" {
		host, bad := os.Hostname()
		if cfg.NodeName = strings.ToLower(host); bad != nil {
			err = cmp.Or(err, fmt.Errorf("read the host name for node-name: %w", bad))
		}
	}
	return cfg, err
}

// Override names the flag or variable that sets key, if any. An empty variable counts as unset.
func Override(given Given, key string) (from, text string) {
	if text, has := given[key]; has {
		return "--" + key, text
	}
	if text = os.Getenv(env(key)); text != "" {
		return env(key), text
	}
	return "", ""
}

// Settings returns each setting by its key, in one spelling.
func (c Config) Settings() map[string]string {
	var bound Config
	keys, settings := bound.bind(), map[string]string{}
	bound = c
	for _, key := range keys {
		settings[key.Name] = key.get()
	}
	return settings
}

// VariablePrefix begins the name of each setting's variable.
const VariablePrefix = "CRI_LEDGER_"

func env(key string) string {
	return VariablePrefix + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
}

// Policy returns the settings that the rules read.
func (c Config) Policy() state.Policy {
	return state.Policy{Observe: c.Mode == Observe, KeepVolumes: c.KeepTerminatedPodVolumes, Grace: c.ReclaimGrace, Retention: c.Retention}
}
