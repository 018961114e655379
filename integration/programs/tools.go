package programs

import (
	"cmp"
	"debug/elf"
	"os"
	"regexp"
	"slices"
)

const controlPlaneVersion = "1.34.3"

// The tools that have one pinned version.
var (
	ControlPlane = Tool{
		Name:     "control-plane-" + controlPlaneVersion,
		Programs: []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubeadm", "kubectl"},
		Fits:     Prints(`v1\.3[4-7]\.`, "--version"),
		Sources: []Source{
			Conda{"kubernetes-server=" + controlPlaneVersion, "kubernetes-client=" + controlPlaneVersion},
			Kubernetes(controlPlaneVersion, map[string]string{
				"kube-apiserver":          "cmd/kube-apiserver",
				"kube-controller-manager": "cmd/kube-controller-manager",
				"kube-scheduler":          "cmd/kube-scheduler",
				"kubeadm":                 "cmd/kubeadm",
				"kubectl":                 "cmd/kubectl",
			}),
		},
	}
	Etcd = Tool{
		Name:     "etcd",
		Programs: []string{"etcd"},
		Fits:     Prints(`Version: 3\.(4\.[1-9]\d|[5-9])`, "--version"),
		Sources: []Source{
			Conda{"etcd=3.4.16"},
			GoModule{Path: "go.etcd.io/etcd/server/v3", Version: "v3.6.5", Builds: map[string]string{"etcd": "."}},
		},
	}
	Runc = Tool{
		Name:     "runc",
		Programs: []string{"runc"},
		Fits:     Prints(`runc version 1\.[2-9]`, "--version"),
		Sources: []Source{
			Conda{"runc=1.4.1"},
			GoModule{Path: "github.com/opencontainers/runc", Version: "v1.4.1", Builds: map[string]string{"runc": "."}, Cgo: true},
		},
	}
	CNI = Tool{
		Name:     "cni-plugins",
		Programs: []string{"host-local", "bridge", "loopback", "portmap"},
		Fits:     Prints(`versions supported:.* 1\.0\.0`),
		Folders:  []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"},
		Sources: []Source{
			Debian{Packages: []string{"containernetworking-plugins"}, Bin: "usr/lib/cni"},
			GoModule{Path: "github.com/containernetworking/plugins", Version: "v1.8.0", Builds: map[string]string{
				"host-local": "plugins/ipam/host-local",
				"bridge":     "plugins/main/bridge",
				"loopback":   "plugins/main/loopback",
				"portmap":    "plugins/meta/portmap",
			}},
		},
	}
	Busybox = Tool{
		Name:     "busybox-static",
		Programs: []string{"busybox"},
		Fits:     isStatic,
		Sources: []Source{
			Debian{Packages: []string{"busybox-static"}, Bin: "bin"},
			Debian{Packages: []string{"busybox-static"}, Bin: "usr/bin"},
		},
	}
	// Systemd is a folder usr/bin, whose parent a node lays over its own /usr.
	Systemd = Tool{
		Name:     "systemd",
		Programs: []string{"systemctl", "dbus-daemon"},
		Sources:  []Source{Debian{Packages: []string{"systemd", "dbus"}, Bin: "usr/bin", Whole: true}},
	}
	Crictl = Tool{
		Name:     "crictl",
		Programs: []string{"crictl"},
		Sources: []Source{
			GoModule{Path: "sigs.k8s.io/cri-tools", Version: "v1.37.0", Builds: map[string]string{"crictl": "cmd/crictl"}},
		},
	}
	Linter = Tool{
		Name:     "golangci-lint-2.12.2",
		Programs: []string{"golangci-lint"},
		Fits:     Prints(`version 2\.12\.2 `, "--version"),
		Sources: []Source{
			Conda{"golangci-lint=2.12.2"},
			GoModule{
				Path: "github.com/golangci/golangci-lint/v2", Version: "v2.12.2",
				Builds: map[string]string{"golangci-lint": "cmd/golangci-lint"},
			},
		},
	}
)

// Kubelet returns the kubelet of a minor version. An empty one means
// $KUBELET_VERSION, or 1.34. Any but 1.34 and 1.37 must be on PATH.
func Kubelet(minor string) Tool {
	minor = cmp.Or(minor, os.Getenv("KUBELET_VERSION"), "1.34")
	builds := map[string]string{"kubelet": "cmd/kubelet"}
	return Tool{
		Name:     "kubelet-" + minor,
		Programs: []string{"kubelet"},
		Fits:     Prints(`v`+regexp.QuoteMeta(minor)+`\.`, "--version"),
		Sources: map[string][]Source{
			"1.34": {Conda{"kubernetes-node=1.34.3"}, Kubernetes("1.34.3", builds)},
			"1.37": {Kubernetes("1.37.2", builds)},
		}[minor],
	}
}

// Containerd returns containerd of a minor version, with its shim and ctr. An empty
// one means $CONTAINERD_VERSION, or 2.4. Any but 1.6, 1.7 and 2.4 must be on PATH.
func Containerd(minor string) Tool {
	minor = cmp.Or(minor, os.Getenv("CONTAINERD_VERSION"), "2.4")
	debian := Debian{Packages: []string{"containerd"}, Bin: "usr/bin"}
	source := func(path, version string) Source {
		return GoModule{
			Path: path, Version: version,
			Flags: []string{"-tags", "no_aufs,no_btrfs,no_devmapper,no_zfs"},
			Builds: map[string]string{
				"containerd":              "cmd/containerd",
				"containerd-shim-runc-v2": "cmd/containerd-shim-runc-v2",
				"ctr":                     "cmd/ctr",
			},
		}
	}
	return Tool{
		Name:     "containerd-" + minor,
		Programs: []string{"containerd", "containerd-shim-runc-v2", "ctr"},
		Fits:     Prints(` v?`+regexp.QuoteMeta(minor)+`\.`, "--version"),
		Sources: map[string][]Source{
			"1.6": {debian, source("github.com/containerd/containerd", "v1.6.36")},
			"1.7": {source("github.com/containerd/containerd", "v1.7.36")},
			"2.4": {source("github.com/containerd/containerd/v2", "v2.4.2")},
		}[minor],
	}
}

// Kubernetes returns the source of a release such as 1.37.2, stamped with its version.
func Kubernetes(version string, builds map[string]string) GoModule {
	return GoModule{
		Path: "k8s.io/kubernetes", Version: "v" + version, Builds: builds,
		Flags: []string{"-ldflags", "-X k8s.io/component-base/version.gitVersion=v" + version},
	}
}

// isStatic reports whether a program runs in an image that has no libraries.
func isStatic(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
