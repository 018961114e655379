package kubelet

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
)

// codecs knows only the kinds that are used. client-go's own scheme would cost
// more memory than the rest of the program.
var codecs = sync.OnceValue(func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Pod{}, &corev1.PodList{}, &corev1.Node{}, &corev1.Event{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	return serializer.NewCodecFactory(scheme).WithoutConversion()
})

var silenceKlog = sync.OnceFunc(func() { klog.SetLogger(logr.Discard()) })

// apiClient is one reading of a kubeconfig, with connections of its own.
type apiClient struct {
	rest       *rest.RESTClient
	transport  *http.Transport
	config     *rest.Config
	kubeconfig string
}

// newAPIClient reads the kubeconfig and the files that it names. It has no
// default to fall back on. A connection that is silent for probe is probed, and
// given up if it stays so for as long again.
func newAPIClient(kubeconfig string, probe time.Duration) (*apiClient, *outage) {
	c := &apiClient{kubeconfig: kubeconfig}
	file, err := clientcmd.LoadFromFile(kubeconfig)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &outage{cause: fmt.Sprintf("kubeconfig %s does not exist yet", kubeconfig)}
	}
	if unreadable := new(fs.PathError); errors.As(err, &unreadable) {
		return nil, &outage{cause: fmt.Sprintf("kubeconfig %s cannot be read: %v", kubeconfig, unreadable.Err)}
	}
	if err == nil {
		err = clientcmd.ResolveLocalPaths(file)
	}
	if err == nil {
		c.config, err = clientcmd.NewDefaultClientConfig(*file, &clientcmd.ConfigOverrides{}).ClientConfig()
	}
	if err == nil {
		err = c.build(probe)
	}
	if err != nil {
		return nil, &outage{cause: fmt.Sprintf("kubeconfig %s is malformed, or a file that it names is unusable", kubeconfig), detail: err}
	}
	return c, nil
}

func (c *apiClient) build(probe time.Duration) error {
	c.config.APIPath = "/api"
	c.config.GroupVersion = &corev1.SchemeGroupVersion
	c.config.NegotiatedSerializer = codecs()
	c.config.ContentType = runtime.ContentTypeProtobuf
	c.config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	c.config.UserAgent = "cri-ledger"
	c.config.WarningHandler = rest.NoWarnings{}
	c.config.QPS = -1 // each caller has a limit of its own

	tlsConfig, err := rest.TLSConfigFor(c.config)
	if err != nil {
		return err
	}
	dialer := &net.Dialer{
		Timeout:         5 * time.Second,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: probe, Interval: probe / 2, Count: 2},
	}
	c.transport = &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           dialer.DialContext,
		TLSClientConfig:       tlsConfig,
		TLSHandshakeTimeout:   10 * time.Second,
		ResponseHeaderTimeout: requestTimeout,
		IdleConnTimeout:       requestTimeout,
		DisableCompression:    true,
		ForceAttemptHTTP2:     true,
		HTTP2:                 &http.HTTP2Config{SendPingTimeout: probe, PingTimeout: probe},
	}
	if c.config.Proxy != nil {
		c.transport.Proxy = c.config.Proxy
	}
	authenticated, err := rest.HTTPWrappersForConfig(c.config, c.transport)
	if err != nil {
		return err
	}
	c.rest, err = rest.RESTClientForConfigAndClient(c.config, &http.Client{Transport: authenticated})
	return err
}

func (c *apiClient) close() { c.transport.CloseIdleConnections() }

// get starts a read that is tried once: a source retries from the beginning.
func (c *apiClient) get(resource string) *rest.Request {
	return c.rest.Get().Resource(resource).MaxRetries(0)
}

// diagnose names the cause of a failed attempt to do what.
func (c *apiClient) diagnose(what string, err error) *outage {
	out := &outage{detail: err}
	var untrusted *tls.CertificateVerificationError
	var answer apierrors.APIStatus
	switch expiry := c.certificateExpiry(); {
	case !expiry.IsZero() && expiry.Before(time.Now()):
		out.cause = fmt.Sprintf("the client certificate of kubeconfig %s expired at %s", c.kubeconfig, expiry.UTC().Format(time.RFC3339))
	case apierrors.IsUnauthorized(err):
		out.cause = fmt.Sprintf("the API server rejects the credentials of kubeconfig %s as expired or unknown", c.kubeconfig)
	case apierrors.IsForbidden(err):
		out.cause = fmt.Sprintf("the user of kubeconfig %s is forbidden to %s", c.kubeconfig, what)
	case errors.As(err, &untrusted):
		out.cause = fmt.Sprintf("kubeconfig %s does not trust the certificate of the API server at %s", c.kubeconfig, c.config.Host)
	case errors.As(err, &answer):
		out.cause = fmt.Sprintf("the API server at %s answers with an error", c.config.Host)
	default:
		out.cause = fmt.Sprintf("the API server at %s cannot be reached", c.config.Host)
	}
	return out
}

// certificateExpiry is zero if there is no client certificate to be read.
func (c *apiClient) certificateExpiry() time.Time {
	pem := c.config.CertData
	if len(pem) == 0 && c.config.CertFile != "" {
		pem, _ = os.ReadFile(c.config.CertFile)
	}
	chain, err := cert.ParseCertsPEM(pem)
	if err != nil {
		return time.Time{}
	}
	return chain[0].NotAfter
}
