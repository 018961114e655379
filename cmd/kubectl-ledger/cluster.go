package main

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"github.com/urfave/cli/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/metadata"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/cri-ledger/cri-ledger/internal/cmdline"
)

// These mark the DaemonSet's pods.
const (
	agentLabel     = "app.kubernetes.io/name=cri-ledger"
	agentContainer = "cri-ledger"
)

// cluster is the API server, as kubectl would reach it.
type cluster struct {
	kubeconfig clientcmd.ClientConfig
	config     *rest.Config
	client     *rest.RESTClient
}

// kubectlFlags gives a command kubectl's flags for the connection. Help leaves them out, or they would hide its own.
func kubectlFlags(cmd *cli.Command) clientcmd.ClientConfig {
	set, rules, overrides := new(pflag.FlagSet), clientcmd.NewDefaultClientConfigLoadingRules(), new(clientcmd.ConfigOverrides)
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ContextOverrideFlags.Namespace, names.Timeout = clientcmd.FlagInfo{}, clientcmd.FlagInfo{} // these are the commands' own
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(overrides, set, names)
	set.StringVar(&rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "")
	set.VisitAll(func(f *pflag.Flag) {
		flag := &cli.GenericFlag{Name: f.Name, Aliases: strings.Fields(f.Shorthand), Value: f.Value, Hidden: true}
		if f.NoOptDefVal != "" {
			cmd.Flags = append(cmd.Flags, cmdline.BareFlag{GenericFlag: flag})
		} else {
			cmd.Flags = append(cmd.Flags, flag)
		}
	})
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

// connect makes no call yet. Its client knows only the core kinds, as client-go's own scheme would double the program.
func (c *cluster) connect(timeout time.Duration) (err error) {
	if c.config, err = c.kubeconfig.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return errors.New("no cluster is set: give --kubeconfig, or set KUBECONFIG")
	} else if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return err
	}
	c.config.APIPath, c.config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	c.config.NegotiatedSerializer, c.config.ContentType = serializer.NewCodecFactory(scheme).WithoutConversion(), runtime.ContentTypeProtobuf
	c.config.Timeout, c.config.QPS = timeout, -1
	c.client, err = rest.RESTClientFor(c.config)
	return err
}

// eachNode reads only their metadata.
func (c *cluster) eachNode(ctx context.Context, selector string, visit func(name string)) error {
	client, err := metadata.NewForConfig(c.config)
	if err != nil {
		return err
	}
	return pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{LabelSelector: selector}, func(node runtime.Object) error {
		visit(node.(*metav1.PartialObjectMetadata).Name)
		return nil
	})
}

func (c *cluster) eachPod(ctx context.Context, namespace string, options metav1.ListOptions, visit func(*corev1.Pod)) error {
	pods := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.client.Get().Namespace(namespace).Resource("pods").SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Do(ctx).Get()
	})
	pods.PageBufferSize = 0
	return pods.EachListItem(ctx, options, func(pod runtime.Object) error {
		visit(pod.(*corev1.Pod))
		return nil
	})
}

func (c *cluster) pod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	pod := new(corev1.Pod)
	return pod, c.client.Get().Namespace(namespace).Resource("pods").Name(name).Do(ctx).Into(pod)
}

// exec runs cri-ledger in a pod. No shell sees the arguments.
func (c *cluster) exec(ctx context.Context, namespace, pod string, args []string) (stdout, stderr []byte, err error) {
	request := c.client.Get().Namespace(namespace).Resource("pods").Name(pod).SubResource("exec").Timeout(0).
		Param("container", agentContainer).Param("stdout", "true").Param("stderr", "true").Param("command", "cri-ledger")
	for _, arg := range args {
		request.Param("command", arg)
	}
	executor, err := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, request.URL().String())
	if err != nil {
		return nil, nil, err
	}
	var out, errOut bytes.Buffer
	if err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &out, Stderr: &errOut}); ctx.Err() != nil {
		return nil, nil, ctx.Err() // the streams may still be written to
	}
	return out.Bytes(), errOut.Bytes(), err
}
