package programs

import (
	"path/filepath"
	"strings"
)

// What a virtual machine needs.
var (
	// QEMU is a folder usr/bin, whose parent a node lays over its own /usr.
	QEMU = Tool{
		Name:     "qemu",
		Programs: []string{"qemu-system-x86_64"},
		Sources:  []Source{Debian{Packages: []string{"qemu-system-x86", "e2fsprogs"}, Bin: "usr/bin", Whole: true}},
	}
	// Guest is the root folder of an installed Debian. The stand-in images borrow from procps and curl.
	Guest = Tool{
		Name:     "debian-12",
		Programs: []string{"usr/lib/systemd/systemd"},
		Sources:  []Source{bootstrap{"linux-image-amd64", "systemd-sysv", "udev", "dbus", "runc", "socat", "procps", "curl"}},
	}
)

// bootstrap installs Debian with these packages in a folder. It starts no service.
type bootstrap []string

func (bootstrap) String() string  { return "Debian" }
func (bootstrap) Available() bool { return Debian{}.Available() }

func (b bootstrap) Install(dir string) (string, error) {
	bin, err := Debian{Packages: []string{"mmdebstrap"}, Bin: "usr/bin"}.Install(dir)
	if err != nil {
		return "", err
	}
	root := filepath.Join(dir, "root")
	// Its mounts stay in a namespace of their own. The initrd gets only the drivers of a virtual disk.
	_, err = run(dir, nil, "unshare", "--mount", filepath.Join(bin, "mmdebstrap"), "--variant=minbase", "--include="+strings.Join(b, ","),
		`--aptopt=Acquire::Check-Valid-Until "false"`,
		`--essential-hook=mkdir -p "$1/etc/initramfs-tools/conf.d" "$1/usr/share/initramfs-tools/modules.d"`,
		`--essential-hook=echo MODULES=list >"$1/etc/initramfs-tools/conf.d/vm"`,
		`--essential-hook=printf '%s\n' virtio_pci virtio_blk ext4 >"$1/usr/share/initramfs-tools/modules.d/vm"`,
		"bookworm", root)
	return root, err
}
