package node

import (
	"context"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// A CSIDriver is the name of a driver, and of the daemon that is its node plugin.
type CSIDriver string

func (d CSIDriver) endpoint() string  { return KubeletRoot + "/plugins/" + string(d) + "/csi.sock" }
func (d CSIDriver) faultFile() string { return "/run/csi-faults/" + string(d) }

// The kubelet takes a driver's name from its answer, so this socket's name does not give it away.
func (d CSIDriver) registrar() string {
	return KubeletRoot + "/plugins_registry/" + strings.ToUpper(string(d)) + ".sock"
}

// Data is the folder that holds a persistent volume's files.
func (d CSIDriver) Data(volume string) string { return "/var/lib/csi/" + string(d) + "/" + volume }

// Inline returns a volume that lives and dies with its pod.
func (d CSIDriver) Inline() corev1.VolumeSource {
	return corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: string(d)}}
}

// StartCSI starts the drivers' plugins. The API server must be up, and the kubelet need not be.
func (n *Node) StartCSI(drivers ...CSIDriver) {
	n.t.Helper()
	self, err := os.Executable()
	n.Must(err)
	n.Link(self, csiName)
	for _, d := range drivers {
		_, err := n.Kube().StorageV1().CSIDrivers().Create(context.Background(), &storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: string(d)},
			Spec: storagev1.CSIDriverSpec{
				AttachRequired:       new(false),
				VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral},
			},
		}, metav1.CreateOptions{})
		if !apierrors.IsAlreadyExists(err) {
			n.Must(err)
		}
		registrar := registration.NewRegistrationClient(n.Conn(d.registrar()))
		n.StartDaemon(string(d), func() bool {
			_, err := registrar.GetInfo(context.Background(), &registration.InfoRequest{})
			return err == nil
		}, csiName, string(d))
	}
}

// CSICalls returns what a driver was asked to do with a persistent volume, in
// order: stage, publish, unpublish or unstage.
func (n *Node) CSICalls(d CSIDriver, volume string) (calls []string) {
	n.t.Helper()
	for line := range strings.Lines(n.Log(string(d))) {
		if call, ok := strings.CutSuffix(line, " "+volume+"\n"); ok {
			calls = append(calls, call)
		}
	}
	return calls
}

// A CSIFault is how a plugin answers NodeUnpublishVolume.
type CSIFault string

// A plugin that fails says CSIFailure.
const (
	CSIWorks CSIFault = ""
	CSIHangs CSIFault = "hang"
	CSIFails CSIFault = "fail"
	// CSIForgets answers NotFound for a volume that it has deleted, as kubernetes-csi's hostpath driver does.
	CSIForgets CSIFault = "forget"
	// CSIIsStrict answers NotFound for a target that is not mounted.
	CSIIsStrict CSIFault = "strict"

	CSIFailure = "the storage is offline"
)

// SetCSIFault takes effect at once, also on a call that hangs.
func (n *Node) SetCSIFault(d CSIDriver, fault CSIFault) {
	n.t.Helper()
	n.WriteFile(d.faultFile(), string(fault))
}
