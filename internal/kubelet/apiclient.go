package kubelet

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

// The node makes clientBurst requests at once, and then clientQPS a second.
const (
	clientBurst = 20
	clientQPS   = 2
)

// codecs knows only the kinds that are used. client-go's own scheme would cost
// more memory than the rest of the program.
var codecs = sync.OnceValue(func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Pod{}, &corev1.PodList{}, &corev1.NodeList{}, &corev1.Event{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	return serializer.NewCodecFactory(scheme).WithoutConversion()
})

// apiClient is the client for one version of a kubeconfig and its certificates.
type apiClient struct {
	*rest.RESTClient
	kubeconfig string
	content    *clientcmdapi.Config
	config     *rest.Config
}

// loadClient reads the kubeconfig and the files that it names. If none has
// changed it returns last, and so keeps its connection. It has no default
// kubeconfig to fall back on.
func loadClient(kubeconfig string, last *apiClient) (*apiClient, *outage) {
	content, err := clientcmd.LoadFromFile(kubeconfig)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, outagef(nil, "kubeconfig %s does not exist yet", kubeconfig)
	}
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, outagef(nil, "kubeconfig %s cannot be read: %v", kubeconfig, unreadable.Err)
	}
	if err == nil {
		// Left to read the files itself, client-go would take minutes to notice that one was put right.
		err = errors.Join(clientcmd.ResolveLocalPaths(content), clientcmdapi.MinifyConfig(content), clientcmdapi.FlattenConfig(content))
	}
	if err == nil && last != nil && reflect.DeepEqual(content, last.content) {
		return last, nil
	}
	c := &apiClient{kubeconfig: kubeconfig, content: content}
	if err == nil {
		err = c.build()
	}
	if err != nil {
		return nil, outagef(err, "kubeconfig %s is malformed, or a file that it names is unusable", kubeconfig)
	}
	return c, nil
}

func (c *apiClient) build() (err error) {
	if c.config, err = clientcmd.NewDefaultClientConfig(*c.content.DeepCopy(), &clientcmd.ConfigOverrides{}).ClientConfig(); err != nil {
		return err
	}
	c.config.APIPath = "/api"
	c.config.GroupVersion = &corev1.SchemeGroupVersion
	c.config.NegotiatedSerializer = codecs()
	c.config.ContentType = runtime.ContentTypeProtobuf
	c.config.UserAgent = component
	c.config.DisableCompression = true
	c.config.QPS, c.config.Burst = clientQPS, clientBurst
	c.RESTClient, err = rest.RESTClientFor(c.config)
	return err
}

// list starts a read of the objects whose field has that value, which is the
// only form that the Node authorizer allows. As it names no resource version,
// it is a consistent read. It is tried once, so that a failure shows at once.
func (c *apiClient) list(resource, field, value string) *rest.Request {
	return c.Get().Resource(resource).Param("fieldSelector", fields.OneTermEqualSelector(field, value).String()).MaxRetries(0)
}

// diagnose names the cause of a failed attempt to do what.
func (c *apiClient) diagnose(what string, err error) *outage {
	switch chain, _ := cert.ParseCertsPEM(c.config.CertData); {
	case len(chain) > 0 && chain[0].NotAfter.Before(time.Now()):
		return outagef(err, "the client certificate of kubeconfig %s expired at %s", c.kubeconfig, chain[0].NotAfter.UTC().Format(time.RFC3339))
	case apierrors.IsUnauthorized(err):
		return outagef(err, "the API server rejects the credentials of kubeconfig %s as expired or unknown", c.kubeconfig)
	case apierrors.IsForbidden(err):
		return outagef(err, "the user of kubeconfig %s is forbidden to %s", c.kubeconfig, what)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return outagef(err, "kubeconfig %s does not trust the certificate of the API server at %s", c.kubeconfig, c.config.Host)
	case errors.As(err, new(apierrors.APIStatus)):
		return outagef(err, "the API server at %s answers with an error", c.config.Host)
	}
	return outagef(err, "the API server at %s cannot be reached", c.config.Host)
}

func outagef(detail error, format string, args ...any) *outage {
	return &outage{cause: fmt.Sprintf(format, args...), detail: detail}
}
