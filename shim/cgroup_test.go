package shim

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cgroups"
	"github.com/cri-ledger/cri-ledger/internal/check"
	"github.com/cri-ledger/cri-ledger/state"
)

// treeIn takes a plain folder for a node's one hierarchy. cgroups.Open takes only a mount, which needs root.
func treeIn(dir string) *cgroups.Tree {
	tree := &cgroups.Tree{}
	*(*[]string)(reflect.ValueOf(tree).Elem().FieldByName("hierarchies").Addr().UnsafePointer()) = []string{dir}
	return tree
}

func TestACgroupStaysWhileAnActivePodSharesIt(t *testing.T) {
	const parent = "/kubepods/podpod"
	hierarchy := t.TempDir()
	cgroup := filepath.Join(hierarchy, parent)
	check.Must(t, os.MkdirAll(cgroup, 0o700))
	playScene(t, podWith(state.Never, "main"), func(s *scene) {
		s.config.Linux.CgroupParent = parent
		s.begin("main")
		s.proxy.observer.Cgroups = func() (*cgroups.Tree, error) { return treeIn(hierarchy), nil }
		s.proxy.reconciler.Executors[state.RemoveCgroup] = s.proxy.realExecutors[state.RemoveCgroup]

		s.pods = append(s.pods, &simPod{uid: "guest", spec: state.Spec{Main: []string{"main"}}})
		guest := plainPod("guest")
		guest.Linux.CgroupParent = parent
		reply, err := s.as(crictl).RunPodSandbox(s.ctx, &runtimeapi.RunPodSandboxRequest{Config: guest})
		s.must(err)
		s.finish("main", 0)
		s.expectReclaimed("beside the guest", true)
		s.expect("beside the guest, the cgroup exists", true, exists(cgroup))

		_, err = s.as(crictl).RemovePodSandbox(s.ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: reply.GetPodSandboxId()})
		s.must(err)
		s.pass(time.Minute)
		s.expect("once the guest has gone, the cgroup exists", false, exists(cgroup))
	})
}
