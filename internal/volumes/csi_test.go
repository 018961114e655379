package volumes

import (
	"context"
	"errors"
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

	"github.com/cri-ledger/cri-ledger/internal/check"
)

// plugin is a CSI node plugin that registers on its own socket. With no name it never answers.
type plugin struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer

	name     string
	unmounts bool
	// knows, if set, is the only volume for which it does not answer NotFound. strict says that for a target that is not mounted.
	knows  string
	strict bool
	asked  atomic.Pointer[csi.NodeUnpublishVolumeRequest]
}

func (p *plugin) GetInfo(ctx context.Context, _ *registration.InfoRequest) (*registration.PluginInfo, error) {
	if p.name == "" {
		<-ctx.Done()
	}
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: p.name}, nil
}

func (p *plugin) NodeUnpublishVolume(_ context.Context, req *csi.NodeUnpublishVolumeRequest) (_ *csi.NodeUnpublishVolumeResponse, err error) {
	p.asked.Store(req)
	if p.knows != "" && p.knows != req.GetVolumeId() || p.unmounts && unix.Unmount(req.GetTargetPath(), 0) != nil && p.strict {
		err = status.Error(codes.NotFound, "no such volume")
	}
	return &csi.NodeUnpublishVolumeResponse{}, err
}

func (n *node) register(p *plugin) *plugin {
	n.mkdir(n.root + "/plugins_registry")
	listener, err := net.Listen("unix", n.root+"/plugins_registry/"+p.name+"s")
	check.Must(n.t, err)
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
	check.Must(n.t, os.WriteFile(n.path(csiDir+volume+"/vol_data.json"), []byte(text), 0o600))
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

// The kubelet repeats the proxy's call, and never gets past NotFound.
func TestAVolumeStaysIfItsPluginWouldFailASecondCall(t *testing.T) {
	inline := "csi-" + digest(uid+"data")
	for name, tc := range map[string]struct {
		plugin       *plugin
		handle, mode string
		staged       bool
		want         error
	}{
		"strict":                    {&plugin{strict: true}, "handle", "Persistent", true, ErrOnlyOnce},
		"forgets an inline one":     {&plugin{knows: inline}, inline, "Ephemeral", false, ErrOnlyOnce},
		"may forget":                {&plugin{knows: "handle"}, "handle", "Persistent", false, ErrOnlyOnce},
		"knows only what is staged": {&plugin{knows: "handle"}, "handle", "Persistent", true, ErrOnlyOnce},
		"lenient":                   {&plugin{}, "handle", "Persistent", true, nil},
	} {
		t.Run(name[:3], func(t *testing.T) {
			n := newNode(t)
			tc.plugin.name, tc.plugin.unmounts = "d", true
			n.register(tc.plugin)
			n.note("data", volDataOf("data", "d", tc.handle, tc.mode))
			if n.bind(n.data, csiDir+"data/mount"); tc.staged {
				n.mkdir(n.root + "/plugins/kubernetes.io/csi/d/" + digest(tc.handle) + "/globalmount")
			}
			volumes, err := List(n.root, uid)
			check.Must(t, err)
			if err := TearDown(t.Context(), n.root, uid, volumes[0]); !errors.Is(err, tc.want) {
				t.Errorf("%s: TearDown = %v, want %v", name, err, tc.want)
			}
			n.expect(tc.want != nil, csiDir+"data/mount")
			n.expect(true, csiDir+"data/vol_data.json")
		})
	}
}

// A migrated vSphere volume is named after its path.
func TestAVolumeWithASlashInItsName(t *testing.T) {
	n := newNode(t)
	n.register(&plugin{name: "d", unmounts: true})
	n.note("d-[store] vols~a.vmdk", volDataOf("d-[store] vols/a.vmdk", "d", "handle", "Persistent"))
	n.bind(n.data, csiDir+"d-[store] vols~a.vmdk/mount")
	n.bind(n.data+"/sub", "volume-subpaths/d-[store] vols/a.vmdk/main/0")
	n.expectList("subpath bind d-[store] vols/a.vmdk/main/0 mounted=true ours=true", "csi volume d-[store] vols~a.vmdk mounted=true ours=true")
	n.tearDown()
	n.expectList("csi volume d-[store] vols~a.vmdk mounted=false ours=false")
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
			check.Must(t, os.Rename(n.path(file), n.data+"/moved"))
			n.symlink(n.data+"/moved", file)
		}},
		"pipe": {fault: "no plain file", then: func(n *node) {
			check.Must(t, os.Remove(n.path(file)))
			check.Must(t, unix.Mkfifo(n.path(file), 0o600))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			if n.note("pv", tc.text); tc.then != nil {
				tc.then(n)
			}
			volumes, err := List(n.root, uid)
			check.Must(t, err)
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
