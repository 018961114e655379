package shim

import (
	"fmt"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/check"
)

func TestRecordsFromBeforeTheClockWentBackAreShownAsTheOlder(t *testing.T) {
	for _, observe := range []bool{false, true} {
		t.Run(fmt.Sprint("observe ", observe), func(t *testing.T) {
			r := newRig(t, func(r *rig) { r.cfg.Mode = modeOf(observe) })
			oldSandbox, old := r.finished("pod", 1)
			r.kubelet.sees()
			r.runtime.JumpClock(-time.Hour)
			config := staticPod("pod")
			config.Metadata.Attempt = 1
			sandbox := r.kubelet.run(config)
			latest := r.kubelet.start(sandbox, "pod", "main")

			listed, read := map[string]int64{}, map[string]int64{}
			for _, s := range r.kubelet.sandboxes() {
				reply, err := r.kubelet.PodSandboxStatus(t.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: s.GetId()})
				check.Must(t, err)
				listed[s.GetId()], read[s.GetId()] = s.GetCreatedAt(), reply.GetStatus().GetCreatedAt()
			}
			for _, c := range r.kubelet.containers(nil) {
				status, err := r.kubelet.status(c.GetId())
				check.Must(t, err)
				listed[c.GetId()], read[c.GetId()] = c.GetCreatedAt(), status.GetCreatedAt()
			}
			expect(t, "records", 4, len(listed))
			for _, at := range []map[string]int64{listed, read} {
				expect(t, "the earlier container is the older", !observe, at[old] < at[latest])
				expect(t, "the earlier sandbox is the older", !observe, at[oldSandbox] < at[sandbox])
			}
		})
	}
}
