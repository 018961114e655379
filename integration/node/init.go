package node

import (
	"cmp"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strings"

	"golang.org/x/sys/unix"
)

//go:embed init.sh
var initScript string

// runInit is PID 1 of the node. It prints a line when the node is set up.
func runInit() error {
	if os.Getpid() != 1 {
		return errors.New("not in a new PID namespace")
	}
	var s settings
	if err := json.Unmarshal([]byte(os.Args[1]), &s); err != nil {
		return err
	}
	script := exec.Command("sh", "-euc", initScript)
	script.Stderr = os.Stderr
	script.Env = []string{
		"PATH=" + systemPath, "DISK=" + s.Disk, "NAME=" + Name, "IP=" + IP, "HIERARCHIES=" + s.cgroupMounts(),
		"USR_LAYERS=" + s.UsrLayers, "NEW_MACHINE_ID=" + fmt.Sprintf("%x", rand.Text()[:16]),
	}
	if err := script.Run(); err != nil {
		return fmt.Errorf("set up mounts: %w", err)
	}
	if err := errors.Join(unix.Sethostname([]byte(Name)), setUpNetwork()); err != nil {
		return err
	}
	if s.Systemd {
		return becomeSystemd(s)
	}
	children := make(chan os.Signal, 1)
	signal.Notify(children, unix.SIGCHLD)
	fmt.Println("ready")
	for range children {
		for pid := 1; pid > 0; {
			pid, _ = unix.Wait4(-1, nil, unix.WNOHANG, nil) // fails when no child is left
		}
	}
	return nil
}

// cgroupMounts returns "MOUNTPOINT CONTROLLERS" for each hierarchy of a v1 or
// hybrid layout, a line each, or nothing for a v2 layout.
func (s settings) cgroupMounts() string {
	var lines []string
	for _, h := range s.Hierarchies {
		if s.CgroupV2 || h.Mount == cgroupRoot {
			return ""
		}
		lines = append(lines, h.Mount+" "+cmp.Or(h.Controllers, "unified"))
	}
	return strings.Join(lines, "\n")
}

// setUpNetwork brings up the loopback, and a bridge with no ports that holds the node's address.
func setUpNetwork() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	address := func(ip string) func(*unix.Ifreq) error {
		return func(r *unix.Ifreq) error { return r.SetInet4Addr(net.ParseIP(ip).To4()) }
	}
	up := func(r *unix.Ifreq) error { r.SetUint16(unix.IFF_UP); return nil }
	for _, step := range []struct {
		link    string
		request uint
		fill    func(*unix.Ifreq) error
	}{
		{"lo", unix.SIOCSIFFLAGS, up},
		{"node0", unix.SIOCBRADDBR, func(*unix.Ifreq) error { return nil }},
		{"node0", unix.SIOCSIFADDR, address(IP)},
		{"node0", unix.SIOCSIFNETMASK, address("255.255.255.0")},
		{"node0", unix.SIOCSIFFLAGS, up},
	} {
		request, err := unix.NewIfreq(step.link)
		if err == nil {
			err = errors.Join(step.fill(request), unix.IoctlIfreq(socket, step.request, request))
		}
		if err != nil {
			return fmt.Errorf("set up %s: %w", step.link, err)
		}
	}
	return nil
}
