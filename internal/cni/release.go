package cni

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
)

// ErrNotHeld means that the attachment holds nothing, though its entry stays.
var ErrNotHeld = errors.New("it holds no address")

// Reused reports whether another sandbox has one of the attachment's addresses now. Leases
// under /run are handed out again after a reboot, and some plugins undo by address.
func (c *Cache) Reused(a Attachment) (bool, error) {
	all, err := c.sandboxes()
	delete(all, a.call.ContainerID)
	for sandbox, names := range all {
		if !slices.ContainsFunc(names, func(name string) bool { return c.mentions(name, a.addresses) }) {
			continue
		}
		others, faults := c.Read(sandbox, names)
		if faults != nil || slices.ContainsFunc(others, func(o Attachment) bool { return !errors.Is(isNamespace(o.Namespace), fs.ErrNotExist) }) {
			return true, nil
		}
	}
	return false, err
}

// hasLostItsLeases is known only of host-local. The next sandbox may get a free address while a DEL is still at work.
func (a Attachment) hasLostItsLeases() bool {
	for _, plugin := range a.network.Plugins {
		var config struct {
			IPAM struct{ Type, DataDir string }
		}
		if json.Unmarshal(plugin.Bytes, &config) != nil || config.IPAM.Type != "host-local" {
			continue
		}
		return len(a.addresses) > 0 && !slices.ContainsFunc(a.addresses, func(address string) bool {
			owner, err := os.ReadFile(filepath.Join(cmp.Or(config.IPAM.DataDir, "/var/lib/cni/networks"), a.network.Name, address))
			return bytes.HasPrefix(owner, []byte(a.call.ContainerID)) || err != nil && !errors.Is(err, fs.ErrNotExist)
		})
	}
	return false
}

// mentions spares each release the parsing of every entry.
func (c *Cache) mentions(name string, addresses []string) bool {
	if c.checkFile(name) != nil {
		return false
	}
	text, _ := os.ReadFile(c.path(name)) // its sandbox may have just been removed
	return slices.ContainsFunc(addresses, func(address string) bool {
		return !net.ParseIP(address).IsLoopback() && bytes.Contains(text, []byte(`"`+address+`/`))
	})
}

// Release runs CNI DEL with the plugins in pluginDirs, unless the address is reused or free. Its success
// removes the entry. That has only the network's main file, so any further plugins are read from confDir.
func (c *Cache) Release(ctx context.Context, a Attachment, pluginDirs []string, confDir string) error {
	if reused, err := c.Reused(a); err != nil {
		return err
	} else if reused || a.hasLostItsLeases() {
		return ErrNotHeld
	}
	network := *a.network
	if !network.LoadOnlyInlinedPlugins {
		more, err := libcni.NetworkPluginConfsFromFiles(confDir, network.Name)
		if err != nil {
			return err
		}
		network.Plugins = slices.Concat(network.Plugins, more)
	}
	if len(network.Plugins) == 0 {
		return errors.New("its network has no plugins in " + confDir)
	}
	if isNamespace(a.Namespace) == nil {
		a.call.NetNS = a.Namespace
	}
	err := libcni.NewCNIConfigWithCacheDir(pluginDirs, c.Dir, nil).DelNetworkList(ctx, &network, &a.call)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	// containerd takes these two for success, so its own DEL may be what left the entry.
	case strings.Contains(err.Error(), "not found"), a.call.NetNS == "" && strings.Contains(err.Error(), "no such file or directory"):
		return ErrNotHeld
	}
	return err
}
