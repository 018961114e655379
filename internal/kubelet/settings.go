package kubelet

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

// CRIOSuffix is what the kubelet takes for a sign of CRI-O, at the end of its
// endpoint. It then gets stats from cAdvisor, and otherwise from the runtime.
const CRIOSuffix = "run/crio/crio.sock"

// Settings are those of a kubelet, as its flags and files now stand.
type Settings struct {
	// PID is empty unless they were read from a process.
	PID  string
	Args []string
	// Endpoint is the path of its runtime's socket.
	Endpoint, CgroupDriver, Root, Kubeconfig, NodeName string
	// EndpointFile is the config file whose containerRuntimeEndpoint counts, or would if it had one.
	EndpointFile string
	// CredentialProviders is the file or folder that sets those up.
	CredentialProviders string
	// SerialPulls means that it pulls one image at a time.
	SerialPulls bool
	// Err is from the first config file that cannot be read, which then counts as empty.
	Err error

	pulls pullSettings
}

// pullSettings keeps, over all config files, the last value of each.
type pullSettings struct {
	Serialize   *bool `json:"serializeImagePulls"`
	MaxParallel int   `json:"maxParallelImagePulls"`
}

// FindSettings returns nil if no process of that name runs, as on k3s, which has
// the kubelet built in. root is put before /proc.
func FindSettings(root string) *Settings {
	proc := filepath.Join(root, "proc")
	pids, _ := Candidates(proc)
	for _, pid := range pids {
		if args := strings.Split(readText(proc, pid, "cmdline"), "\x00"); filepath.Base(args[0]) == "kubelet" {
			cwd, _ := os.Readlink(filepath.Join(proc, pid, "cwd"))
			k := ReadSettings(cwd, args)
			k.PID = pid
			return k
		}
	}
	return nil
}

// ReadSettings follows the kubelet's precedence: defaults, file, drop-ins, flags.
func ReadSettings(cwd string, args []string) *Settings {
	pathFlag := func(name string) string {
		path := Flag(args, name, "")
		if path != "" && !filepath.IsAbs(path) {
			return filepath.Join(cwd, path)
		}
		return path
	}
	k := &Settings{Args: args, Endpoint: "unix:///run/containerd/containerd.sock", CgroupDriver: "cgroupfs", EndpointFile: pathFlag("config")}
	if k.EndpointFile != "" {
		k.readFile(k.EndpointFile)
	}
	if dir := pathFlag("config-dir"); dir != "" {
		err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && filepath.Ext(path) == ".conf" {
				k.readFile(path)
			}
			return err
		})
		k.Err = cmp.Or(k.Err, err)
	}
	k.Endpoint = strings.TrimPrefix(Flag(args, "container-runtime-endpoint", k.Endpoint), "unix://")
	k.CgroupDriver = Flag(args, "cgroup-driver", k.CgroupDriver)
	k.Root = cmp.Or(pathFlag("root-dir"), "/var/lib/kubelet")
	k.Kubeconfig = pathFlag("kubeconfig")
	k.CredentialProviders = pathFlag("image-credential-provider-config")
	k.SerialPulls = *cmp.Or(k.pulls.Serialize, new(k.pulls.MaxParallel < 2)) && k.Err == nil
	if serial, err := strconv.ParseBool(Flag(args, "serialize-image-pulls", "")); err == nil {
		k.SerialPulls = serial
	}
	k.NodeName = strings.ToLower(strings.TrimSpace(Flag(args, "hostname-override", "")))
	return k
}

func (k *Settings) readFile(path string) {
	var file struct {
		Endpoint     string `json:"containerRuntimeEndpoint"`
		CgroupDriver string `json:"cgroupDriver"`
		pullSettings
	}
	file.pullSettings = k.pulls
	text, err := os.ReadFile(path)
	if err == nil {
		if err = yaml.Unmarshal(text, &file); err != nil { // which, like the kubelet, takes the last of two equal keys
			err = fmt.Errorf("%s: %w", path, err)
		}
	}
	k.pulls = file.pullSettings
	if k.Err, k.CgroupDriver = cmp.Or(k.Err, err), cmp.Or(file.CgroupDriver, k.CgroupDriver); file.Endpoint != "" {
		k.Endpoint, k.EndpointFile = file.Endpoint, path
	}
}

// UsualFiles returns those that exist under root of the files in which kubeadm, k3s, RKE2 and hand-made units keep a kubelet's endpoint.
func UsualFiles(root string) (files []string) {
	for _, pattern := range []string{
		"/etc/default/kubelet",
		"/etc/sysconfig/kubelet",
		"/etc/systemd/system/kubelet.service",
		"/etc/systemd/system/kubelet.service.d/*.conf",
		"/var/lib/kubelet/kubeadm-flags.env",
		"/var/lib/kubelet/config.yaml",
		"/var/lib/kubelet/instance-config.yaml",
		"/etc/systemd/system/k3s*.service",
		"/etc/rancher/k3s/config.yaml",
		"/etc/rancher/k3s/config.yaml.d/*.yaml",
		"/etc/rancher/rke2/config.yaml",
		"/etc/rancher/rke2/config.yaml.d/*.yaml",
	} {
		found, _ := filepath.Glob(filepath.Join(root, pattern)) // the patterns are well formed
		files = append(files, found...)
	}
	return files
}
