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

	"github.com/spf13/pflag"
	"go.uber.org/zap/zapcore"

	"github.com/cri-ledger/cri-ledger/cri"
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

// Flags gives c the defaults, and returns a flag bound to each of its settings.
// A flag's name is also its key in the file, and gives its variable.
func (c *Config) Flags() *pflag.FlagSet {
	f := &pflag.FlagSet{}
	Var(f, &c.Listen, cri.SocketPath, "listen", "unix:///run/cri-ledger/cri-ledger.sock", "serve the CRI on `ENDPOINT`")
	Var(f, &c.RuntimeEndpoint, optional(cri.SocketPath), "runtime-endpoint", "",
		"forward to the runtime at `ENDPOINT`; if unset, to the one whose usual socket exists")
	Var(f, &c.StateDir, Path, "state-dir", "/var/lib/cri-ledger", "keep the ledger in `DIR`")
	Var(f, &c.KubeletRoot, Path, "kubelet-root", "/var/lib/kubelet", "the kubelet's root `DIR`")
	Var(f, &c.Kubeconfig, optional(Path), "kubeconfig", "", "watch this node's pods on the API server, with the credentials in `FILE`")
	Var(f, &c.NodeName, optional(nodeName), "node-name", "", "this node's `NAME` on the API server; if unset, the host name in lower case")
	Var(f, &c.Mode, OneOf(Enforce, Observe), "mode", Enforce, "`MODE` is enforce, or observe to change nothing and report what would be done")
	Var(f, &c.ReclaimGrace, Duration, "reclaim-grace", "30s", "give the kubelet `DURATION` to clean up after a pod before reclaiming it")
	Var(f, &c.Retention, Duration, "retention", "24h", "keep the record of a gone pod for `DURATION`")
	Var(f, &c.KeepTerminatedPodVolumes, boolean, "keep-terminated-pod-volumes", "false",
		"do not tear down a terminal pod's volumes until it is gone").NoOptDefVal = "true"
	Var(f, &c.KeepLogs, size(16<<20), "keep-logs", "0", "keep the last `SIZE` of each ended container's log, such as 16KiB; logs may hold secrets")
	Var(f, &c.KeepLogsTotal, size(1<<40), "keep-logs-total", "256MiB", "keep no more than `SIZE` of logs in all")
	Var(f, &c.PodEvents, boolean, "pod-events", "true", "post an Event for a refusal or a restored record, if kubeconfig is set").NoOptDefVal = "true"
	Var(f, &c.CNIBinDir, optional(Path), "cni-bin-dir", "",
		"release lost sandboxes' addresses with the plugins in `DIR`; if unset, containerd's own or /opt/cni/bin")
	Var(f, &c.CNICacheDir, optional(Path), "cni-cache-dir", "/var/lib/cni", "find those addresses in libcni's `DIR`; if empty, release none")
	Var(f, &c.MetricsAddress, optional(hostPort), "metrics-address", "", "serve /metrics, /healthz and /readyz on `HOST:PORT`")
	Var(f, &c.LogLevel, logLevel, "log-level", "info", "log from `LEVEL` up: debug, info, warn or error")
	return f
}

// Defaults returns the settings of a node on which none is set.
func Defaults() (cfg Config) {
	cfg.Flags()
	return cfg
}

// File returns the path of the config file, and whether given or the environment names it.
func File(given *pflag.FlagSet) (path string, named bool) {
	path, _ = given.GetString("config") // a command need not have the flag
	path = cmp.Or(path, os.Getenv(env("config")))
	return cmp.Or(path, DefaultFile), path != ""
}

// Load returns the settings. given is the parsed command line, in which the flag
// "config" picks the file. Along with an error it returns all that it could read.
func Load(given *pflag.FlagSet) (cfg Config, err error) {
	settings := cfg.Flags()
	file, named := File(given)
	if err = readFile(settings, file); !named && errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, key := range Names(settings) {
		if from, text := Override(given, key); from != "" {
			if bad := settings.Lookup(key).Value.Set(text); bad != nil {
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
func Override(given *pflag.FlagSet, key string) (from, text string) {
	if given.Changed(key) {
		return "--" + key, given.Lookup(key).Value.String()
	}
	if text = os.Getenv(env(key)); text != "" {
		return env(key), text
	}
	return "", ""
}

// Settings returns each setting by its key, in one spelling.
func (c Config) Settings() map[string]string {
	var bound Config
	flags, settings := bound.Flags(), map[string]string{}
	bound = c
	flags.VisitAll(func(f *pflag.Flag) { settings[f.Name] = f.Value.(canonical).canonical() })
	return settings
}

// VariablePrefix begins the name of each setting's variable.
const VariablePrefix = "CRI_LEDGER_"

func env(key string) string {
	return VariablePrefix + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
}
