package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

// A VM is a whole machine under QEMU, with Debian's kernel and systemd, and a stock containerd.
//
// QEMU is a daemon of the embedded Node, whose network is all that the VM has, and which runs
// the control plane. The two share the runs of containers and the manifests, so a power cut loses
// none of those. The Node's methods for pods and sockets reach the VM; those for files and commands do not.
type VM struct{ *Node }

const (
	qemu = "qemu"
	vmIP = "10.0.2.15"
	// vmShell is where the VM runs a shell for each connection.
	vmShell = "127.0.0.1:7000"
	vmRoot  = "/var/lib/vm/root"
	vmDisk  = "/var/lib/vm/disk"
	// HostRoot is where the VM can read the host's files.
	HostRoot = "/host"
	// VMLogs is where the VM can write to the Node's /var/log.
	VMLogs = "/var/log/outside"
	// outsideIP is the Node's loopback address, as the VM reaches it.
	outsideIP = "10.0.2.2"
	// shared is the type and first option of a mount of the Node's files, which fails if it overtakes its driver.
	shared = " 9p x-systemd.after=systemd-modules-load.service"
)

var vmFiles = map[string]string{
	"/etc/hostname":    Name + "\n",
	"/etc/hosts":       "127.0.0.1 localhost\n" + vmIP + " " + Name + "\n",
	"/etc/resolv.conf": "",
	"/etc/fstab": "/dev/vda / ext4 defaults 0 0\n" +
		"host " + HostRoot + shared + ",ro,cache=loose,msize=512000\n" +
		"log " + VMLogs + shared + "\n" +
		"runs " + runsDir + shared + "\n" +
		"manifests " + Manifests + shared + "\n",
	"/etc/modules-load.d/9p.conf":     "9pnet_virtio\n",
	"/etc/systemd/network/vm.network": "[Match]\nName=en*\n[Network]\nAddress=" + vmIP + "/24\nGateway=" + outsideIP + "\n",
	"/etc/cni/net.d/10-test.conflist": fmt.Sprintf(cniConfig, "10.88.0.0/16"),
	"/etc/containerd/config.toml": `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + Image + `"
[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "` + registryHosts + `"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = true}
`,
	"/etc/systemd/system/containerd.service": `[Unit]
After=network.target local-fs.target
[Service]
Type=notify
ExecStart=containerd
Delegate=yes
KillMode=process
Restart=always
[Install]
WantedBy=multi-user.target
`,
	"/etc/systemd/system/kubelet.service": strings.ReplaceAll(kubeadmKubeletUnit, Bin, "/usr/local/bin") + `Environment=KUBELET_EXTRA_ARGS=-v=2
StandardOutput=append:` + VMLogs + "/" + Kubelet + `.log
[Unit]
After=network.target
[Install]
WantedBy=multi-user.target
`,
	"/etc/systemd/system/shell.service": "[Service]\nExecStart=socat TCP-LISTEN:7000,fork,reuseaddr EXEC:/bin/sh,nofork\n[Install]\nWantedBy=multi-user.target\n",
}

// StartVM makes a new machine and switches it on. It uses KVM where that works.
func StartVM(t T) VM {
	t.Helper()
	debian, err := programs.Guest.Dir()
	if err != nil {
		t.Fatalf("%v", err)
	}
	v := VM{Start(t, Config{vm: true})}
	v.dialUnix = func(ctx context.Context, path string) (net.Conn, error) {
		return v.open(ctx, "exec socat STDIO UNIX-CONNECT:"+path)
	}
	v.makeDisk(debian)
	command := []string{
		"qemu-system-x86_64", "-accel", "kvm", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "4G",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-device", "virtio-rng-pci",
		"-kernel", vmRoot + "/vmlinuz", "-initrd", vmRoot + "/initrd.img", "-append", "root=/dev/vda console=ttyS0 quiet mitigations=off",
		"-drive", "if=virtio,format=raw,file=" + vmDisk,
		"-nic", "user,model=virtio-net-pci,ipv6=off,hostfwd=tcp:" + vmShell + "-:7000,hostfwd=tcp:127.0.0.1:10255-:10255",
	}
	for _, share := range []string{"host,readonly=on,multidevs=remap,path=/", "log,path=/var/log", "runs,path=" + runsDir, "manifests,path=" + Manifests} {
		command = append(command, "-virtfs", "local,security_model=none,mount_tag="+share)
	}
	// Some cloud machines have a /dev/kvm without the processor's help, under which Debian's kernel never boots.
	if _, err := v.Try("grep", "-qwE", "vmx|svm", "/proc/cpuinfo"); err != nil || v.passDevice("/dev/kvm") != nil {
		t.Logf("there is no KVM, so the VM is emulated")
	}
	v.StartDaemon(qemu, func() bool { _, err := v.TryShell("true"); return err == nil }, command...)
	t.Cleanup(func() { _, _ = v.TryShell("journalctl --output=short-precise >" + VMLogs + "/journal.log") }) // it may be off
	return v
}

func (v VM) makeDisk(debian string) {
	v.t.Helper()
	v.Run("mkdir", "-p", filepath.Dir(vmRoot))
	v.Run("cp", "-a", debian, vmRoot)
	for path, text := range vmFiles {
		v.WriteFile(vmRoot+path, text)
	}
	add := func(to string, tool programs.Tool, names ...string) {
		dir, err := tool.Dir()
		v.Must(err)
		for _, name := range names {
			v.Run("install", "-D", "-t", vmRoot+to, filepath.Join(dir, name))
		}
	}
	add("/usr/local/bin", programs.Containerd(""), programs.Containerd("").Programs...)
	add("/usr/local/bin", programs.Kubelet(""), "kubelet")
	add("/usr/local/bin", programs.ControlPlane, "kubeadm")
	add("/opt/cni/bin", programs.CNI, programs.CNI.Programs...)
	v.Run("chroot", vmRoot, "systemctl", "enable", "systemd-networkd", "containerd", "shell")
	v.Run("mkfs.ext4", "-q", "-d", vmRoot, vmDisk, "16G")
}

// JoinByKubeadm makes the VM a worker. settings are more lines for the kubelet's configuration.
func (v VM) JoinByKubeadm(settings string) {
	v.t.Helper()
	join := v.startKubeadmControlPlane(vmIP, settings)
	v.Shell("ctr --namespace k8s.io images import " + HostRoot + v.writeImage(Image))
	v.Shell("install -D -t " + pki + " " + HostRoot + pki + "ca.crt")
	v.Shell("systemctl enable kubelet; kubeadm join --config " + HostRoot + join + "; sync")
	v.awaitJoined()
}

// UseRegistry has the VM's runtime ask a loopback address of the Node for images.
func (v VM) UseRegistry(address string) {
	v.t.Helper()
	v.Node.UseRegistry(strings.Replace(address, "127.0.0.1", outsideIP, 1))
	v.Shell("cp -r " + HostRoot + registryHosts + " " + registryHosts)
}

// CutPower ends the VM at once. It loses all that its kernel had not yet handed to the disk.
func (v VM) CutPower() {
	v.t.Helper()
	v.Kill(qemu)
	v.disconnect()
}

// AwaitOff waits for the end of a shutdown.
func (v VM) AwaitOff() {
	v.t.Helper()
	v.Await("the machine to be off", func() bool { return !v.Running(qemu) })
	v.disconnect()
}

// PowerOn returns as soon as the VM runs commands, which is before its kubelet is up.
func (v VM) PowerOn() {
	v.t.Helper()
	v.Resume(qemu)
}

// open starts a script in the VM, whose input and output are the connection.
func (v VM) open(ctx context.Context, script string) (net.Conn, error) {
	conn, err := v.Dial(ctx, "tcp", vmShell)
	if err != nil {
		return nil, err
	}
	// QEMU accepts a connection whether or not the VM does, so the shell greets.
	_, err = fmt.Fprintf(conn, "printf +; %s\n", script)
	if err = errors.Join(err, conn.SetReadDeadline(time.Now().Add(20*time.Second))); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if err = errors.Join(err, conn.SetReadDeadline(time.Time{})); err != nil {
		return nil, errors.Join(fmt.Errorf("reach the VM's shell: %w", err), conn.Close())
	}
	return conn, nil
}

func quoted(argv ...string) string {
	var line strings.Builder
	for _, word := range argv {
		line.WriteString(" '" + strings.ReplaceAll(word, `'`, `'\''`) + "'")
	}
	return line.String()
}

// Command returns one for the Node that runs argv in the VM, and prints its output until it ends.
func (VM) Command(argv ...string) []string {
	relay := "exec <>/dev/tcp/" + strings.Replace(vmShell, ":", "/", 1) + `; printf '%s\n' "$0" >&0; exec cat`
	return []string{"bash", "-ec", relay, "exec" + quoted(argv...) + " </dev/null 2>&1"}
}

// TryShell runs a script in the VM, and returns all that it printed, trimmed.
func (v VM) TryShell(script string) (string, error) {
	conn, err := v.open(context.Background(), quoted("sh", "-ec", script)+` </dev/null 2>&1; printf '\0%s' $?; exit`)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	reply, err := io.ReadAll(conn)
	out, code, _ := strings.Cut(string(reply), "\x00")
	if code != "0" {
		err = errors.Join(err, fmt.Errorf("in the VM, %s: exit status %q: %s", script, code, out))
	}
	return strings.TrimSpace(out), err
}

// Shell is TryShell for a script that must succeed.
func (v VM) Shell(script string) string {
	v.t.Helper()
	out, err := v.TryShell(script)
	v.Must(err)
	return out
}
