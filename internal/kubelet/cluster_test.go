package kubelet

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

// client-go is to give up a silent connection after 4 seconds, not 45.
func init() {
	_ = os.Setenv("HTTP2_READ_IDLE_TIMEOUT_SECONDS", "1")
	_ = os.Setenv("HTTP2_PING_TIMEOUT_SECONDS", "3")
}

// cluster is an API server with the node "n1". It speaks protobuf over HTTP/2,
// and fails the test if a read is cached or paged, or strays from that node's pods.
type cluster struct {
	t      *testing.T
	server *httptest.Server
	dir    string
	format runtime.SerializerInfo

	watch    chan watch.Event // an event with no object ends the watch
	requests journal[string]  // "USER VERB", and a watch's resource version
	refusals journal[time.Time]
	patches  journal[string]
	events   journal[*corev1.Event]
	dialed   atomic.Int32 // how many connections there have been
	deadUpTo atomic.Int32 // that many of them have fallen silent

	mu         sync.Mutex
	nodeUID    types.UID
	version    string // etcd's latest
	pods       []corev1.Pod
	refuse     map[string]int // an HTTP status, by verb
	retryAfter string         // the header of a refusal
}

func newCluster(t *testing.T, pods ...*corev1.Pod) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), watch: make(chan watch.Event), version: "10", refuse: map[string]int{}}
	c.format, _ = runtime.SerializerInfoForMediaType(codecs().SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	c.has(pods...)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/nodes", c.serveNode)
	mux.HandleFunc("GET /api/v1/pods", c.servePods)
	mux.HandleFunc("POST /api/v1/namespaces/ns/events", c.serveEvent)
	mux.HandleFunc("PATCH /api/v1/namespaces/ns/events/{name}", c.servePatch)
	c.server = httptest.NewUnstartedServer(mux)
	c.server.Listener = &cuttableListener{c.server.Listener, c}
	c.server.EnableHTTP2 = true
	c.server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	c.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	c.server.StartTLS()
	t.Cleanup(func() {
		c.server.CloseClientConnections()
		c.server.Close()
	})
	c.putRight()
	return c
}

// putRight gives the kubelet working credentials, in the files that kubeadm uses.
func (c *cluster) putRight() {
	c.write("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.server.Certificate().Raw}))
	c.write("client.pem", certificate(c.t, "kubelet", time.Hour))
	c.write("kubeconfig", fmt.Appendf(nil, `
clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.pem}}]
users: [{name: u, user: {client-certificate: client.pem, client-key: client.pem}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x`, c.server.URL))
	c.set(func() { c.nodeUID, c.refuse = "node-1", map[string]int{} })
}

func (c *cluster) write(name string, content []byte) {
	check.Must(c.t, os.WriteFile(c.dir+"/new", content, 0o600))
	check.Must(c.t, os.Rename(c.dir+"/new", c.dir+"/"+name))
}

func certificate(t *testing.T, user string, validFor time.Duration) []byte {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	check.Must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: user}, NotAfter: time.Now().Add(validFor)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check.Must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check.Must(t, err)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
}

func (c *cluster) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *cluster) has(pods ...*corev1.Pod) {
	c.set(func() {
		c.pods = nil
		for _, pod := range pods {
			c.pods = append(c.pods, *pod)
		}
	})
}

// follow starts a source for the cluster, after tune has changed its timing.
func (c *cluster) follow(tune ...func(*APIServer)) (*APIServer, *witness) {
	w := newWitness(c.t)
	api := NewAPIServer(c.dir+"/kubeconfig", "n1", w.log, w.changed)
	for _, change := range tune {
		change(api)
	}
	w.start(&api.source, api.Run)
	return api, w
}

func (c *cluster) encode(object runtime.Object) []byte {
	raw, err := runtime.Encode(codecs().EncoderForVersion(c.format.Serializer, corev1.SchemeGroupVersion), object)
	if err != nil {
		c.t.Error(err)
	}
	return raw
}

// admit notes a request, and answers it if it is to be refused.
func (c *cluster) admit(w http.ResponseWriter, r *http.Request, verb string) bool {
	client := r.TLS.PeerCertificates[0]
	var code int
	var retryAfter string
	c.set(func() { code, retryAfter = c.refuse[verb], c.retryAfter })
	c.requests.add(client.Subject.CommonName + " " + verb + r.FormValue("resourceVersion"))
	if client.NotAfter.Before(time.Now()) {
		code = http.StatusUnauthorized
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	if code == http.StatusTooManyRequests {
		// As from API Priority and Fairness, this is no Status.
		c.refusals.add(time.Now())
		w.Header().Set("Retry-After", retryAfter)
		http.Error(w, "Too many requests, please try again later.", code)
	} else if code != 0 {
		w.WriteHeader(code)
		_, _ = w.Write(c.encode(&metav1.Status{Status: metav1.StatusFailure, Code: int32(code), Message: time.Now().String()}))
	}
	return code == 0
}

func (c *cluster) serveNode(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("fieldSelector") != "metadata.name=n1" || r.URL.Query().Has("resourceVersion") {
		c.t.Errorf("%s is not a consistent read of the node", r.URL)
	}
	if c.admit(w, r, "node") {
		var list corev1.NodeList
		c.set(func() {
			list.ResourceVersion = c.version
			if c.nodeUID != "" {
				list.Items = []corev1.Node{{ObjectMeta: metav1.ObjectMeta{UID: c.nodeUID}}}
			}
		})
		_, _ = w.Write(c.encode(&list))
	}
}

func (c *cluster) servePods(w http.ResponseWriter, r *http.Request) {
	if r.FormValue("fieldSelector") != "spec.nodeName=n1" {
		c.t.Errorf("the Node authorizer forbids %s", r.URL)
	}
	if r.FormValue("watch") == "true" {
		c.serveWatch(w, r)
		return
	}
	if query := r.URL.Query(); query.Has("resourceVersion") || query.Has("limit") {
		c.t.Errorf("%s is not a consistent, unpaged read", r.URL)
	}
	if c.admit(w, r, "list") {
		var list corev1.PodList
		c.set(func() { list.ResourceVersion, list.Items = c.version, c.pods })
		_, _ = w.Write(c.encode(&list))
	}
}

// advance sends a bookmark, as an API server does when other objects have changed.
func (c *cluster) advance(version string) {
	c.set(func() { c.version = version })
	c.watch <- watch.Event{Type: watch.Bookmark, Object: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}}
}

// add sends a new pod, at a new resource version.
func (c *cluster) add(uid, version string) {
	pod := newPod(uid, corev1.PodRunning)
	pod.ResourceVersion = version
	c.set(func() { c.version, c.pods = version, append(c.pods, *pod) })
	c.watch <- watch.Event{Type: watch.Added, Object: pod}
}

func (c *cluster) serveWatch(w http.ResponseWriter, r *http.Request) {
	if !c.admit(w, r, "watch") {
		return
	}
	seconds, _ := strconv.Atoi(r.FormValue("timeoutSeconds"))
	timeout := time.After(time.Duration(seconds) * time.Second)
	frames := c.format.StreamSerializer.NewFrameWriter(w)
	for {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Context().Done():
			return
		case <-timeout:
			return
		case event := <-c.watch:
			if event.Object == nil {
				return
			}
			frame := metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Raw: c.encode(event.Object)}}
			raw, _ := frame.Marshal()
			_, _ = frames.Write(raw)
		}
	}
}

func (c *cluster) serveEvent(w http.ResponseWriter, r *http.Request) {
	if !c.admit(w, r, "post") {
		return
	}
	body, _ := io.ReadAll(r.Body)
	event := new(corev1.Event)
	if err := runtime.DecodeInto(c.format.Serializer, body, event); err != nil {
		c.t.Error(err)
	}
	c.events.add(event)
	w.WriteHeader(http.StatusCreated)
	_, _ = w.Write(body)
}

func (c *cluster) servePatch(w http.ResponseWriter, r *http.Request) {
	if c.admit(w, r, "patch") {
		body, _ := io.ReadAll(r.Body)
		c.patches.add(r.PathValue("name") + " " + string(body))
		_, _ = w.Write(c.encode(c.events.all()[0]))
	}
}

// cuttableListener makes connections that can fall silent without closing.
type cuttableListener struct {
	net.Listener
	cluster *cluster
}

func (l *cuttableListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &cuttableConn{conn, l.cluster, l.cluster.dialed.Add(1)}, nil
}

type cuttableConn struct {
	net.Conn
	cluster *cluster
	number  int32
}

func (c *cuttableConn) Write(p []byte) (int, error) {
	if c.number <= c.cluster.deadUpTo.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}
