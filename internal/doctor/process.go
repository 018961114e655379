package doctor

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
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
	flags := pflag.FlagSet{ParseErrorsAllowlist: pflag.ParseErrorsAllowlist{UnknownFlags: true}}
	flag := func(name string) *string { return flags.String(name, "", "") }
	config, configDir, kubeconfig, root := flag("config"), flag("config-dir"), flag("kubeconfig"), flag("root-dir")
	endpoint, driver, nodeName := flag("container-runtime-endpoint"), flag("cgroup-driver"), flag("hostname-override")
	_ = flags.Parse(args) // the kubelet has accepted them
	cwd, _ := os.Readlink(filepath.Join(process, "cwd"))
	for _, path := range []*string{config, configDir, kubeconfig, root} {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(cwd, *path)
		}
	}

	k := &kubelet{Endpoint: "unix:///run/containerd/containerd.sock", CgroupDriver: "cgroupfs"}
	files := []string{*config}
	if *configDir != "" {
		dropIns, _ := filepath.Glob(filepath.Join(*configDir, "*.conf"))
		files = append(files, dropIns...)
	}
	for _, file := range files {
		// The kubelet judges its own files. What cannot be read here keeps its default.
		if data, err := os.ReadFile(file); err == nil {
			_ = yaml.Unmarshal(data, k)
		}
	}
	k.Endpoint = strings.TrimPrefix(cmp.Or(*endpoint, k.Endpoint), "unix://")
	k.CgroupDriver = cmp.Or(*driver, k.CgroupDriver)
	k.root = cmp.Or(*root, "/var/lib/kubelet")
	k.kubeconfig = *kubeconfig
	k.nodeName = strings.ToLower(strings.TrimSpace(*nodeName))
	return k
}
