package node

import (
	"crypto/rand"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

const kubeadmInit = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: ` + IP + `}
nodeRegistration: {name: control-plane, criSocket: "unix://%[1]s"}
bootstrapTokens: [{token: %[2]s}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %[3]s
certificatesDir: ` + pki + `
encryptionAlgorithm: ECDSA-P256
etcd: {external: {endpoints: ["http://127.0.0.1:2379"]}}
---
`

const kubeadmJoin = `apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: "` + IP + `:6443", token: %[2]s, unsafeSkipCAVerification: true}
nodeRegistration:
  criSocket: "unix://%[1]s"
  ignorePreflightErrors: [all]
  kubeletExtraArgs: [{name: node-ip, value: %[3]s}]
`

// The unit has the files and variables that kubeadm counts on.
const kubeadmKubeletUnit = `[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=` + Bin + `/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=1
`

// JoinByKubeadm makes a node with systemd, whose runtime runs, a worker of a cluster that kubeadm has set up.
func (n *Node) JoinByKubeadm() {
	n.t.Helper()
	join := n.startKubeadmControlPlane(IP, "")
	n.WriteFile("/etc/systemd/system/kubelet.service", kubeadmKubeletUnit)
	n.Run("systemctl", "daemon-reload")
	n.Run("kubeadm", "join", "--config", join)
	n.awaitJoined()
}

// startKubeadmControlPlane runs it as plain daemons, so it needs no image. It returns the file with which a worker joins.
func (n *Node) startKubeadmControlPlane(workerIP, kubeletSettings string) string {
	n.t.Helper()
	const initFile, joinFile = pki + "init.yaml", pki + "join.yaml"
	n.Install(programs.ControlPlane, programs.Kubelet(n.Kubelet))
	token := strings.ToLower(rand.Text()[:6] + "." + rand.Text()[:16])
	n.WriteFile(initFile, fmt.Sprintf(kubeadmInit, n.RuntimeSocket(), token, n.Run("kubeadm", "version", "-o", "short"))+fmt.Sprintf(kubeletConfig, Manifests, "systemd")+kubeletSettings)
	phase := func(args ...string) {
		n.t.Helper()
		n.Run(append([]string{"kubeadm", "init", "phase", "--config", initFile}, args...)...)
	}
	phase("certs", "all")
	phase("kubeconfig", "all", "--kubeconfig-dir", pki)
	n.WriteFile(AdminKubeconfig, n.ReadFile(pki+"super-admin.conf"))
	phase("control-plane", "all")

	command := func(component string) []string {
		var pod corev1.Pod
		manifest := n.ReadFile("/etc/kubernetes/manifests/" + component + ".yaml")
		n.Must(yaml.Unmarshal([]byte(strings.ReplaceAll(manifest, "/etc/kubernetes/", pki)), &pod))
		return pod.Spec.Containers[0].Command
	}
	n.StartEtcd()
	n.StartDaemon(APIServer, n.APIServerReady(), command("kube-apiserver")...)
	for name, component := range map[string]string{ControllerManager: "kube-controller-manager", "scheduler": "kube-scheduler"} {
		n.StartDaemon(name, func() bool { return true }, append(command(component), "--leader-elect=false")...)
	}
	n.Run("rm", "-r", "/etc/kubernetes/manifests")
	phase("upload-config", "all", "--kubeconfig", AdminKubeconfig)
	phase("bootstrap-token", "--kubeconfig", AdminKubeconfig)
	n.WriteFile(joinFile, fmt.Sprintf(kubeadmJoin, n.RuntimeSocket(), token, workerIP))
	return joinFile
}

func (n *Node) awaitJoined() {
	n.t.Helper()
	n.Run("kubectl", "wait", "--for", "create", "--timeout", Patience.String(), "node/"+Name)
	n.Run("kubectl", "wait", "--for", "condition=Ready", "--timeout", Patience.String(), "node/"+Name)
	n.Await("the default service account", func() bool { return n.Succeeds("kubectl", "get", "serviceaccount", "default") })
}
