package node

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// registryHost begins the name of every image. It resolves nowhere.
const registryHost = "registry.test"

const imageManifest = `{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
	"config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": %q, "size": %d},
	"layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": %q, "size": %d}]}`

// SlowImages begins the name of an image whose pull is held, and QuickImages of one whose pull is not.
const (
	SlowImages  = registryHost + "/slow/"
	QuickImages = registryHost + "/quick/"
)

// A SlowRegistry serves a copy of Image under every name, but holds each pull until Release.
type SlowRegistry struct {
	manifest []byte
	blobs    map[string][]byte
	gate     atomic.Pointer[pullGate]
}

type pullGate struct {
	asked    atomic.Bool
	held     atomic.Int32
	released chan struct{}
}

// StartSlowRegistry starts one on the node's own loopback. It must come before StartRuntime.
func (n *Node) StartSlowRegistry() *SlowRegistry {
	n.t.Helper()
	layer, config := n.imageBlobs()
	// That gives it an id of its own. Once a kubelet from 1.35 on has pulled an id, it no longer takes that as preloaded.
	config = append(config, '\n')
	r := &SlowRegistry{
		manifest: fmt.Appendf(nil, imageManifest, digest(config), len(config), digest(layer), len(layer)),
		blobs:    map[string][]byte{digest(config): config, digest(layer): layer},
	}
	r.Hold()
	listener := n.Listen("127.0.0.1:0")
	server := &http.Server{Handler: http.HandlerFunc(r.serve)}
	go func() { _ = server.Serve(listener) }() // Close ends it
	n.t.Cleanup(func() { n.Must(server.Close()) })
	n.UseRegistry(listener.Addr().String())
	return r
}

// Hold makes a registry that was released as it was at its start.
func (r *SlowRegistry) Hold() { r.gate.Store(&pullGate{released: make(chan struct{})}) }

// Asked reports whether a pull has begun.
func (r *SlowRegistry) Asked() bool { return r.gate.Load().asked.Load() }

// Held returns the number of pulls that wait now.
func (r *SlowRegistry) Held() int { return int(r.gate.Load().held.Load()) }

// Release lets every pull go on.
func (r *SlowRegistry) Release() { close(r.gate.Load().released) }

// serve answers /v2/, /v2/REPOSITORY/manifests/REFERENCE and /v2/REPOSITORY/blobs/DIGEST.
func (r *SlowRegistry) serve(w http.ResponseWriter, request *http.Request) {
	url := request.URL.Path
	body := r.blobs[path.Base(url)]
	if strings.Contains(url, "/manifests/") {
		if gate := r.gate.Load(); !strings.HasPrefix(url, "/v2/quick/") {
			gate.asked.Store(true)
			gate.held.Add(1)
			defer gate.held.Add(-1)
			select {
			case <-gate.released:
			case <-request.Context().Done():
				return
			}
		}
		body = r.manifest
		w.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
		w.Header().Set("Docker-Content-Digest", digest(body))
	}
	if body == nil && url != "/v2/" {
		http.NotFound(w, request)
		return
	}
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(body))
}

// HasImage reports whether the runtime has an image.
func (n *Node) HasImage(image string) bool {
	n.t.Helper()
	request := &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: image}}
	reply, err := runtimeapi.NewImageServiceClient(n.Conn(n.RuntimeSocket())).ImageStatus(context.Background(), request)
	n.Must(err)
	return reply.GetImage() != nil
}

// Pulling has a container pull an image of its own name at each start, from a SlowRegistry.
func Pulling(c *corev1.Container) {
	c.Image, c.ImagePullPolicy = SlowImages+c.Name+":1", corev1.PullAlways
}
