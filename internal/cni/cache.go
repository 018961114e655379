// Package cni reads the attachments that libcni has cached for a runtime, and
// deletes them through their own plugins. The cache outlasts a wipe of the runtime.
package cni

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/containernetworking/cni/libcni"
	types "github.com/containernetworking/cni/pkg/types/100"
)

// maxEntry is a hundred times a usual entry.
const maxEntry = 1 << 20

// An entry's name is NETWORK-SANDBOX-INTERFACE.
var entryName = regexp.MustCompile(`^.+-([0-9a-f]{64})-.+$`)

// Cache is libcni's.
type Cache struct {
	// Dir is usually /var/lib/cni. If it is empty, nothing is unspent.
	Dir string
	// spent has the names of the entries that stay, and are known to hold nothing.
	spent sync.Map
}

// Attachment is a sandbox's place in one network.
type Attachment struct {
	// UID is that of the pod, if the runtime told the plugins.
	UID string
	// Namespace is the path of the sandbox's network namespace, or empty if the entry does not say.
	Namespace string

	entry     string // the name of its file
	addresses []string
	network   *libcni.NetworkConfigList
	call      libcni.RuntimeConf
}

func (a Attachment) String() string {
	what := "attachment"
	if len(a.addresses) > 0 {
		what = "address " + strings.Join(a.addresses, " and ")
	}
	return fmt.Sprintf("%s of sandbox %.13s in network %s", what, a.call.ContainerID, a.network.Name)
}

// sandboxes returns the names of the entries, by their sandbox's id.
func (c *Cache) sandboxes() (map[string][]string, error) {
	entries, err := os.ReadDir(filepath.Join(c.Dir, "results"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names := map[string][]string{}
	for _, entry := range entries {
		if match := entryName.FindStringSubmatch(entry.Name()); match != nil {
			names[match[1]] = append(names[match[1]], entry.Name())
		}
	}
	return names, nil
}

// Spend leaves an attachment out of Unspent from now on.
func (c *Cache) Spend(a Attachment) { c.spent.Store(a.entry, nil) }

// Unspent returns the names of the entries that may hold something, by their sandbox's id.
func (c *Cache) Unspent() (map[string][]string, error) {
	if c.Dir == "" {
		return nil, nil
	}
	all, err := c.sandboxes()
	for id, names := range all {
		all[id] = slices.DeleteFunc(names, func(name string) bool { _, spent := c.spent.Load(name); return spent })
	}
	maps.DeleteFunc(all, func(_ string, names []string) bool { return len(names) == 0 })
	return all, err
}

// Read returns a sandbox's attachments, given the names of its entries. The
// error tells of those that name nothing to act on.
func (c *Cache) Read(sandbox string, names []string) (attachments []Attachment, faults error) {
	// libcni reads whatever is there, and passes over in silence what it cannot use.
	for _, name := range names {
		if err := c.checkFile(name); err != nil {
			return nil, err
		}
	}
	library := libcni.NewCNIConfigWithCacheDir(nil, c.Dir, nil)
	cached, err := library.GetCachedAttachments(sandbox)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		i := slices.IndexFunc(cached, func(a *libcni.NetworkAttachment) bool { return name == a.Network+"-"+sandbox+"-"+a.IfName })
		if i >= 0 {
			if a, ok := parse(library, cached[i]); ok {
				a.entry = name
				attachments = append(attachments, a)
				continue
			}
		}
		if _, err := os.Lstat(c.path(name)); !errors.Is(err, fs.ErrNotExist) {
			faults = errors.Join(faults, fmt.Errorf("%q is damaged, or another sandbox's", c.path(name)))
		}
	}
	return attachments, faults
}

func (c *Cache) checkFile(name string) error {
	if info, err := os.Lstat(c.path(name)); err == nil && (!info.Mode().IsRegular() || info.Size() > maxEntry) {
		return fmt.Errorf("%q is a symlink, too large, or no plain file", c.path(name))
	}
	return nil
}

func (c *Cache) path(name string) string { return filepath.Join(c.Dir, "results", name) }

func parse(library *libcni.CNIConfig, cached *libcni.NetworkAttachment) (Attachment, bool) {
	network, err := libcni.NetworkConfFromBytes(cached.Config)
	if err != nil || network.Name != cached.Network {
		return Attachment{}, false
	}
	a := Attachment{Namespace: cached.NetNS, network: network, call: libcni.RuntimeConf{
		ContainerID: cached.ContainerID, IfName: cached.IfName, Args: cached.CniArgs, CapabilityArgs: cached.CapabilityArgs,
	}}
	for _, arg := range cached.CniArgs {
		if arg[0] == "K8S_POD_UID" {
			a.UID = arg[1]
		}
	}
	raw, err := library.GetNetworkListCachedResult(network, &a.call)
	if err != nil || raw == nil {
		return a, true // a DEL needs no result
	}
	if result, err := types.GetResult(raw); err == nil {
		for _, ip := range result.IPs {
			if ip != nil {
				a.addresses = append(a.addresses, ip.Address.IP.String())
			}
		}
		for _, link := range result.Interfaces { // libcni before 1.2 has the namespace only here
			if link != nil && a.Namespace == "" {
				a.Namespace = link.Sandbox
			}
		}
	}
	return a, true
}
