package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/cri-ledger/cri-ledger/integration/node"
	"github.com/cri-ledger/cri-ledger/integration/programs"
	"github.com/cri-ledger/cri-ledger/internal/cmdline"
	"github.com/cri-ledger/cri-ledger/internal/fakefleet"
	"github.com/cri-ledger/cri-ledger/internal/output"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

const (
	fleetNodes, hungNodes = 2000, 20
	// execTime stands for the way through the kubelet and the runtime, and the command itself.
	execTime = 300 * time.Millisecond
)

var fleetWork = []work[fleet]{{"Fleet", fleet.measure}}

// fleet is the real plugin before a simulated API server.
type fleet struct {
	t                  node.T
	plugin, kubeconfig string
	hung               []string
}

func newFleet(t node.T) fleet {
	f := fleet{t: t}
	dir, err := os.MkdirTemp("", "fleet")
	f.must(err)
	t.Cleanup(func() { f.must(os.RemoveAll(dir)) })
	f.plugin, err = programs.Plugin()
	f.must(err)

	var server fakefleet.Fleet
	// Real objects are mostly managed fields and status, which this stands for.
	bulk := map[string]string{"bulk": strings.Repeat("x", 5000)}
	for i := range fleetNodes {
		name := fmt.Sprintf("node-%04d", i)
		server.Add(name, nil).Annotations, server.Nodes[i].Annotations = bulk, bulk
		// The last node is among them, so that its whole timeout comes after all other work.
		if (i+1)%(fleetNodes/hungNodes) == 0 {
			f.hung = append(f.hung, name)
		}
	}
	answers := map[string]string{"incidents": f.document(someIncidents()), "pods": f.document(somePods())}
	server.Exec = func(name string, command []string) fakefleet.Result {
		time.Sleep(execTime)
		i := slices.Index(f.hung, name)
		return fakefleet.Result{Stdout: answers[command[1]], HangsAtOnce: i >= 0 && i%2 == 0, HangsLater: i >= 0}
	}
	f.kubeconfig = filepath.Join(dir, "kubeconfig")
	stop, err := server.Serve(f.kubeconfig)
	f.must(err)
	t.Cleanup(stop)
	return f
}

func someIncidents() proto.Message {
	return &adminpb.ListIncidentsResponse{Incidents: []*adminpb.Incident{{
		Time: timestamppb.Now(), Namespace: "batch", Name: "nightly-backup-x7k2p", Uid: "3f9c02d1-7a55-4c1e-9d3b-0c6f1e2a8b47", Owner: "Job/nightly-backup",
		Container: "main", Kind: "second run", Detail: "container main had finished, and was started again",
	}}}
}

func somePods() proto.Message {
	return &adminpb.ListPodsResponse{Pods: slices.Repeat([]*adminpb.Pod{{
		CreatedAt: timestamppb.Now(), Namespace: "batch", Name: "nightly-backup-x7k2p", Uid: "3f9c02d1-7a55-4c1e-9d3b-0c6f1e2a8b47", Owner: "Job/nightly-backup",
		Phase: "Succeeded", Reason: "every container exited with code 0", ReasonCode: "Completed", Source: "api-server", Origin: "api",
		ExitCode: new(int32), Gone: true, Reclaimed: true, Terminal: true, Drained: true,
	}}, residents)}
}

func (f fleet) measure() []row {
	return slices.Concat(f.query("incidents", 1), f.query("pods", residents))
}

// query fails unless the plugin lists all that the other nodes have, and names just those that hang.
func (f fleet) query(command string, perNode int) []row {
	var stdout bytes.Buffer
	cmd := exec.Command(f.plugin, command, "--kubeconfig", f.kubeconfig, "-o", "json")
	cmd.Stdout = &stdout
	var peak float64
	took := timed(func() {
		f.must(cmd.Start())
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()
		// The figure that comes with its exit would count this process's memory too.
		for ; len(ended) == 0; time.Sleep(10 * time.Millisecond) {
			size, _ := processMegabytes(cmd.Process.Pid, "status", "VmHWM:") // it may just have ended
			peak = max(peak, size)
		}
	})
	var answer struct{ Incidents, Pods, Unanswered []struct{ Node string } }
	f.must(json.Unmarshal(stdout.Bytes(), &answer))
	var named []string
	for _, u := range answer.Unanswered {
		named = append(named, u.Node)
	}
	items, code := len(answer.Incidents)+len(answer.Pods), cmd.ProcessState.ExitCode()
	if code != cmdline.ExitPartial || items != (fleetNodes-hungNodes)*perNode || !slices.Equal(named, f.hung) {
		f.t.Fatalf("%s exited with %d, listed %d, and named %q", command, code, items, named)
	}
	return []row{
		figure(fmt.Sprintf("kubectl ledger %s: %d from %d nodes, naming the %d that hang", command, items, fleetNodes, hungNodes), "s", 60, took/1000),
		figure("Its memory at the peak", "MB", 200, peak),
	}
}

func (f fleet) document(reply proto.Message) string {
	var text strings.Builder
	f.must(output.WriteDocument(&text, "json", reply))
	return text.String()
}

func (f fleet) must(err error) {
	if err != nil {
		f.t.Fatalf("%v", err)
	}
}
