package integration

import (
	"path"

	corev1 "k8s.io/api/core/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

// mount gives a pod a volume, which is named after where its first container has it.
func mount(pod *corev1.Pod, at string, source corev1.VolumeSource) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: path.Base(at), VolumeSource: source})
	mountPart(pod, at, path.Base(at), "")
}

func mountPart(pod *corev1.Pod, at, volume, subPath string) {
	mounts := &pod.Spec.Containers[0].VolumeMounts
	*mounts = append(*mounts, corev1.VolumeMount{Name: volume, MountPath: at, SubPath: subPath})
}

// createSettings makes the secret and the configMap that podWithVolumes needs.
func createSettings(n *node.Node) {
	n.Run("kubectl", "create", "secret", "generic", "settings", "--from-literal", "key=value")
	n.Run("kubectl", "create", "configmap", "settings", "--from-literal", "key=value")
}

// podWithScratch has an emptyDir on disk and one in memory, and writes to both in its first run.
func podWithScratch(name string, policy corev1.RestartPolicy, script string) *corev1.Pod {
	pod := node.NewPod(name, policy, `[ "$(wc -l </runs/`+name+`)" != 1 ] || echo scratch | tee /disk/file >/memory/file; `+script)
	mount(pod, "/disk", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	mount(pod, "/memory", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}})
	return pod
}

// podWithVolumes has each kind of volume that the proxy tears down.
func podWithVolumes(name string, policy corev1.RestartPolicy, script string) *corev1.Pod {
	pod := podWithScratch(name, policy, script)
	settings := corev1.LocalObjectReference{Name: "settings"}
	mount(pod, "/secret", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: settings.Name}})
	mount(pod, "/config", corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: settings}})
	mount(pod, "/projected", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		Sources: []corev1.VolumeProjection{{Secret: &corev1.SecretProjection{LocalObjectReference: settings}}},
	}})
	mount(pod, "/downward", corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
		Items: []corev1.DownwardAPIVolumeFile{{Path: "name", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
	}})
	mountPart(pod, "/part-of-disk", "disk", "part")
	mountPart(pod, "/part-of-config", "config", "key")
	return pod
}

func emptyDir(uid, volume string) string {
	return podDir(uid) + "/volumes/kubernetes.io~empty-dir/" + volume
}

// awaitScratch waits until each pod from podWithScratch has written its files.
func awaitScratch(n *node.Node, pods ...string) {
	for _, pod := range pods {
		n.Await("the scratch files of "+pod, func() bool {
			uid := uidOf(n, pod)
			return n.ReadFile(emptyDir(uid, "disk/file")) != "" && n.ReadFile(emptyDir(uid, "memory/file")) != ""
		})
	}
}

// csiDriver is the one that works.
const csiDriver node.CSIDriver = "working.csi.test"

// podWithData has a volume at /data, to which it adds a file of its own name.
func podWithData(name string, policy corev1.RestartPolicy, volume corev1.VolumeSource, script string) *corev1.Pod {
	pod := node.NewPod(name, policy, "echo precious >/data/"+name+"; "+node.Note(name, "written")+"; "+script)
	mount(pod, "/data", volume)
	return pod
}

// csiVolume is named after the persistent volume, or if it is inline after the pod's own.
func csiVolume(uid, volume string) string {
	return podDir(uid) + "/volumes/kubernetes.io~csi/" + volume
}

// runPods creates pods, waits until they run, and returns their UIDs by name.
func runPods(n *node.Node, pods ...*corev1.Pod) map[string]string {
	n.Create(pods...)
	uids := map[string]string{}
	for _, pod := range pods {
		n.AwaitPhase(running, pod.Name)
		uids[pod.Name] = uidOf(n, pod.Name)
	}
	return uids
}
