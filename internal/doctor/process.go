package doctor

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	pods "github.com/cri-ledger/cri-ledger/internal/kubelet"
)

// kubelet is the settings of a running kubelet, as its flags and files now stand.
type kubelet struct {
	Endpoint     string `yaml:"containerRuntimeEndpoint"`
	CgroupDriver string `yaml:"cgroupDriver"`

	root, kubeconfig, nodeName string
}

// findKubelet returns nil if no process of that name runs, as on k3s, which has the kubelet built in.
func findKubelet(root string) *kubelet {
	proc := filepath.Join(root, "proc")
	pids, _ := pods.Candidates(proc)
	for _, pid := range pids {
		cmdline, _ := os.ReadFile(filepath.Join(proc, pid, "cmdline")) // it may have ended
		if args := strings.Split(string(cmdline), "\x00"); filepath.Base(args[0]) == "kubelet" {
			cwd, _ := os.Readlink(filepath.Join(proc, pid, "cwd"))
			return readKubelet(cwd, args)
		}
	}
	return nil
}

// readKubelet follows the kubelet's precedence: defaults, file, drop-ins, flags.
func readKubelet(cwd string, args []string) *kubelet {
	pathFlag := func(name string) string {
		path := pods.Flag(args, name, "")
		if path != "" && !filepath.IsAbs(path) {
			return filepath.Join(cwd, path)
		}
		return path
	}
	k := &kubelet{Endpoint: "unix:///run/containerd/containerd.sock", CgroupDriver: "cgroupfs"}
	files := []string{pathFlag("config")}
	if dir := pathFlag("config-dir"); dir != "" {
		dropIns, _ := filepath.Glob(filepath.Join(dir, "*.conf"))
		files = append(files, dropIns...)
	}
	for _, file := range files {
		// The kubelet judges its own files. What cannot be read here keeps its default.
		if data, err := os.ReadFile(file); err == nil {
			_ = yaml.Unmarshal(data, k)
		}
	}
	k.Endpoint = strings.TrimPrefix(pods.Flag(args, "container-runtime-endpoint", k.Endpoint), "unix://")
	k.CgroupDriver = pods.Flag(args, "cgroup-driver", k.CgroupDriver)
	k.root = cmp.Or(pathFlag("root-dir"), "/var/lib/kubelet")
	k.kubeconfig = pathFlag("kubeconfig")
	k.nodeName = strings.ToLower(strings.TrimSpace(pods.Flag(args, "hostname-override", "")))
	return k
}
