package enable

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"strings"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
)

// Choices are the operator's settings of the proxy.
type Choices struct {
	Given map[string]string
	// Reset gives each other setting its default, where it would stay. The mode stays all the same.
	Reset bool

	// unasked is set at a start of the kubelet, where no operator has run enable.
	unasked bool
}

// Some settings are found in the kubelet. Each is taken again only when the kubelet's has changed,
// so that the later of the operator's edits counts, be that of the kubelet's files or of the proxy's.
func (n Node) foundFile() string {
	return filepath.Join(filepath.Dir(n.ConfigFile), "kubelet-found.json")
}

// found returns what the kubelet had when it was last read, and what it has now. k may be nil.
func (n Node) found(k *kubelet.Settings, cfg config.Config) (earlier, now map[string]string) {
	earlier, now = map[string]string{}, map[string]string{}
	text, _ := read(n.foundFile())
	_ = json.Unmarshal([]byte(textOf(text)), &earlier) // without it, this is the first time
	if k != nil {
		now = map[string]string{"kubelet-root": k.Root, "kubeconfig": k.Kubeconfig, "node-name": k.NodeName, "runtime-endpoint": k.Endpoint}
	}
	maps.DeleteFunc(now, func(key, value string) bool {
		return value == "" || key == "runtime-endpoint" && n.examiner(cfg).IsProxy(value)
	})
	return earlier, now
}

func (n Node) planFound(k *kubelet.Settings, cfg config.Config) ([]step, error) {
	all, now := n.found(k, cfg)
	if len(now) == 0 {
		return nil, nil
	}
	maps.Copy(all, now)
	text, _ := json.Marshal(all) // strings always encode
	edits, err := write(n.foundFile(), string(text))
	return silentSteps(edits), err
}

// planSettings returns the edit of the config file, and what that then says. k may be nil.
// A node that has not had the proxy gets observe mode.
func (n Node) planSettings(k *kubelet.Settings, choices Choices, hasProxy bool) (edits []change, cfg config.Config, err error) {
	edits, err = edit(n.ConfigFile, func(text string) (string, error) {
		now, err := config.Parse([]byte(text))
		if err != nil {
			return "", err
		}
		settings := map[string]string{"mode": config.Observe, "runtime-endpoint": now.RuntimeEndpoint}
		if hasProxy || k != nil && n.examiner(now).IsProxy(k.Endpoint) {
			settings["mode"] = now.Mode
		}
		earlier, found := n.found(k, now)
		if choices.Reset {
			text, now, earlier = "", config.Defaults(), nil
		}
		for key, value := range found {
			was, known := earlier[key]
			unset := now.Settings()[key] == config.Defaults().Settings()[key]
			if known && was != value || !known && (unset || !choices.unasked && key != "kubeconfig") {
				settings[key] = value
			}
		}
		maps.Copy(settings, choices.Given)
		edited, err := config.Edit([]byte(text), settings)
		cfg, _ = config.Parse(edited)
		return string(edited), err
	})
	return edits, cfg, err
}

// proxyEndpoint returns the one that the kubelet is to use, whose end tells it whether the runtime is CRI-O.
func (n Node) proxyEndpoint(cfg config.Config) (string, error) {
	runtime, err := cfg.FindRuntime(config.UsualSockets)
	if strings.HasSuffix(runtime, kubelet.CRIOSuffix) && !strings.HasSuffix(cfg.Listen, kubelet.CRIOSuffix) {
		return "unix://" + n.examiner(cfg).CRIOLink(), nil
	}
	return "unix://" + cfg.Listen, err
}
