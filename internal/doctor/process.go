package doctor

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

// kubelet is the settings of a running kubelet, as its flags and files now stand.
type kubelet struct {
	Endpoint     string `yaml:"containerRuntimeEndpoint"`
	CgroupDriver string `yaml:"cgroupDriver"`

	root, kubeconfig, nodeName string
}

// findKubelet returns nil if no process of that name runs, as on k3s, which has the kubelet built in.
func findKubelet(root string) *kubelet {
	own, _ := os.Readlink(filepath.Join(root, "proc/self/ns/pid"))
	processes, _ := filepath.Glob(filepath.Join(root, "proc/[0-9]*"))
	for _, process := range processes {
		cmdline, _ := os.ReadFile(filepath.Join(process, "cmdline")) // it may have ended
		args := strings.Split(string(cmdline), "\x00")
		if filepath.Base(args[0]) != "kubelet" {
			continue
		}
		// A kubelet inside a container belongs to another node.
		if namespace, err := os.Readlink(filepath.Join(process, "ns/pid")); err == nil && namespace != own {
			continue
		}
		return readKubelet(process, args[1:])
	}
	return nil
}

// readKubelet follows the kubelet's precedence: defaults, file, drop-ins, flags.
func readKubelet(process string, args []string) *kubelet {
	cwd, _ := os.Readlink(filepath.Join(process, "cwd"))
	path := func(name string) string {
		value := flagValue(args, name)
		if value == "" || filepath.IsAbs(value) {
			return value
		}
		return filepath.Join(cwd, value)
	}

	k := &kubelet{Endpoint: "unix:///run/containerd/containerd.sock", CgroupDriver: "cgroupfs"}
	files := []string{path("config")}
	if dir := path("config-dir"); dir != "" {
		dropIns, _ := filepath.Glob(filepath.Join(dir, "*.conf"))
		files = append(files, dropIns...)
	}
	for _, file := range files {
		// The kubelet judges its own files. What cannot be read here keeps its default.
		if data, err := os.ReadFile(file); err == nil {
			_ = yaml.Unmarshal(data, k)
		}
	}
	k.Endpoint = strings.TrimPrefix(cmp.Or(flagValue(args, "container-runtime-endpoint"), k.Endpoint), "unix://")
	k.CgroupDriver = cmp.Or(flagValue(args, "cgroup-driver"), k.CgroupDriver)
	k.root = cmp.Or(path("root-dir"), "/var/lib/kubelet")
	k.kubeconfig = path("kubeconfig")
	k.nodeName = strings.ToLower(strings.TrimSpace(flagValue(args, "hostname-override")))
	return k
}

// flagValue returns the last value of a flag, as that one wins.
func flagValue(args []string, name string) (value string) {
	for i, arg := range args {
		if rest, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			value = rest
		} else if arg == "--"+name && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}
