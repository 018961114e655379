// Package csi calls a CSI node plugin, which it finds as the kubelet does: by
// asking each socket in the kubelet's registry whose it is. It never tells a
// plugin that it is registered, which is the kubelet's word to give.
package csi

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/cri-ledger/cri-ledger/internal/oneshot"
)

// infoWait bounds the question to a socket in the registry.
const infoWait = 10 * time.Second

// Plugin is a driver's node plugin.
type Plugin struct {
	node   csi.NodeClient
	driver string
}

// Find returns the plugin of a driver.
func Find(ctx context.Context, registry, driver string) (Plugin, error) {
	endpoint := find(ctx, registry, driver)
	if endpoint == "" {
		return Plugin{}, fmt.Errorf("no plugin of driver %s answers in %s", driver, registry)
	}
	return Plugin{csi.NewNodeClient(oneshot.Conn{Socket: endpoint}), driver}, nil
}

// Unpublish has the plugin undo a volume's mount at target.
func (p Plugin) Unpublish(ctx context.Context, handle, target string) error {
	if _, err := p.node.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: handle, TargetPath: target}); err != nil {
		return fmt.Errorf("plugin %s: %w", p.driver, err)
	}
	return nil
}

// find asks all sockets at once, so that another plugin's silence costs nothing.
func find(ctx context.Context, registry, driver string) string {
	ctx, cancel := context.WithTimeout(ctx, infoWait)
	defer cancel()
	var (
		asking   sync.WaitGroup
		first    sync.Once
		endpoint string
	)
	_ = filepath.WalkDir(registry+"/", func(socket string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeSocket && !strings.HasPrefix(entry.Name(), ".") {
			asking.Go(func() {
				info, err := registration.NewRegistrationClient(oneshot.Conn{Socket: socket}).GetInfo(ctx, &registration.InfoRequest{})
				if err == nil && info.GetType() == registration.CSIPlugin && info.GetName() == driver {
					first.Do(func() { endpoint = cmp.Or(info.GetEndpoint(), socket) })
					cancel()
				}
			})
		}
		return nil // what cannot be read holds no plugin that could be called
	})
	asking.Wait()
	return endpoint
}
