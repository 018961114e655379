// Package doctor examines a node, with or without a running proxy, and says
// what to do about each thing that it finds. It changes nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/internal/config"
	pods "github.com/cri-ledger/cri-ledger/internal/kubelet"
	"github.com/cri-ledger/cri-ledger/internal/oneshot"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

// Level is how bad a finding is.
type Level string

// A Warning is something to know or a step still to take. A Fault breaks the
// node or the proxy's promises, or would once the kubelet uses the proxy.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Fault   Level = "FAULT"
)

// Finding is the result of one check. Any but an OK one has Advice.
type Finding struct {
	Level               Level
	Topic, Fact, Advice string
}

// Node is what there is to examine.
type Node struct {
	// Config has the settings of the next start, as far as they can be read. ConfigErr says why not further.
	Config    config.Config
	ConfigErr error
	// Version is that of this program.
	Version string
	// Root is put before the paths that no setting names, such as /proc. It is "/" on a real node.
	Root string
	// Patience is how long to wait for an answer, or for the kubelet's next call.
	Patience time.Duration
}

// exam holds what one check learns for the next.
type exam struct {
	Node
	findings []Finding
	// status is nil unless the proxy answers.
	status *adminpb.StatusResponse
	// kubelet is nil unless one runs.
	kubelet *pods.Settings
	// runtimeSocket is empty if none was found, and runtimeName if it does not answer.
	runtimeSocket, runtimeName string
	// driver is the cgroup driver, if the runtime tells it.
	driver *runtimeapi.CgroupDriver
}

// Examine runs every check.
func (n Node) Examine(ctx context.Context) []Finding {
	// Without a word from the proxy, the other checks would take it for down.
	if errors.Is(oneshot.Probe(n.Config.Listen), fs.ErrPermission) {
		return []Finding{{Fault, "proxy", "no permission to use " + n.Config.Listen, rootAdvice}}
	}
	e := &exam{Node: n, kubelet: pods.FindSettings(n.Root)}
	e.checkProxy(ctx)
	e.checkRuntime(ctx)
	e.checkSettings()
	e.checkMetrics()
	e.checkKubelet(ctx)
	e.checkCalls(ctx)
	e.checkKubeletRoot()
	e.checkCgroups()
	e.checkSources()
	e.checkReclaiming(ctx)
	e.checkStateDir()
	e.checkDegraded()
	return e.findings
}

func (e *exam) ok(topic, format string, args ...any) {
	e.add(OK, topic, fmt.Sprintf(format, args...), "")
}

func (e *exam) add(level Level, topic, fact, advice string) {
	e.findings = append(e.findings, Finding{level, topic, fact, advice})
}

// faulted reports whether a topic has a fault. What follows from one is not reported as another.
func (e *exam) faulted(topics ...string) bool {
	return slices.ContainsFunc(e.findings, func(f Finding) bool { return f.Level == Fault && slices.Contains(topics, f.Topic) })
}

// sameFile reports whether two paths are equal, or lead to one file.
func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return a == b || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
