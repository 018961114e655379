package config

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"
)

// LastGood is the file with the settings that last worked.
type LastGood string

// LastGoodOf finds it without the config file, which is in doubt whenever it is needed.
func LastGoodOf(given Given) LastGood {
	_, dir := Override(given, "state-dir")
	return LastGood(filepath.Join(cmp.Or(dir, Defaults().StateDir), "last-good.yaml"))
}

// Load returns the settings.
func (path LastGood) Load() (cfg Config, err error) {
	if err = readFile(cfg.bind(), string(path)); err == nil && cfg.RuntimeEndpoint == "" {
		err = errors.New("the last good settings are incomplete")
	}
	return cfg, err
}

// Save replaces them in one step.
func (path LastGood) Save(cfg Config) error {
	if saved, err := path.Load(); err == nil && saved == cfg {
		return nil
	}
	text, err := yaml.Marshal(cfg.Settings())
	fresh := string(path) + ".new"
	if err = cmp.Or(err, os.MkdirAll(filepath.Dir(fresh), 0o700), os.WriteFile(fresh, text, 0o600)); err != nil {
		return err
	}
	return os.Rename(fresh, string(path))
}
