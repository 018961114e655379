// Package fakefleet is an API server that has nodes and the pods of cri-ledger's
// DaemonSet, for the plugin's tests and benchmark. Its owner plays each command.
package fakefleet

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Fleet must not change while it serves.
type Fleet struct {
	Nodes []metav1.PartialObjectMetadata
	Pods  []corev1.Pod
	// Exec plays a command on a node.
	Exec func(node string, command []string) Result
}

// Result is how a command goes.
type Result struct {
	Stdout, Stderr string
	Code           int
	// Refusal is the API server's answer in place of a stream.
	Refusal *apierrors.StatusError
	// HangsAtOnce leaves the request unanswered. HangsLater opens the stream, writes the output, and never ends it.
	HangsAtOnce, HangsLater bool
}

// Add makes a node with a running pod of the DaemonSet. The pod that it returns may be edited until the next call.
func (f *Fleet) Add(node string, nodeLabels map[string]string) *corev1.Pod {
	f.Nodes = append(f.Nodes, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: node, Labels: nodeLabels}})
	f.Pods = append(f.Pods, corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "agents", Name: fmt.Sprint("cri-ledger-", len(f.Pods)), Labels: map[string]string{"app.kubernetes.io/name": "cri-ledger"}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "cri-ledger"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	})
	return &f.Pods[len(f.Pods)-1]
}

// Serve listens on the loopback, with TLS, and writes a kubeconfig whose context is named fake.
func (f *Fleet) Serve(kubeconfig string) (stop func(), err error) {
	mux := http.NewServeMux()
	mux.HandleFunc("/api/v1/nodes", f.listNodes)
	mux.HandleFunc("/api/v1/pods", f.listPods)
	mux.HandleFunc("/api/v1/namespaces/{namespace}/pods", f.listPods)
	mux.HandleFunc("/api/v1/namespaces/{namespace}/pods/{name}", f.withPod(func(w http.ResponseWriter, _ *http.Request, pod corev1.Pod) {
		pod.APIVersion, pod.Kind = "v1", "Pod"
		reply(w, http.StatusOK, pod)
	}))
	mux.HandleFunc("/api/v1/namespaces/{namespace}/pods/{name}/exec", f.withPod(f.exec))
	server := httptest.NewTLSServer(mux)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return func() { server.CloseClientConnections(); server.Close() }, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"fake": {Server: server.URL, CertificateAuthorityData: authority}},
		Contexts:       map[string]*clientcmdapi.Context{"fake": {Cluster: "fake"}},
		CurrentContext: "fake",
	}, kubeconfig)
}

func (f *Fleet) listNodes(w http.ResponseWriter, r *http.Request) {
	list(w, r, "meta.k8s.io/v1", "PartialObjectMetadataList", f.Nodes, func(node metav1.PartialObjectMetadata) bool { return hasLabels(r, node.Labels) })
}

func (f *Fleet) listPods(w http.ResponseWriter, r *http.Request) {
	onNode := fields.ParseSelectorOrDie(r.FormValue("fieldSelector"))
	list(w, r, "v1", "PodList", f.Pods, func(pod corev1.Pod) bool {
		return hasLabels(r, pod.Labels) && onNode.Matches(fields.Set{"spec.nodeName": pod.Spec.NodeName}) && cmp.Or(r.PathValue("namespace"), pod.Namespace) == pod.Namespace
	})
}

func hasLabels(r *http.Request, set labels.Set) bool {
	selector, err := labels.Parse(r.FormValue("labelSelector"))
	return err == nil && selector.Matches(set)
}

// list serves a page.
func list[T any](w http.ResponseWriter, r *http.Request, version, kind string, all []T, match func(T) bool) {
	from, _ := strconv.Atoi(r.FormValue("continue"))
	items, next := slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !match(item) })[from:], ""
	if limit, _ := strconv.Atoi(r.FormValue("limit")); limit > 0 && limit < len(items) {
		items, next = items[:limit], strconv.Itoa(from+limit)
	}
	reply(w, http.StatusOK, map[string]any{"apiVersion": version, "kind": kind, "metadata": metav1.ListMeta{Continue: next}, "items": items})
}

func (f *Fleet) withPod(serve func(http.ResponseWriter, *http.Request, corev1.Pod)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for i := range f.Pods {
			if pod := &f.Pods[i]; pod.Name == r.PathValue("name") && pod.Namespace == r.PathValue("namespace") {
				serve(w, r, *pod)
				return
			}
		}
		refuse(w, apierrors.NewNotFound(corev1.Resource("pods"), r.PathValue("name")))
	}
}

func (f *Fleet) exec(w http.ResponseWriter, r *http.Request, pod corev1.Pod) {
	result := f.Exec(pod.Spec.NodeName, r.URL.Query()["command"])
	if result.HangsAtOnce {
		<-r.Context().Done()
		return
	}
	if result.Refusal != nil {
		refuse(w, result.Refusal)
		return
	}
	conn, err := (&websocket.Upgrader{Subprotocols: []string{remotecommand.StreamProtocolV5Name}}).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	send := func(stream byte, data []byte) {
		_ = conn.WriteMessage(websocket.BinaryMessage, append([]byte{stream}, data...))
	} // the client may have left
	send(remotecommand.StreamStdOut, []byte(result.Stdout))
	send(remotecommand.StreamStdErr, []byte(result.Stderr))
	if !result.HangsLater {
		end := metav1.Status{Status: metav1.StatusSuccess}
		if result.Code != 0 {
			cause := metav1.StatusCause{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(result.Code)}
			end = metav1.Status{Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason, Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{cause}}}
		}
		text, _ := json.Marshal(end) // a status encodes
		send(remotecommand.StreamErr, text)
		_ = conn.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""))
	}
	_, _, _ = conn.ReadMessage() // this answers pings until the client leaves
}

func refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	reply(w, int(status.Code), status)
}

func reply(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // the client may have left
}
