package shim

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/state"
)

// withCNI has a search for processes find none.
func withCNI(r *rig) {
	r.cfg.CNICacheDir, r.cfg.CNIBinDir = r.t.TempDir(), r.t.TempDir()
	check.Must(r.t, os.Mkdir(filepath.Join(r.cfg.CNICacheDir, "results"), 0o700))
	r.processes = &state.Processes{InPod: true}
}

// installPlugin returns the calls that the plugin has had. It ends with these lines of script.
func (r *rig) installPlugin(then ...string) (calls func() string) {
	path := filepath.Join(r.cfg.CNIBinDir, "plugin")
	check.Must(r.t, os.WriteFile(path+".new", []byte("#!/bin/sh\necho \"$CNI_COMMAND $CNI_CONTAINERID $CNI_NETNS\" >>\"$0.log\"\n"+strings.Join(then, "\n")), 0o700))
	check.Must(r.t, os.Rename(path+".new", path))
	return func() string {
		text, _ := os.ReadFile(path + ".log")
		return string(text)
	}
}

func cacheEntry(sandbox, uid, plugin string) string {
	return entryWith(sandbox, uid, fmt.Sprintf(`{"type": %q}`, plugin))
}

func entryWith(sandbox, uid, plugin string) string {
	config := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, `{"cniVersion": "1.0.0", "name": "net", "plugins": [%s]}`, plugin))
	return fmt.Sprintf(`{"kind": "cniCacheV1", "containerId": %q, "config": %q, "ifName": "eth0", "networkName": "net", "netns": "/nonexistent",
		"cniArgs": [["K8S_POD_UID", %q]], "result": {"cniVersion": "1.0.0", "ips": [{"address": "192.0.2.7/24"}]}}`, sandbox, config, uid)
}

func (r *rig) cache(sandbox, text string) (path string) {
	path = filepath.Join(r.cfg.CNICacheDir, "results", "net-"+sandbox+"-eth0")
	check.Must(r.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestOnlyALostSandboxsAddressIsReleasedAndItsPodMayBeActive(t *testing.T) {
	r := newRig(t, withCNI)
	lost, live, strangers := r.kubelet.run(staticPod("lost")), r.kubelet.run(staticPod("live")), strings.Repeat("f", 64)
	entry := r.cache(lost, cacheEntry(lost, "lost", "plugin"))
	r.cache(live, cacheEntry(live, "live", "plugin"))
	r.cache(strangers, cacheEntry(strangers, "unknown", "plugin"))
	r.runtime.Lose(lost)
	r.awaitHeld("lost", "address 192.0.2.7 of sandbox "+lost[:13]+` in network net: plugin type="plugin" failed`)
	expect(t, "stuck", 1, len(r.pod("lost").GetStuck()))

	r.kubelet.run(staticPod("lost")) // the ledger drops the lost sandbox
	r.restart()
	calls := r.installPlugin()
	check.Eventually(t, "the release", func() bool { return !exists(entry) && len(r.pod("lost").GetStuck()) == 0 })
	expect(t, "calls", "DEL "+lost+" \n", calls())
	expect(t, "active", true, r.pod("lost").GetActive())
}

func TestABadCacheEntryIsReportedAndNotActedOn(t *testing.T) {
	r := newRig(t, withCNI)
	calls, other := r.installPlugin(), strings.Repeat("f", 64)
	reports := map[string]string{
		"empty": "is damaged", "huge": "too large", "symlink": "is a symlink",
		"other-sandbox": "another sandbox's", "other-pod": "is another pod's", "slash": "invalid plugin name",
	}
	var entries []string
	for name := range reports {
		id := r.kubelet.run(staticPod(name))
		sound := cacheEntry(id, name, "plugin")
		path := r.cache(id, map[string]string{
			"huge": sound + strings.Repeat(" ", 2<<20), "symlink": sound, "other-sandbox": cacheEntry(other, name, "plugin"),
			"other-pod": cacheEntry(id, "other", "plugin"), "slash": strings.Replace(cacheEntry(id, name, "./plugin"), "2.7", "2.8", 1),
		}[name])
		if entries = append(entries, path); name == "symlink" {
			moved := filepath.Join(r.cfg.CNICacheDir, "moved")
			check.Must(t, os.Rename(path, moved))
			check.Must(t, os.Symlink(moved, path))
		}
	}
	r.runtime.Lose()
	for name, report := range reports {
		r.awaitHeld(name, report)
	}
	for _, path := range entries {
		expect(t, path, true, exists(path))
	}
	expect(t, "calls", "", calls())
}

func TestObserveModeReleasesNoAddress(t *testing.T) {
	r := newRig(t, withCNI, func(r *rig) { r.cfg.Mode = config.Observe })
	calls, id := r.installPlugin(), r.kubelet.run(staticPod("pod"))
	r.cache(id, cacheEntry(id, "pod", "plugin"))
	r.runtime.Lose()
	r.awaitHeld("pod", "in network net: observe mode")
	expect(t, "calls", "", calls())
	expect(t, "stuck", 0, len(r.pod("pod").GetStuck()))
}

// loseSandbox leaves an entry, as a wipe of the runtime does.
func (r *rig) loseSandbox(pod string) (entry string) {
	id := r.kubelet.run(staticPod(pod))
	entry = r.cache(id, cacheEntry(id, pod, "plugin"))
	r.runtime.Lose(id)
	return entry
}

func TestAnAddressThatHostLocalNoLongerLeasesToTheSandboxGetsNoDEL(t *testing.T) {
	for name, change := range map[string]func(lease string) error{
		"kept":   func(string) error { return nil },
		"gone":   os.Remove,
		"reused": func(lease string) error { return os.WriteFile(lease, []byte("other"), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, withCNI)
			id, leases := r.kubelet.run(staticPod("pod")), t.TempDir()
			check.Must(t, os.Mkdir(leases+"/net", 0o700))
			check.Must(t, os.WriteFile(leases+"/net/192.0.2.7", []byte(id+"\r\neth0"), 0o600))
			r.cache(id, entryWith(id, "pod", fmt.Sprintf(`{"type": "plugin", "ipam": {"type": "host-local", "dataDir": %q}}`, leases)))
			r.runtime.Lose(id)
			r.awaitHeld("pod", "failed to find plugin")

			check.Must(t, change(leases+"/net/192.0.2.7"))
			calls := r.installPlugin()
			check.Eventually(t, "the release", func() bool { return len(r.pod("pod").GetStuck()) == 0 })
			expect(t, "a DEL", name == "kept", calls() != "")
		})
	}
}

// inNamespace gives an entry a network namespace that exists.
func inNamespace(entry string) string {
	return strings.Replace(entry, "/nonexistent", "/proc/self/ns/net", 1)
}

func TestAnAddressThatAnotherSandboxHasByNowGetsNoDEL(t *testing.T) {
	r := newRig(t, withCNI)
	entry := r.loseSandbox("lost")
	r.awaitHeld("lost", "failed to find plugin")

	// The plugin is installed while the address's next user is being made, and has no entry yet.
	adding, added := make(chan struct{}), make(chan struct{})
	r.runtime.SetHook(func(_ context.Context, method, _ string) error {
		if method == "RunPodSandbox" {
			close(adding)
			<-added
		}
		return nil
	})
	go func() { _, _ = r.kubelet.tryRun(staticPod("live")) }()
	<-adding
	calls := r.installPlugin()
	r.awaitHeld("lost", "no answer yet")
	live := strings.Repeat("e", 64)
	r.cache(live, inNamespace(cacheEntry(live, "live", "plugin")))
	close(added)

	check.Eventually(t, "the address to count as given up", func() bool { return len(r.pod("lost").GetStuck()) == 0 })
	expect(t, "calls", "", calls())
	expect(t, "the entry is there", true, exists(entry))
	expect(t, "lines that say that it was given back", 0, r.logs.FilterMessage("gave back").Len())
}

func TestASandboxWaitsForADELAndCancelsOneThatHangs(t *testing.T) {
	r := newRig(t, withCNI)
	calls := r.installPlugin("echo $$ >$0.pid", "exec sleep 1000")
	r.loseSandbox("lost")
	var pid []byte
	check.Eventually(t, "the DEL", func() bool {
		pid, _ = os.ReadFile(filepath.Join(r.cfg.CNIBinDir, "plugin.pid"))
		return len(pid) > 0
	})
	r.kubelet.run(staticPod("live"))
	check.Eventually(t, "the plugin to end", func() bool { return !exists("/proc/" + strings.TrimSpace(string(pid))) })
	expect(t, "it was called", true, calls() != "")
}

func TestADELsErrorIsJudgedAsContainerdDoes(t *testing.T) {
	for message, held := range map[string]bool{"open : no such file or directory": false, "endpoint not found": false, "the agent is down": true} {
		t.Run(message, func(t *testing.T) {
			r := newRig(t, withCNI)
			r.loseSandbox("lost")
			r.awaitHeld("lost", "failed to find plugin")
			calls := r.installPlugin(`echo '{"code": 999, "msg": "`+message+`"}'`, "exit 1")
			if held {
				r.awaitHeld("lost", message)
				return
			}
			check.Eventually(t, "the address to count as free", func() bool { return len(r.pod("lost").GetStuck()) == 0 })
			sandboxes, err := r.server.observer.CNI.Unspent()
			check.Must(t, err)
			expect(t, "sandboxes that may still leak", 0, len(sandboxes))
			expect(t, "calls", 1, strings.Count(calls(), "DEL"))
		})
	}
}
