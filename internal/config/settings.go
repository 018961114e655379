package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xrash/smetrics"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cri-ledger/cri-ledger/cri"
)

// Setting is a flag of serve, a variable and a key of the file, all in one.
type Setting struct {
	Key     string
	Default string
	// Usage has the name of the value in back quotes.
	Usage string
	Kind  Kind
	set   func(*Config, string) error
}

// Kind tells what sort of value a setting takes.
type Kind int

// A Path is a file or an endpoint, and a Switch is a flag without a value.
const (
	Text Kind = iota
	Path
	Switch
)

// Settings lists every setting, in the order of the help.
var Settings = []Setting{
	{
		Key: "listen", Kind: Path, Default: "unix:///run/cri-ledger/cri-ledger.sock",
		Usage: "serve the CRI on `ENDPOINT`",
		set:   func(c *Config, v string) (err error) { c.Listen, err = cri.SocketPath(v); return err },
	},
	{
		Key: "runtime-endpoint", Kind: Path,
		Usage: "forward to the runtime at `ENDPOINT`; if unset, to the one whose usual socket exists",
		set: func(c *Config, v string) (err error) {
			c.RuntimeEndpoint, err = optional(cri.SocketPath, v)
			return err
		},
	},
	{
		Key: "state-dir", Kind: Path, Default: "/var/lib/cri-ledger",
		Usage: "keep the ledger in `DIR`",
		set:   func(c *Config, v string) (err error) { c.StateDir, err = absolute(v); return err },
	},
	{
		Key: "kubelet-root", Kind: Path, Default: "/var/lib/kubelet",
		Usage: "the kubelet's root `DIR`",
		set:   func(c *Config, v string) (err error) { c.KubeletRoot, err = absolute(v); return err },
	},
	{
		Key: "kubeconfig", Kind: Path,
		Usage: "watch this node's pods on the API server, with the credentials in `FILE`",
		set:   func(c *Config, v string) (err error) { c.Kubeconfig, err = optional(absolute, v); return err },
	},
	{
		Key:   "node-name",
		Usage: "this node's `NAME` on the API server; if unset, the host name in lower case",
		set:   func(c *Config, v string) (err error) { c.NodeName, err = optional(nodeName, v); return err },
	},
	{
		Key: "mode", Default: Enforce,
		Usage: "`MODE` is enforce, or observe to change nothing and report what would be done",
		set:   func(c *Config, v string) (err error) { c.Mode, err = OneOf(v, Enforce, Observe); return err },
	},
	{
		Key: "reclaim-grace", Default: "30s",
		Usage: "give the kubelet `DURATION` to clean up after a pod before reclaiming it",
		set:   func(c *Config, v string) (err error) { c.ReclaimGrace, err = Duration(v); return err },
	},
	{
		Key: "retention", Default: "24h",
		Usage: "keep the record of a gone pod for `DURATION`",
		set:   func(c *Config, v string) (err error) { c.Retention, err = Duration(v); return err },
	},
	{
		Key: "keep-terminated-pod-volumes", Kind: Switch, Default: "false",
		Usage: "do not tear down a terminal pod's volumes until it is gone",
		set:   func(c *Config, v string) (err error) { c.KeepTerminatedPodVolumes, err = boolean(v); return err },
	},
	{
		Key:   "metrics-address",
		Usage: "serve /metrics, /healthz and /readyz on `HOST:PORT`",
		set:   func(c *Config, v string) (err error) { c.MetricsAddress, err = optional(hostPort, v); return err },
	},
	{
		Key: "log-level", Default: "info",
		Usage: "log from `LEVEL` up: debug, info, warn or error",
		set: func(c *Config, v string) error {
			level, err := OneOf(v, "debug", "info", "warn", "error")
			if err != nil {
				return err
			}
			return c.LogLevel.Set(level)
		},
	},
}

// OneOf returns the choice that value spells, in any case.
func OneOf(value string, choices ...string) (string, error) {
	for _, choice := range choices {
		if strings.EqualFold(value, choice) {
			return choice, nil
		}
	}
	return "", fmt.Errorf("%q is not one of %s", value, strings.Join(choices, ", "))
}

// Duration parses a duration that is not negative.
func Duration(value string) (time.Duration, error) {
	d, err := time.ParseDuration(value)
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration: give a number and a unit (ms, s, m or h), such as 90s or 48h", value)
	}
	if d < 0 {
		return 0, fmt.Errorf("%q is negative", value)
	}
	return d, nil
}

// Nearest returns the name that is most like word. names must not be empty.
func Nearest(word string, names []string) string {
	word = strings.ToLower(word)
	// Edits are counted against length, or a short name would be near everything.
	distance := func(name string) float64 {
		return float64(smetrics.WagnerFischer(word, name, 1, 1, 2)) / float64(len(word)+len(name))
	}
	return slices.MinFunc(names, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
}

func optional(parse func(string) (string, error), value string) (string, error) {
	if value == "" {
		return "", nil
	}
	return parse(value)
}

func absolute(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	return filepath.Abs(path)
}

// nodeName trims and lowers a name, as the kubelet does.
func nodeName(value string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(value))
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q is not a node's name, which has only letters, digits, dots and dashes", value)
	}
	return name, nil
}

func boolean(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is not true or false", value)
}

func hostPort(value string) (string, error) {
	_, port, err := net.SplitHostPort(value)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", fmt.Errorf("%q is not HOST:PORT, such as 127.0.0.1:9464", value)
	}
	return value, nil
}
