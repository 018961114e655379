package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/util/cert"
)

// Rancher is k3s or RKE2. Each starts its own containerd and kubelet, and they read their settings alike.
type Rancher struct {
	// Name is "k3s" or "rke2".
	Name string
	// Args is the command line of its unit.
	Args []string
}

// ConfigDir is the folder whose files are read after its config file, in the order of their names.
func (r Rancher) ConfigDir() string { return r.configFile() + ".d" }

func (r Rancher) configFile() string {
	return Flag(r.Args, "config", "/etc/rancher/"+r.Name+"/config.yaml")
}

// Settings returns those that it gives its kubelet.
func (r Rancher) Settings() *Settings {
	options, err := r.readOptions()
	last := func(key string) string {
		if values := options[key]; len(values) > 0 {
			return values[len(values)-1]
		}
		return ""
	}
	agentDir := filepath.Join(cmp.Or(last("data-dir"), "/var/lib/rancher/"+r.Name), "agent")
	// A node's name may come from a variable, or have an id added. Its certificate has the outcome.
	name := last("node-name")
	if chain, err := cert.CertsFromFile(filepath.Join(agentDir, "client-kubelet.crt")); err == nil {
		name = strings.TrimPrefix(chain[0].Subject.CommonName, "system:node:")
	}
	args := []string{
		"--container-runtime-endpoint=" + cmp.Or(last("container-runtime-endpoint"), "/run/k3s/containerd/containerd.sock"),
		"--kubeconfig=" + filepath.Join(agentDir, "kubelet.kubeconfig"),
		"--hostname-override=" + name,
	}
	for _, arg := range options["kubelet-arg"] {
		args = append(args, "--"+strings.TrimLeft(arg, "-"))
	}
	k := ReadSettings("/", args)
	k.Err = cmp.Or(err, k.Err)
	return k
}

// readOptions returns the values of each option, those of the command line last.
func (r Rancher) readOptions() (map[string][]string, error) {
	options := map[string][]string{}
	files := []string{r.configFile()}
	entries, _ := os.ReadDir(r.ConfigDir()) // it need not exist
	for _, entry := range entries {
		if ext := filepath.Ext(entry.Name()); ext == ".yaml" || ext == ".yml" {
			files = append(files, filepath.Join(r.ConfigDir(), entry.Name()))
		}
	}
	for _, file := range files {
		if err := addOptions(options, file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return options, err
		}
	}
	for i, arg := range r.Args {
		key, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(r.Args) {
			value = r.Args[i+1]
		}
		if key, isFlag := strings.CutPrefix(key, "--"); isFlag {
			options[key] = append(options[key], value)
		}
	}
	return options, nil
}

// addOptions reads a file, in which a key replaces the earlier values unless it ends in a plus.
func addOptions(options map[string][]string, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var document map[string]any
	if err := yaml.Unmarshal(text, &document); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	for key, value := range document {
		key, adds := strings.CutSuffix(key, "+")
		if !adds {
			delete(options, key)
		}
		values, isList := value.([]any)
		if !isList && value != nil {
			values = []any{value}
		}
		for _, v := range values {
			options[key] = append(options[key], fmt.Sprint(v))
		}
	}
	return nil
}
