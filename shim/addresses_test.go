package shim

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cri-ledger/cri-ledger/state"
)

// withCNI has a search for processes find none.
func withCNI(r *rig) {
	r.cfg.CNICacheDir, r.cfg.CNIBinDirs = r.t.TempDir(), []string{r.t.TempDir()}
	must(r.t, os.Mkdir(filepath.Join(r.cfg.CNICacheDir, "results"), 0o700))
	r.processes = &state.Processes{InPod: true}
}

// installPlugin returns the calls that the plugin has had.
func (r *rig) installPlugin() (calls func() string) {
	path := filepath.Join(r.cfg.CNIBinDirs[0], "plugin")
	must(r.t, os.WriteFile(path+".new", []byte("#!/bin/sh\necho \"$CNI_COMMAND $CNI_CONTAINERID $CNI_NETNS\" >>\"$0.log\"\n"), 0o700))
	must(r.t, os.Rename(path+".new", path))
	return func() string {
		text, _ := os.ReadFile(path + ".log")
		return string(text)
	}
}

func cacheEntry(sandbox, uid, plugin string) string {
	config := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, `{"cniVersion": "1.0.0", "name": "net", "plugins": [{"type": %q}]}`, plugin))
	return fmt.Sprintf(`{"kind": "cniCacheV1", "containerId": %q, "config": %q, "ifName": "eth0", "networkName": "net", "netns": "/nonexistent",
		"cniArgs": [["K8S_POD_UID", %q]], "result": {"cniVersion": "1.0.0", "ips": [{"address": "192.0.2.7/24"}]}}`, sandbox, config, uid)
}

func (r *rig) cache(sandbox, text string) (path string) {
	path = filepath.Join(r.cfg.CNICacheDir, "results", "net-"+sandbox+"-eth0")
	must(r.t, os.WriteFile(path, []byte(text), 0o600))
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
	await(t, "the release", func() bool { return !exists(entry) && len(r.pod("lost").GetStuck()) == 0 })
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
			"other-pod": cacheEntry(id, "other", "plugin"), "slash": cacheEntry(id, name, "./plugin"),
		}[name])
		if entries = append(entries, path); name == "symlink" {
			moved := filepath.Join(r.cfg.CNICacheDir, "moved")
			must(t, os.Rename(path, moved))
			must(t, os.Symlink(moved, path))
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
	r := newRig(t, withCNI, func(r *rig) { r.cfg.Observe = true })
	calls, id := r.installPlugin(), r.kubelet.run(staticPod("pod"))
	r.cache(id, cacheEntry(id, "pod", "plugin"))
	r.runtime.Lose()
	r.awaitHeld("pod", "in network net: observe mode")
	expect(t, "calls", "", calls())
	expect(t, "stuck", 0, len(r.pod("pod").GetStuck()))
}
