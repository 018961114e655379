package enable

import (
	"cmp"
	"context"

	"github.com/cri-ledger/cri-ledger/internal/config"
	"github.com/cri-ledger/cri-ledger/internal/kubelet"
)

// RemoveTaint takes a taint off this node with a service account's token.
// It reaches the API server as the kubelet does, since Services may not work on a new node yet.
func RemoveTaint(ctx context.Context, cfg config.Config, key, token string) error {
	s, err := findKubelet(ctx)
	if err != nil {
		return err
	}
	k := cmp.Or(s.settings, &kubelet.Settings{}) // the proxy has none of them if it was never enabled
	return kubelet.RemoveTaint(ctx, cmp.Or(k.Kubeconfig, cfg.Kubeconfig), cmp.Or(k.NodeName, cfg.NodeName), key, token)
}
