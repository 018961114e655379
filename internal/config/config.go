// Package config works out the proxy's settings from flags, the environment
// and a YAML file, in that order of precedence.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"go.uber.org/zap/zapcore"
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
	Mode                              string
	ReclaimGrace, Retention           time.Duration
	KeepTerminatedPodVolumes          bool
	LogLevel                          zapcore.Level
}

// The values of Config.Mode.
const (
	Enforce = "enforce"
	Observe = "observe"
)

// Env returns the name of the environment variable for a key.
func Env(key string) string {
	return "CRI_LEDGER_" + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
}

// Load returns the settings. flags holds the flags that were given, by name;
// the one named "config" picks the file. An empty variable counts as unset.
func Load(flags map[string]string) (Config, error) {
	cfg, err := Defaults()
	if err != nil {
		return Config{}, err
	}

	file := flags["config"]
	if file == "" {
		file = os.Getenv(Env("config"))
	}
	if file != "" {
		err = cfg.readFile(file)
	} else if err = cfg.readFile(DefaultFile); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil {
		return Config{}, err
	}

	for _, s := range Settings {
		from := "--" + s.Key
		value, given := flags[s.Key]
		if !given {
			from = Env(s.Key)
			value = os.Getenv(from)
			given = value != ""
		}
		if !given {
			continue
		}
		if err := s.set(&cfg, value); err != nil {
			return Config{}, fmt.Errorf("%s: %w", from, err)
		}
	}

	if cfg.NodeName == "" {
		host, err := os.Hostname()
		if err != nil {
			return Config{}, fmt.Errorf("read the host name for node-name: %w", err)
		}
		cfg.NodeName = strings.ToLower(host)
	}
	return cfg, nil
}

// Defaults returns the settings of a node on which none is set.
func Defaults() (Config, error) {
	var cfg Config
	for _, s := range Settings {
		if err := s.set(&cfg, s.Default); err != nil {
			return Config{}, fmt.Errorf("default of %s: %w", s.Key, err)
		}
	}
	return cfg, nil
}
