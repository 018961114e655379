package node

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/cri-ledger/cri-ledger/integration/programs"
)

const pki = "/var/lib/pki/"

// The kubeconfigs of the cluster's administrator, and of system:node:testnode.
const (
	AdminKubeconfig   = pki + "admin.conf"
	KubeletKubeconfig = pki + "kubelet.conf"
)

const kubeconfig = `apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: apiserver.crt}}]
users: [{name: test, user: {token: %s}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
`

// makeCredentials makes keys and tokens for this node's API server alone.
func (n *Node) makeCredentials() {
	n.t.Helper()
	if n.Exists(AdminKubeconfig) {
		return
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	n.Must(err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	n.Must(err)
	admin, kubelet := rand.Text(), rand.Text()
	n.WriteFile(pki+"apiserver.crt", string(certificate))
	n.WriteFile(pki+"apiserver.key", string(key))
	n.WriteFile(pki+"sa.key", string(signingKey))
	n.WriteFile(pki+"tokens.csv", fmt.Sprintf("%s,admin,1,system:masters\n%s,system:node:%s,2,system:nodes\n", admin, kubelet, Name))
	n.WriteFile(KubeletKubeconfig, fmt.Sprintf(kubeconfig, kubelet))
	n.WriteFile(AdminKubeconfig, fmt.Sprintf(kubeconfig, admin))
}

// StartEtcd starts etcd. A reboot of the node loses no page cache, so it need not sync.
func (n *Node) StartEtcd() {
	n.t.Helper()
	n.Install(programs.Etcd)
	n.StartDaemon(Etcd, n.serves("http://127.0.0.1:2379/health"),
		"etcd", "--data-dir", "/var/lib/etcd", "--unsafe-no-fsync", "--logger", "zap", "--log-level", "warn",
		"--heartbeat-interval", "20", "--election-timeout", "100")
}

// APIServerCommand sets the API server up and returns its command. The kubelet
// has only what the Node authorizer grants.
func (n *Node) APIServerCommand(flags ...string) []string {
	n.t.Helper()
	n.Install(programs.ControlPlane)
	n.makeCredentials()
	return append([]string{
		Bin + "/kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
		"--bind-address=127.0.0.1", "--advertise-address=" + IP, "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file=" + pki + "apiserver.crt", "--tls-private-key-file=" + pki + "apiserver.key",
		"--token-auth-file=" + pki + "tokens.csv", "--authorization-mode=Node",
		"--service-account-issuer=test", "--service-account-key-file=" + pki + "sa.key", "--service-account-signing-key-file=" + pki + "sa.key",
		"--enable-admission-plugins=NodeRestriction", "--disable-admission-plugins=ServiceAccount",
		"--kubelet-preferred-address-types=InternalIP", "--allow-privileged",
		"--enable-priority-and-fairness=false", "--endpoint-reconciler-type=none",
	}, flags...)
}

// StartAPIServer starts the API server, and etcd unless it runs.
func (n *Node) StartAPIServer(flags ...string) {
	n.t.Helper()
	if !n.Running(Etcd) {
		n.StartEtcd()
	}
	command := n.APIServerCommand(flags...)
	n.StartDaemon(APIServer, n.APIServerReady(), command...)
}

// APIServerReady returns a check that pods can be made.
func (n *Node) APIServerReady() func() bool {
	n.t.Helper()
	client := n.Kube()
	return func() bool {
		_, err := client.CoreV1().Namespaces().Get(context.Background(), metav1.NamespaceDefault, metav1.GetOptions{})
		return err == nil && client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(context.Background()).Error() == nil
	}
}

// StartControllerManager starts the job controller and any others. There is no scheduler: a pod names its node.
func (n *Node) StartControllerManager(others ...string) {
	n.t.Helper()
	controllers := strings.Join(append(others, "job"), ",")
	n.StartDaemon(ControllerManager, func() bool { return true },
		"kube-controller-manager", "--kubeconfig", AdminKubeconfig, "--controllers", controllers, "--leader-elect=false", "--secure-port=0")
}

// Kube returns the administrator's client.
func (n *Node) Kube() *kubernetes.Clientset {
	n.t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.kube == nil {
		config, err := clientcmd.BuildConfigFromFlags("", n.Path(AdminKubeconfig))
		n.Must(err)
		n.Must(rest.LoadTLSFiles(config))
		config.Dial, config.QPS, config.Timeout, config.CAFile = n.Dial, -1, 30*time.Second, ""
		n.kube, err = kubernetes.NewForConfig(config)
		n.Must(err)
	}
	return n.kube
}

// Pods returns the API server's pods in the default namespace.
func (n *Node) Pods() corev1client.PodInterface {
	n.t.Helper()
	return n.Kube().CoreV1().Pods(metav1.NamespaceDefault)
}

// Create makes the pods in the API server.
func (n *Node) Create(pods ...*corev1.Pod) {
	n.t.Helper()
	for _, pod := range pods {
		_, err := n.Pods().Create(context.Background(), pod, metav1.CreateOptions{})
		n.Must(err)
	}
}

// Delete asks the API server to delete pods, with their own grace periods.
func (n *Node) Delete(names ...string) {
	n.t.Helper()
	for _, name := range names {
		n.Must(n.Pods().Delete(context.Background(), name, metav1.DeleteOptions{}))
	}
}

// ForceDelete drops pods from the API server without waiting for the kubelet.
func (n *Node) ForceDelete(names ...string) {
	n.t.Helper()
	for _, name := range names {
		n.Must(n.Pods().Delete(context.Background(), name, *metav1.NewDeleteOptions(0)))
	}
}

func (n *Node) apiPod(name string) *corev1.Pod {
	n.t.Helper()
	if n.Exists(AdminKubeconfig) {
		if pod, err := n.Pods().Get(context.Background(), name, metav1.GetOptions{}); err == nil {
			return pod
		}
	}
	return &corev1.Pod{}
}
