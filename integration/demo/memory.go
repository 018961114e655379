package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
	"github.com/cri-ledger/cri-ledger/internal/fakeruntime"
)

// memoryStage needs no privileges. It stands in for the kubelet with the one
// rule that matters here: a pod for which no container is listed has not run.
type memoryStage struct {
	t       node.T
	runtime *fakeruntime.Runtime
	cri     runtimeapi.RuntimeServiceClient
	// pods is the command that prints the ledger.
	pods     *exec.Cmd
	outcomes map[string]outcome
}

func newMemoryStage(t node.T, config node.Config) stage {
	s := &memoryStage{t: t, runtime: fakeruntime.New("containerd", "v2.0.0"), outcomes: map[string]outcome{}}
	dir, err := os.MkdirTemp("", "cri-ledger-demo-")
	s.must(err)
	t.Cleanup(func() { s.must(os.RemoveAll(dir)) })
	socket := filepath.Join(dir, "runtime.sock")
	stop, err := s.runtime.Serve(socket)
	s.must(err)
	t.Cleanup(stop)
	if config.Protected {
		socket = s.startProxy(dir, socket)
	}
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	s.must(err)
	t.Cleanup(func() { conn.Close() })
	s.cri = runtimeapi.NewRuntimeServiceClient(conn)
	ctx, cancel := context.WithTimeout(context.Background(), node.Patience)
	defer cancel()
	_, err = s.cri.Version(ctx, &runtimeapi.VersionRequest{}, grpc.WaitForReady(true))
	s.must(err)
	return s
}

// startProxy returns the socket of a proxy all of whose paths are in dir.
func (s *memoryStage) startProxy(dir, runtime string) string {
	binary, err := programs.Product()
	s.must(err)
	socket, state := filepath.Join(dir, "proxy.sock"), filepath.Join(dir, "state")
	proxy := exec.Command(binary, "serve", "--config", os.DevNull, "--log-level", "error", "--listen", socket,
		"--runtime-endpoint", runtime, "--state-dir", state, "--kubelet-root", filepath.Join(dir, "kubelet"))
	proxy.Stderr = os.Stderr
	s.must(proxy.Start())
	s.t.Cleanup(func() {
		s.must(proxy.Process.Signal(syscall.SIGTERM))
		s.must(proxy.Wait())
	})
	s.pods = exec.Command(binary, "pods", "--endpoint", socket, "--state-dir", state)
	return socket
}

func (s *memoryStage) must(err error) {
	if err != nil {
		s.t.Fatalf("%v", err)
	}
}

func (s *memoryStage) runJobs() {
	for _, job := range jobs {
		result := s.outcomes[job.name]
		if s.status(job.name) == nil {
			s.runPod(job.name, job.exitCode)
			result.runs++
		}
		result.exitCode = s.status(job.name).GetExitCode()
		s.outcomes[job.name] = result
	}
}

// status returns that of the job's container, or nil if none is listed.
func (s *memoryStage) status(job string) *runtimeapi.ContainerStatus {
	list, err := s.cri.ListContainers(context.Background(), &runtimeapi.ListContainersRequest{})
	s.must(err)
	for _, container := range list.GetContainers() {
		if container.GetMetadata().GetName() == job {
			reply, err := s.cri.ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: container.GetId()})
			s.must(err)
			return reply.GetStatus()
		}
	}
	return nil
}

func (s *memoryStage) runPod(name string, exitCode int32) {
	ctx, config := context.Background(), node.SandboxConfig(name)
	sandbox, err := s.cri.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: config})
	s.must(err)
	container, err := s.cri.CreateContainer(ctx, &runtimeapi.CreateContainerRequest{
		PodSandboxId:  sandbox.GetPodSandboxId(),
		SandboxConfig: config,
		Config: &runtimeapi.ContainerConfig{
			Metadata: &runtimeapi.ContainerMetadata{Name: name},
			Image:    &runtimeapi.ImageSpec{Image: node.Image},
		},
	})
	s.must(err)
	_, err = s.cri.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: container.GetContainerId()})
	s.must(err)
	s.runtime.Exit(container.GetContainerId(), exitCode)
	_, err = s.cri.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox.GetPodSandboxId()})
	s.must(err)
}

func (s *memoryStage) prune() { s.runtime.Lose() }

// restartKubelet is runJobs, as a kubelet keeps nothing on disk of a pod's runs.
func (s *memoryStage) restartKubelet() { s.runJobs() }

func (s *memoryStage) outcome(job string) outcome { return s.outcomes[job] }

func (s *memoryStage) ledger() string {
	out, err := s.pods.Output()
	s.must(err)
	return strings.TrimSpace(string(out))
}
