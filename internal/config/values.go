package config

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cri-ledger/cri-ledger/internal/values"
)

// Key is a setting. Its name is that of its flag and of its key in the file, and gives its variable.
type Key struct {
	// Usage has the name of the value in back quotes, unless that is true or false.
	Name, Default, Usage string

	set func(string) error
	get func() string
}

func newKey[T any](target *T, parse func(string) (T, error), name, byDefault, usage string) Key {
	*target, _ = parse(byDefault) // each default is good
	set := func(text string) error {
		parsed, err := parse(text)
		if err == nil {
			*target = parsed
		}
		return err
	}
	return Key{name, byDefault, usage, set, func() string { return fmt.Sprint(*target) }}
}

// Kind is the name of the value, such as FILE, or nothing for one that is true or false.
func (k Key) Kind() string {
	_, rest, _ := strings.Cut(k.Usage, "`")
	kind, _, _ := strings.Cut(rest, "`")
	return kind
}

// Size is a number of bytes.
type Size int64

var (
	sizeText  = regexp.MustCompile(`^(\d{1,13}) ?(?i:([kmg])i?)?B?$`)
	sizeShift = map[string]int{"k": 10, "m": 20, "g": 30}
)

func size(limit Size) func(string) (Size, error) {
	return func(value string) (Size, error) {
		if parts := sizeText.FindStringSubmatch(value); parts != nil {
			n, _ := strconv.ParseInt(parts[1], 10, 64)
			if shift := sizeShift[strings.ToLower(parts[2])]; Size(n) <= limit>>shift {
				return Size(n << shift), nil
			}
		}
		return 0, fmt.Errorf("%q is not a size of up to %dMiB: give a whole number and a unit (KiB, MiB or GiB), such as 16KiB", value, limit>>20)
	}
}

func optional(parse func(string) (string, error)) func(string) (string, error) {
	return func(value string) (string, error) {
		if value == "" {
			return "", nil
		}
		return parse(value)
	}
}

// Path makes a path absolute.
func Path(path string) (string, error) {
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

func logLevel(value string) (zapcore.Level, error) {
	if _, err := values.OneOf("debug", "info", "warn", "error")(value); err != nil {
		return 0, err
	}
	return zapcore.ParseLevel(value)
}
