package node

import (
	"context"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ClaimCSI makes a driver's persistent volume, whose handle is its name, and returns a claim to it.
func (n *Node) ClaimCSI(d CSIDriver, name string) corev1.VolumeSource {
	n.t.Helper()
	return n.claim(name, corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: string(d), VolumeHandle: name}})
}

// LocalData is the folder that holds a local volume's files.
func LocalData(volume string) string { return "/var/lib/local/" + volume }

// ClaimLocal makes a local volume, and returns a claim to it.
func (n *Node) ClaimLocal(name string) corev1.VolumeSource {
	n.t.Helper()
	n.Must(os.MkdirAll(n.Path(LocalData(name)), 0o755))
	return n.claim(name, corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: LocalData(name)}})
}

// Claimed returns the volume of a claim that has been made.
func Claimed(name string) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

// claim makes a volume and a claim of one name, and binds them, as no controller is there to do it.
func (n *Node) claim(name string, source corev1.PersistentVolumeSource) corev1.VolumeSource {
	n.t.Helper()
	ctx, meta := context.Background(), metav1.ObjectMeta{Name: name}
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claims := n.Kube().CoreV1().PersistentVolumeClaims(metav1.NamespaceDefault)
	claim, err := claims.Create(ctx, &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: modes, VolumeName: name, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}}, metav1.CreateOptions{})
	n.Must(err)
	here := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{Name}}
	_, err = n.Kube().CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{ObjectMeta: meta, Spec: corev1.PersistentVolumeSpec{
		AccessModes: modes, Capacity: size, PersistentVolumeSource: source,
		ClaimRef: &corev1.ObjectReference{Namespace: claim.Namespace, Name: name, UID: claim.UID},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{here}}},
		}},
	}}, metav1.CreateOptions{})
	n.Must(err)
	claim.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: modes, Capacity: size}
	_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	n.Must(err)
	return Claimed(name)
}

// The kubelet runs `mount -t nfs SERVER:PATH TARGET`.
const bindingMount = `#!/bin/sh
[ "$1 $2" != "-t nfs" ] || set -- --bind "${3#*:}" "$4"
PATH=` + systemPath + ` exec mount "$@"
`

// ExportAsNFS returns an NFS volume that shows a folder of the node. The kubelet
// treats it as NFS, but there is no server: what it mounts is a bind.
func (n *Node) ExportAsNFS(dir string) corev1.VolumeSource {
	n.t.Helper()
	n.WriteProgram(Bin+"/mount", bindingMount)
	return corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{Server: Name, Path: dir}}
}
