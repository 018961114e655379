package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"runtime"
	"strings"
	"time"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// registryAddress is on the node's own loopback.
const registryAddress = "127.0.0.1:5959"

// startRegistry serves a suite's images to the runtime.
func startRegistry(n *node.Node, suite string) {
	self, err := os.Executable()
	n.Must(err)
	n.StartDaemon("registry", func() bool {
		_, err := n.Get("http://" + registryAddress + "/v2/")
		return err == nil
	}, self, "registry", suite)
	n.UseRegistry(registryAddress)
}

func serveRegistry(images []image) error {
	base, err := baseLayer()
	if err != nil {
		return err
	}
	r := registry{}
	// The runtime pulls its sandbox image from here too.
	for _, i := range append(images, pauseImage(path.Base(node.Image))) {
		if err := r.publish(i, base); err != nil {
			return fmt.Errorf("make %s: %w", i.names, err)
		}
	}
	return http.ListenAndServe(registryAddress, r)
}

// A registry is the pull side of the distribution API. Its keys are digests, and NAME:TAG.
type registry map[string]blob

// A blob marshals as its descriptor.
type blob struct {
	MediaType string `json:"mediaType"`
	Digest    string `json:"digest"`
	Size      int    `json:"size"`
	body      []byte
}

func (r registry) store(kind string, body []byte) blob {
	b := blob{"application/vnd.oci.image." + kind, fmt.Sprintf("sha256:%x", sha256.Sum256(body)), len(body), body}
	r[b.Digest] = b
	return b
}

func (r registry) publish(i image, base []byte) error {
	top, err := i.topLayer()
	if err != nil {
		return err
	}
	if i.cmd == nil && i.entrypoint == nil {
		i.cmd = []string{"sh"}
	}
	layers := []blob{r.store("layer.v1.tar", base), r.store("layer.v1.tar", top)}
	process, err := json.Marshal(struct {
		User                 string
		Entrypoint, Cmd, Env []string
		Labels               map[string]string // these give each image an id of its own
	}{i.user, i.entrypoint, i.cmd, []string{"PATH=/usr/bin:/bin"}, map[string]string{"names": i.names}})
	if err != nil {
		return err
	}
	config := r.store("config.v1+json", fmt.Appendf(nil,
		`{"architecture": %q, "os": "linux", "config": %s, "rootfs": {"type": "layers", "diff_ids": [%q, %q]}}`,
		runtime.GOARCH, process, layers[0].Digest, layers[1].Digest))
	manifest, err := json.Marshal(struct {
		SchemaVersion int    `json:"schemaVersion"`
		Config        blob   `json:"config"`
		Layers        []blob `json:"layers"`
	}{2, config, layers})
	for name := range strings.FieldsSeq(i.names) {
		r[name] = r.store("manifest.v1+json", manifest)
	}
	return err
}

// ServeHTTP answers /v2/, /v2/REPOSITORY/manifests/REFERENCE and /v2/REPOSITORY/blobs/DIGEST.
func (r registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	url := request.URL.Path
	key := path.Base(url)
	if !strings.HasPrefix(key, "sha256:") {
		key = path.Base(path.Dir(path.Dir(url))) + ":" + key
	}
	if b, ok := r[key]; ok {
		w.Header().Set("Content-Type", b.MediaType)
		w.Header().Set("Docker-Content-Digest", b.Digest)
		http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(b.body))
	} else if url != "/v2/" {
		fmt.Println("no stand-in for", url)
		http.NotFound(w, request)
	}
}
