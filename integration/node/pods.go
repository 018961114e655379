package node

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// runsDir is /runs in each container. It is how a story counts runs, and paces them.
const runsDir = "/var/lib/runs"

// NewPod returns a pod with one container, which has the pod's name and runs a script.
func NewPod(name string, policy corev1.RestartPolicy, script string) *corev1.Pod {
	return &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			NodeName:                      Name,
			RestartPolicy:                 policy,
			TerminationGracePeriodSeconds: new(int64(1)),
			Containers:                    []corev1.Container{NewContainer(name, script)},
			Volumes: []corev1.Volume{
				{Name: "runs", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: runsDir}}},
			},
		},
	}
}

// NewContainer returns a container for a pod from NewPod. Runs counts by its
// name, so that should be unique on the node.
func NewContainer(name, script string) corev1.Container {
	return corev1.Container{
		Name:            name,
		Image:           Image,
		ImagePullPolicy: corev1.PullNever,
		Command:         []string{"sh", "-c", fmt.Sprintf("echo run >>/runs/%s; %s", name, script)},
		VolumeMounts:    []corev1.VolumeMount{{Name: "runs", MountPath: "/runs"}},
	}
}

// Runs returns how often a container has begun to run, by its own count.
func (n *Node) Runs(container string) int {
	n.t.Helper()
	return strings.Count(n.ReadFile(runsDir+"/"+container), "\n")
}

// AwaitRuns waits until each container has run at least so many times.
func (n *Node) AwaitRuns(want int, containers ...string) {
	n.t.Helper()
	for _, name := range containers {
		n.Await(fmt.Sprintf("run %d of %s", want, name), func() bool { return n.Runs(name) >= want })
	}
}

// Gate returns a script that waits for Open(name).
func Gate(name string) string {
	return fmt.Sprintf("until [ -e /runs/%s.open ]; do sleep 0.2; done", name)
}

// Open lets the containers that wait at a gate go on.
func (n *Node) Open(gate string) {
	n.t.Helper()
	n.WriteFile(runsDir+"/"+gate+".open", "")
}

// Note returns a script that adds a word to the notes that are kept under a name.
func Note(name, word string) string { return fmt.Sprintf("echo %s >>/runs/%s.notes", word, name) }

// Notes returns those words, in order.
func (n *Node) Notes(name string) []string {
	n.t.Helper()
	return strings.Fields(n.ReadFile(runsDir + "/" + name + ".notes"))
}

// AwaitNote waits until a word is among the notes of each name.
func (n *Node) AwaitNote(word string, names ...string) {
	n.t.Helper()
	for _, name := range names {
		if !Within(Patience, func() bool { return slices.Contains(n.Notes(name), word) }) {
			n.t.Fatalf("gave up waiting for %s to note %q: it has %q", name, word, n.Notes(name))
		}
	}
}

// QuietGate returns a script that waits at the gate of this name, if there is one. It does not poll, so many may wait at once.
func QuietGate(name string) string {
	return fmt.Sprintf("{ [ ! -p /runs/%[1]s.pipe ] || read -r _ </runs/%[1]s.pipe; }", name)
}

// ShutQuietGate makes one.
func (n *Node) ShutQuietGate(name string) (open func()) {
	n.t.Helper()
	path := n.Path(runsDir, name+".pipe")
	n.Must(unix.Mkfifo(path, 0o600))
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	n.Must(err)
	n.t.Cleanup(func() { n.Must(pipe.Close()) })
	return sync.OnceFunc(func() {
		_, err := pipe.WriteString(strings.Repeat("\n", 100)) // a line for each who comes
		n.Must(err)
	})
}
