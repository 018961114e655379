package node

import (
	"context"
	"net"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Socket is the one that the kubelet uses: the proxy's on a protected node.
func (n *Node) Socket() string {
	if n.Protected {
		return n.ProxySocket()
	}
	return n.RuntimeSocket()
}

// Conn returns a gRPC connection to a socket of the node, good until the next
// reboot. A unary call with no deadline gets one.
func (n *Node) Conn(socket string) *grpc.ClientConn {
	n.t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	if conn, ok := n.conns[socket]; ok {
		return conn
	}
	const retry = 20 * time.Millisecond
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return n.Dial(ctx, "unix", socket) }),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: retry, MaxDelay: retry}, MinConnectTimeout: Patience}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16<<20)),
		grpc.WithUnaryInterceptor(withPatience))
	n.Must(err)
	n.conns[socket] = conn
	return conn
}

func withPatience(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, Patience)
		defer cancel()
	}
	return invoke(ctx, method, request, reply, conn, options...)
}

func (n *Node) disconnect() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, conn := range n.conns {
		conn.Close()
	}
	clear(n.conns)
}

// CRI is a client of one socket. To the proxy it is not the kubelet.
type CRI struct {
	runtimeapi.RuntimeServiceClient
	runtimeapi.ImageServiceClient
	n *Node
}

// CRI returns a client of Socket or RuntimeSocket.
func (n *Node) CRI(socket string) CRI {
	n.t.Helper()
	conn := n.Conn(socket)
	return CRI{runtimeapi.NewRuntimeServiceClient(conn), runtimeapi.NewImageServiceClient(conn), n}
}

// Direct returns a client that goes straight to the runtime.
func (n *Node) Direct() CRI { return n.CRI(n.RuntimeSocket()) }

const podNameLabel = "io.kubernetes.pod.name"

// isNamed reports whether the pod that the kubelet calls full has one of the
// names, or there are none. A static pod's full name ends in the node's.
func isNamed(full string, names []string) bool {
	return len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return full == name || full == name+"-"+Name })
}

// Sandboxes lists the sandboxes of the named pods, or of all.
func (c CRI) Sandboxes(pods ...string) []*runtimeapi.PodSandbox {
	c.n.t.Helper()
	reply, err := c.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
	c.n.Must(err)
	return slices.DeleteFunc(reply.GetItems(), func(s *runtimeapi.PodSandbox) bool { return !isNamed(s.GetMetadata().GetName(), pods) })
}

// Containers lists the containers of the named pods, or of all.
func (c CRI) Containers(pods ...string) []*runtimeapi.Container {
	c.n.t.Helper()
	reply, err := c.ListContainers(context.Background(), &runtimeapi.ListContainersRequest{})
	c.n.Must(err)
	return slices.DeleteFunc(reply.GetContainers(), func(c *runtimeapi.Container) bool { return !isNamed(c.GetLabels()[podNameLabel], pods) })
}

// tearDown makes a call that stops or removes something. When the kubelet is doing
// the same, the runtime takes a network down twice at once or refuses the second
// removal, and either call may fail. The kubelet then tries again, and so does this.
func (c CRI) tearDown(call func() error) (err error) {
	c.n.t.Helper()
	Within(Patience, func() bool {
		err = call()
		overlapped := err != nil && overlappingTeardown.MatchString(err.Error())
		if overlapped {
			c.n.t.Logf("trying again after: %v", err)
		}
		return !overlapped
	})
	return err
}

var overlappingTeardown = regexp.MustCompile(`failed to (destroy|remove|check|check sandbox) network|already in removing state|from index: no such id`)

// StopSandboxes stops every sandbox of the named pods.
func (c CRI) StopSandboxes(pods ...string) {
	c.n.t.Helper()
	for _, sandbox := range c.Sandboxes(pods...) {
		c.n.Must(c.tearDown(func() error {
			_, err := c.StopPodSandbox(context.Background(), &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox.GetId()})
			return err
		}))
	}
}

// Prune does what a nightly clean-up job does, to the named pods or to all: it
// removes exited containers and sandboxes that are not ready.
func (c CRI) Prune(pods ...string) {
	c.n.t.Helper()
	removed := func(err error) {
		c.n.t.Helper()
		if status.Code(err) != codes.NotFound {
			c.n.Must(err)
		}
	}
	for _, container := range c.Containers(pods...) {
		if container.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
			removed(c.tearDown(func() error {
				_, err := c.RemoveContainer(context.Background(), &runtimeapi.RemoveContainerRequest{ContainerId: container.GetId()})
				return err
			}))
		}
	}
	for _, sandbox := range c.Sandboxes(pods...) {
		if sandbox.GetState() == runtimeapi.PodSandboxState_SANDBOX_NOTREADY {
			removed(c.tearDown(func() error {
				_, err := c.RemovePodSandbox(context.Background(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox.GetId()})
				return err
			}))
		}
	}
}

// SandboxConfig describes a pod that no kubelet owns, as a crictl user would.
func SandboxConfig(name string) *runtimeapi.PodSandboxConfig {
	return &runtimeapi.PodSandboxConfig{
		Metadata:     &runtimeapi.PodSandboxMetadata{Name: name, Namespace: "default", Uid: "uid-" + name},
		Hostname:     name,
		LogDirectory: "/var/log/pods/" + name,
		Linux:        &runtimeapi.LinuxPodSandboxConfig{},
	}
}

// RunSandbox starts a sandbox and returns its id.
func (c CRI) RunSandbox(config *runtimeapi.PodSandboxConfig) string {
	c.n.t.Helper()
	reply, err := c.RunPodSandbox(context.Background(), &runtimeapi.RunPodSandboxRequest{Config: config})
	c.n.Must(err)
	return reply.GetPodSandboxId()
}

// NewContainer creates a container that would run a script, and returns its id.
func (c CRI) NewContainer(sandbox string, config *runtimeapi.PodSandboxConfig, name, script string) string {
	c.n.t.Helper()
	reply, err := c.CreateContainer(context.Background(), &runtimeapi.CreateContainerRequest{
		PodSandboxId:  sandbox,
		SandboxConfig: config,
		Config: &runtimeapi.ContainerConfig{
			Metadata: &runtimeapi.ContainerMetadata{Name: name},
			Image:    &runtimeapi.ImageSpec{Image: Image},
			Command:  []string{"sh", "-c", script},
			Labels:   map[string]string{podNameLabel: config.GetMetadata().GetName()},
			LogPath:  name + ".log",
			Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{
				NamespaceOptions: &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER},
			}},
		},
	})
	c.n.Must(err)
	return reply.GetContainerId()
}

// RunContainer is NewContainer, and starts it too.
func (c CRI) RunContainer(sandbox string, config *runtimeapi.PodSandboxConfig, name, script string) string {
	c.n.t.Helper()
	id := c.NewContainer(sandbox, config, name, script)
	_, err := c.StartContainer(context.Background(), &runtimeapi.StartContainerRequest{ContainerId: id})
	c.n.Must(err)
	return id
}
