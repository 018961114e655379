package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// csiPlugin is the daemon behind a CSIDriver. A volume is a folder. A persistent
// one is bound to its staging path, and from there to each pod. An inline one is
// deleted when it is unpublished.
type csiPlugin struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	driver CSIDriver
	// refused has a value for each registration that failed.
	refused chan struct{}
}

// runCSIPlugin serves the driver that its argument names. As with a real
// driver and its registrar, each of its two sockets has only its own service.
func runCSIPlugin() error {
	p := &csiPlugin{driver: CSIDriver(os.Args[1]), refused: make(chan struct{})}
	volumes, registrar := grpc.NewServer(), grpc.NewServer()
	csi.RegisterNodeServer(volumes, p)
	registration.RegisterRegistrationServer(registrar, p)
	ended := make(chan error)
	serve := func(server *grpc.Server, socket string) error {
		if err := errors.Join(os.MkdirAll(path.Dir(socket), 0o750), os.RemoveAll(socket)); err != nil {
			return err
		}
		listener, err := net.Listen("unix", socket)
		if err == nil {
			go func() { ended <- server.Serve(listener) }()
		}
		return err
	}
	err := serve(volumes, p.driver.endpoint())
	// The kubelet tries again only for a new socket, which a real registrar makes by exiting.
	for err == nil {
		if err = serve(registrar, p.driver.registrar()); err == nil {
			select {
			case err = <-ended:
			case <-p.refused:
			}
		}
	}
	return err
}

func (p *csiPlugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: string(p.driver), Endpoint: p.driver.endpoint(), SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (p *csiPlugin) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	fmt.Println("registered", s.GetPluginRegistered(), s.GetError())
	if !s.GetPluginRegistered() {
		p.refused <- struct{}{}
	}
	return &registration.RegistrationStatusResponse{}, nil
}

func (*csiPlugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: Name}, nil
}

func (*csiPlugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	staging := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{Type: &csi.NodeServiceCapability_Rpc{Rpc: staging}}}}, nil
}

func (p *csiPlugin) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	fmt.Println("stage", r.GetVolumeId())
	return &csi.NodeStageVolumeResponse{}, bindOnce(p.driver.Data(r.GetVolumeId()), r.GetStagingTargetPath())
}

func (*csiPlugin) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	fmt.Println("unstage", r.GetVolumeId())
	return &csi.NodeUnstageVolumeResponse{}, unmountOnce(r.GetStagingTargetPath())
}

func (p *csiPlugin) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	fmt.Println("publish", r.GetVolumeId())
	if isInline(r.GetVolumeId()) {
		return &csi.NodePublishVolumeResponse{}, bindOnce(p.driver.Data(r.GetVolumeId()), r.GetTargetPath())
	}
	if staged, err := mountinfo.Mounted(r.GetStagingTargetPath()); !staged {
		return nil, status.Errorf(codes.FailedPrecondition, "the volume is not staged: %v", err)
	}
	return &csi.NodePublishVolumeResponse{}, bindOnce(r.GetStagingTargetPath(), r.GetTargetPath())
}

func (p *csiPlugin) NodeUnpublishVolume(ctx context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	fmt.Println("unpublish", r.GetVolumeId())
	for p.fault() == CSIHangs {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
	if p.fault() == CSIFails {
		return nil, status.Error(codes.Internal, CSIFailure)
	}
	data := p.driver.Data(r.GetVolumeId())
	if _, err := os.Stat(data); err != nil && p.fault() == CSIForgets {
		return nil, status.Error(codes.NotFound, err.Error())
	}
	if mounted, _ := mountinfo.Mounted(r.GetTargetPath()); !mounted && p.fault() == CSIIsStrict {
		return nil, status.Error(codes.NotFound, "it is not mounted")
	}
	if err := unmountOnce(r.GetTargetPath()); err != nil {
		return nil, err
	}
	if err := os.Remove(r.GetTargetPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if isInline(r.GetVolumeId()) {
		return &csi.NodeUnpublishVolumeResponse{}, os.RemoveAll(data)
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

// isInline goes by the handle that the kubelet makes up for such a volume.
func isInline(handle string) bool { return strings.HasPrefix(handle, "csi-") }

func (p *csiPlugin) fault() CSIFault {
	text, _ := os.ReadFile(p.driver.faultFile()) // no file is no fault
	return CSIFault(text)
}

func bindOnce(source, target string) error {
	if err := errors.Join(os.MkdirAll(source, 0o755), os.MkdirAll(target, 0o750)); err != nil {
		return err
	}
	if mounted, err := mountinfo.Mounted(target); mounted || err != nil {
		return err
	}
	return unix.Mount(source, target, "", unix.MS_BIND, "")
}

func unmountOnce(target string) error {
	if err := unix.Unmount(target, 0); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}
