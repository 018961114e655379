package kubelet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// The requests here are made once by a command, where the proxy watches.

// ReadNode returns a Node and its pods, as the API server has them now. The Node is nil until its kubelet has registered it.
func ReadNode(ctx context.Context, kubeconfig, name string) (*corev1.Node, []corev1.Pod, error) {
	client, unusable := loadClient(kubeconfig, nil)
	if unusable != nil {
		return nil, nil, unusable
	}
	var pods corev1.PodList
	if err := client.list("pods", "spec.nodeName", name).Do(ctx).Into(&pods); err != nil {
		return nil, nil, client.diagnose("list the pods of node "+name, err)
	}
	node, err := client.node(ctx, name)
	return node, pods.Items, err
}

func (c *apiClient) node(ctx context.Context, name string) (*corev1.Node, error) {
	var nodes corev1.NodeList
	if err := c.list("nodes", "metadata.name", name).Timeout(requestTimeout).Do(ctx).Into(&nodes); err != nil {
		return nil, c.diagnose("read node "+name, err)
	}
	if len(nodes.Items) == 0 {
		return nil, nil
	}
	return &nodes.Items[0], nil
}

// RemoveTaint takes the taints with a key off a node. A kubelet may read its Node
// but not change the taints, so the change is made with a service account's token.
func RemoveTaint(ctx context.Context, kubeconfig, node, key, token string) error {
	client, unusable := loadClient(kubeconfig, nil)
	if unusable != nil {
		return unusable
	}
	found, err := client.node(ctx, node)
	if found == nil {
		return cmp.Or(err, fmt.Errorf("the API server has no node named %q", node))
	}
	taints := found.Spec.Taints
	others := slices.DeleteFunc(slices.Clone(taints), func(t corev1.Taint) bool { return t.Key == key })
	if len(others) == len(taints) {
		return nil
	}
	// The version keeps the patch from dropping a taint that has been added since.
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": found.ResourceVersion},
		"spec":     map[string]any{"taints": others},
	})
	if err != nil {
		return err
	}
	config := rest.AnonymousClientConfig(client.config)
	config.APIPath, config.BearerToken = client.config.APIPath, token
	account, err := rest.RESTClientFor(config)
	if err != nil {
		return err
	}
	return account.Patch(types.MergePatchType).Resource("nodes").Name(node).Body(patch).Timeout(requestTimeout).Do(ctx).Error()
}
