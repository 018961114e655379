package volumes

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// plugin is a CSI node plugin that registers on its own socket. With no name it never answers.
type plugin struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer

	name              string
	unmounts, forgets bool
	asked             atomic.Pointer[csi.NodeUnpublishVolumeRequest]
}

func (p *plugin) GetInfo(ctx context.Context, _ *registration.InfoRequest) (*registration.PluginInfo, error) {
	if p.name == "" {
		<-ctx.Done()
	}
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: p.name}, nil
}

func (p *plugin) NodeUnpublishVolume(_ context.Context, req *csi.NodeUnpublishVolumeRequest) (_ *csi.NodeUnpublishVolumeResponse, err error) {
	if p.asked.Store(req); p.unmounts && unix.Unmount(req.GetTargetPath(), 0) != nil && p.forgets {
		err = status.Error(codes.NotFound, "no such volume")
	}
	return &csi.NodeUnpublishVolumeResponse{}, err
}

func (n *node) register(p *plugin) *plugin {
	n.mkdir(n.root + "/plugins_registry")
	listener, err := net.Listen("unix", n.root+"/plugins_registry/"+p.name+"s")
	must(n.t, err)
	server := grpc.NewServer()
	csi.RegisterNodeServer(server, p)
	registration.RegisterRegistrationServer(server, p)
	go func() { _ = server.Serve(listener) }()
	n.t.Cleanup(server.Stop)
	return p
}

func volDataOf(name, driver, handle, mode string) string {
	return fmt.Sprintf(`{"specVolID": %q, "driverName": %q, "volumeHandle": %q, "volumeLifecycleMode": %q}`, name, driver, handle, mode)
}

func (n *node) note(volume, text string) {
	n.mkdir(csiDir + volume + "/mount")
	must(n.t, os.WriteFile(n.path(csiDir+volume+"/vol_data.json"), []byte(text), 0o600))
}

func TestUnpublishing(t *testing.T) {
	n := newNode(t)
	n.register(&plugin{})
	n.register(&plugin{name: "liar"})
	sound := n.register(&plugin{name: "sound", unmounts: true})
	n.note("inline", volDataOf("inline", "sound", "csi-"+digest(uid+"inline"), "Ephemeral"))
	n.note("pv", volDataOf("pv", "sound", "handle", "Persistent"))
	n.note("stays", volDataOf("stays", "liar", "handle", "Persistent"))
	for _, name := range []string{"inline", "pv", "stays"} {
		n.bind(n.data, csiDir+name+"/mount")
	}
	n.mkdir(n.root + "/plugins/kubernetes.io/csi/sound/" + digest("handle") + "/globalmount")

	n.tearDown("csi volume stays stays: plugin liar has unpublished it, but it is still mounted")
	n.expectList("csi volume stays mounted=true ours=true", "csi volume inline mounted=false ours=false", "csi volume pv (staged) mounted=false ours=false")
	n.expect(true, csiDir+"pv/vol_data.json")
	if req := sound.asked.Load(); req.GetVolumeId() != "handle" || req.GetTargetPath() != n.root+"/pods/"+uid+"/"+csiDir+"pv/mount" {
		t.Errorf("the plugin was asked %v, which is not how the kubelet spells it", req)
	}
}

// Nothing may be left for the kubelet to unpublish again.
func TestAForgottenInlineVolume(t *testing.T) {
	n := newNode(t)
	n.register(&plugin{name: "d", unmounts: true, forgets: true})
	for _, name := range []string{"cut-short", "mounted"} {
		n.note(name, volDataOf(name, "d", "csi-"+digest(uid+name), "Ephemeral"))
	}
	n.bind(n.data, csiDir+"mounted/mount")
	volumes, err := List(n.root, uid)
	must(t, err)
	for _, v := range volumes {
		must(t, TearDown(t.Context(), n.root, uid, v))
	}
	n.expect(false, csiDir+"cut-short", csiDir+"mounted")
}

func TestAnAbsentPluginIsNamed(t *testing.T) {
	n := newNode(t)
	n.note("pv", volDataOf("pv", "absent", "handle", "Persistent"))
	n.bind(n.data, csiDir+"pv/mount")
	n.tearDown("no plugin of driver absent answers")
}

func TestBadVolData(t *testing.T) {
	sound := volDataOf("pv", "d", "handle", "Persistent")
	file := csiDir + "pv/vol_data.json"
	for name, tc := range map[string]struct {
		text, fault string
		then        func(*node)
		removed     bool
	}{
		"empty":   {fault: "empty or damaged", removed: true},
		"cut":     {text: sound[:30], fault: "empty or damaged", removed: true},
		"huge":    {text: sound + strings.Repeat(" ", maxVolData), fault: "too large"},
		"slash":   {text: volDataOf("pv", "../d", "handle", ""), fault: "names the driver"},
		"copied":  {text: volDataOf("other", "d", "handle", ""), fault: "another volume's"},
		"inline":  {text: volDataOf("pv", "d", "csi-"+digest("other"+"pv"), "Ephemeral"), fault: "another pod's"},
		"mounted": {fault: "empty or damaged", then: func(n *node) { n.bind(n.data, csiDir+"pv/mount") }},
		"data":    {fault: "empty or damaged", then: func(n *node) { n.write(csiDir + "pv/mount/file") }},
		"more":    {fault: "empty or damaged", then: func(n *node) { n.write(csiDir + "pv/file") }},
		"symlink": {text: sound, fault: "is a symlink", then: func(n *node) {
			must(t, os.Rename(n.path(file), n.data+"/moved"))
			n.symlink(n.data+"/moved", file)
		}},
		"pipe": {fault: "no plain file", then: func(n *node) {
			must(t, os.Remove(n.path(file)))
			must(t, unix.Mkfifo(n.path(file), 0o600))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			if n.note("pv", tc.text); tc.then != nil {
				tc.then(n)
			}
			volumes, err := List(n.root, uid)
			must(t, err)
			if v := volumes[0]; v.Kind != Foreign || !strings.Contains(fmt.Sprint(v.Fault), tc.fault) {
				t.Errorf("kind %d, fault %v", v.Kind, v.Fault)
			}
			if err := RemoveDamaged(n.root, uid, volumes[0]); (err == nil) != tc.removed {
				t.Errorf("RemoveDamaged = %v", err)
			}
			n.expect(!tc.removed, file, csiDir+"pv/mount")
		})
	}
}
