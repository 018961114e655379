package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	pods "github.com/cri-ledger/cri-ledger/internal/kubelet"
)

const crioSuffix = pods.CRIOSuffix

// CRIOLink is the second name that the socket unit gives the proxy's socket.
func (n Node) CRIOLink() string { return filepath.Join(filepath.Dir(n.Config.Listen), crioSuffix) }

// IsProxy reports whether a kubelet's endpoint is the proxy's, even if that is down.
func (n Node) IsProxy(endpoint string) bool {
	return sameFile(endpoint, n.Config.Listen) || endpoint == n.CRIOLink()
}

// rightEndpoint returns what the kubelet should use, and how to make it exist if it does not.
func (e *exam) rightEndpoint() string {
	listen := e.Config.Listen
	switch suffixed := strings.HasSuffix(listen, crioSuffix); {
	case suffixed == (e.runtimeName == crio) || e.runtimeName == "":
		return "unix://" + listen
	case suffixed:
		return "the proxy, with listen set to a path that does not end in " + crioSuffix
	case e.status == nil || sameFile(e.CRIOLink(), listen):
		return "unix://" + e.CRIOLink()
	}
	return "unix://" + e.CRIOLink() + ", with listen set to the same"
}

func (e *exam) checkKubelet(ctx context.Context) {
	const topic = "kubelet"
	k := e.kubelet
	pointed := k != nil && e.IsProxy(k.Endpoint)
	point := "point its container-runtime-endpoint at " + e.rightEndpoint() + ", and restart it"
	limit := e.Patience
	if pointed && !e.faulted("runtime") {
		limit *= 4 // it may be starting
	}

	if e.status.GetKubeletUnrecognised() {
		e.add(Fault, topic, "the proxy cannot tell it from other clients: no exit counts as a container's own, nothing of its pods is reclaimed, "+
			"and a result that it removes is not shown to it again",
			"run the proxy in the host's PID namespace, with CAP_SYS_PTRACE if /proc has hidepid, and the kubelet under its usual name")
		return
	}
	switch through := e.status != nil && e.SeesKubelet(ctx, limit); {
	case through && k != nil && !pointed:
		e.add(Warning, topic, "goes through the proxy, but its settings now name "+k.Endpoint, "restart it to roll back, or else "+point)
	case through:
		e.ok(topic, "goes through the proxy")
	case k == nil && e.fileNamingProxy() != "":
		e.add(Warning, topic, "is stopped; "+e.fileNamingProxy()+" points it at the proxy", "systemctl start kubelet")
	case k == nil && len(pods.UsualFiles(e.Root)) > 0:
		e.add(Warning, topic, "is stopped, and its usual files do not point it at the proxy", "start it, then run cri-ledger enable")
	case k == nil:
		e.add(Warning, topic, "none was found, and none calls the proxy", "if this node has one, "+point)
	case pointed && (e.status == nil || e.faulted("runtime")): // that is why it lists no pods
	case pointed:
		e.add(Fault, topic, "is pointed at the proxy, but lists no pods through it", "restart it if its settings have changed, or see journalctl -u kubelet")
	case e.runtimeSocket != "" && !sameFile(k.Endpoint, e.runtimeSocket):
		e.add(Fault, topic, fmt.Sprintf("uses %s, but the proxy forwards to %s", k.Endpoint, e.runtimeSocket), "set runtime-endpoint to the kubelet's runtime")
	case e.status == nil:
		e.add(Warning, topic, "goes straight to "+k.Endpoint, "run cri-ledger enable, or start the proxy and "+point)
	default:
		e.add(Fault, topic, "goes straight to "+k.Endpoint+", so its pods are not protected", "run cri-ledger enable, or "+point)
	}

	if pointed && e.runtimeName != "" && strings.HasSuffix(k.Endpoint, crioSuffix) != (e.runtimeName == crio) {
		e.add(Fault, topic, fmt.Sprintf("gets the wrong stats: its endpoint must end in %s on CRI-O and only there, and the runtime is %s", crioSuffix, e.runtimeName), point)
	}
}

func (e *exam) checkKubeletRoot() {
	const topic = "kubelet root"
	root := e.Config.KubeletRoot
	if e.kubelet != nil && !sameFile(e.kubelet.Root, root) {
		e.add(Fault, topic, fmt.Sprintf("the kubelet's is %s, but the proxy's setting is %s", e.kubelet.Root, root), "set kubelet-root: "+e.kubelet.Root)
		return
	}
	dirs, err := pods.OpenDirs(root)
	if err != nil {
		e.add(Warning, topic, err.Error(), "until it can be read, no pod is seen to be gone: check kubelet-root, and "+rootAdvice)
		return
	}
	dirs.Close()
	e.ok(topic, "%s", root)
}

func (e *exam) checkSources() {
	const topic = "sources"
	k := cmp.Or(e.kubelet, &pods.Settings{})
	watching := e.Config.Kubeconfig != ""
	if watching && !e.inUse("kubeconfig", "node-name") {
		if _, err := os.Stat(e.Config.Kubeconfig); err != nil {
			e.add(Warning, topic, err.Error(), "correct kubeconfig, unless the kubelet has yet to write that file")
		} else {
			e.ok(topic, "api-server will be watched for node %s, with %s", e.Config.NodeName, e.Config.Kubeconfig)
		}
	}
	_, noPodsAPI := os.Stat(filepath.Join(e.Config.KubeletRoot, "pods-api", "pods-api.sock"))
	if noPodsAPI != nil {
		e.ok(topic, "pods-api is not offered, as by any kubelet before 1.37")
	} else if e.status == nil {
		e.ok(topic, "pods-api is offered")
	}

	for _, source := range e.status.GetSources() {
		name := source.GetName()
		watching = watching || name == "api-server"
		switch {
		case name == "pods-api" && (noPodsAPI != nil || e.kubelet == nil && !source.GetSynced()):
		case name == "pod-directories" && e.faulted("kubelet root"):
		case source.GetSynced():
			e.ok(topic, "%s is synced", name)
		default:
			e.add(Warning, topic, name+" is not synced: "+source.GetError(), map[string]string{
				"api-server":      "check kubeconfig and node-name, and that the API server is up",
				"pods-api":        "check that the kubelet is up",
				"pod-directories": "check kubelet-root",
			}[name])
		}
	}

	switch {
	case !watching && k.Kubeconfig != "":
		e.add(Warning, topic, "api-server is not watched, so fewer pods are known to be terminal", "set kubeconfig: "+k.Kubeconfig)
	case watching && k.NodeName != "" && k.NodeName != e.Config.NodeName:
		e.add(Fault, topic, fmt.Sprintf("the kubelet's node is %s, not %s", k.NodeName, e.Config.NodeName), "set node-name: "+k.NodeName)
	}
}
