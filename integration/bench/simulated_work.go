package main

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

var simulatedWork = []work[simulation]{
	{"History", simulation.history}, {"Bytes", simulation.bytes}, {"Disk", simulation.slowDisk}, {"Hang", simulation.hungStatuses},
}

func (s simulation) history() []row {
	proxies := map[bool]*proxy{false: s.newProxy("few", "/var/lib/few"), true: s.newProxy("many", "/var/lib/many")}
	few, many := proxies[false], proxies[true]
	few.churn(1900)
	many.churn(19000)
	few.awaitArchived()
	many.awaitArchived()
	rows := []row{
		figure("Resident with 19,000 gone pods", "MB", 60, megabytes(s.Node, many.name, "status", "VmRSS:")),
		figure("A list of them all", "ms", noTarget, timed(func() { many.count(nil) })),
		figure("Resident at the peak, that list included", "MB", 80, megabytes(s.Node, many.name, "status", "VmHWM:")),
	}
	rows = append(rows, compare(30, func(measured bool) []float64 { return []float64{proxies[measured].restart()} },
		ratio("Start-up until the first list, 19,000 gone pods against 1,900", "ms", 2))...)
	time.Sleep(3 * time.Second) // each reads its archive's index
	rows = append(rows, compare(4, func(measured bool) []float64 {
		const pods, window = 200, 10 * time.Second // the same for both, as a proxy has work of its own each second
		p, over := proxies[measured], time.After(window)
		before := p.cpu()
		p.churn(pods)
		<-over
		used := p.cpu() - before
		p.awaitArchived()
		return []float64{used.Seconds() * 1000 / pods}
	}, ratio("CPU for one new pod, the same two", "ms", 1.2))...)

	s.Stop(few.name)
	s.Stop(many.name)
	many.launch("--retention", "0s")
	s.Await("the pods to expire", func() bool { return s.Run("find", many.stateDir+"/archive", "-type", "f", "-print", "-quit") == "" })
	s.Stop(many.name)
	var size float64
	_, err := fmt.Sscan(s.Run("du", "--summarize", "--block-size=1", many.stateDir), &size)
	s.Must(err)
	return append(rows, figure("The state directory, once those pods have expired", "MB", 5, size/1e6))
}

// cpu reads the process's own clock, whose id is as clock_getcpuclockid makes it.
func (p *proxy) cpu() time.Duration {
	var used unix.Timespec
	p.Must(unix.ClockGettime(int32(^p.Process(p.name).Pid<<3|2), &used))
	return time.Duration(used.Nano())
}

// restart times from the launch to the first list's reply. It tries far more often than gRPC would.
func (p *proxy) restart() float64 {
	p.Stop(p.name)
	var launching sync.WaitGroup
	defer launching.Wait()
	return timed(func() {
		launching.Go(func() { p.Resume(p.name) })
		for ; ; time.Sleep(200 * time.Microsecond) {
			if probe, err := net.Dial("unix", p.Path(p.socket)); err == nil {
				p.Must(probe.Close())
				break
			}
		}
		conn, err := cri.Dial(p.Path(p.socket))
		p.Must(err)
		defer conn.Close()
		_, err = runtimeapi.NewRuntimeServiceClient(conn).ListContainers(context.Background(), &runtimeapi.ListContainersRequest{})
		p.Must(err)
	})
}

func (s simulation) bytes() []row {
	p := s.newProxy("bytes", "/var/lib/bytes")
	defer s.Stop(p.name)
	// This takes in sockets and the log too. write_bytes would count each large folio that is touched as written whole.
	written := func() float64 { return megabytes(s.Node, p.name, "io", "wchar:") }
	return compare(4, func(measured bool) []float64 {
		p.awaitArchived()
		before := written()
		pod := p.start(p.client, map[bool]int{true: 1000, false: 200}[measured])
		after := written()
		pod.remove(s.Node, p.client)
		return []float64{after - before}
	}, ratio("Bytes written to start a pod of 1,000 containers, against 200", "MB", 6))
}

// These two take means, in which a few long waits show.

func (s simulation) slowDisk() []row {
	s.MountDisk("/var/lib/slow")
	p := s.newProxy("slow", "/var/lib/slow")
	defer s.Stop(p.name)
	defer s.Disk().DelaySyncs(0)
	return compare(6, func(slow bool) []float64 {
		s.Disk().DelaySyncs(0)
		var ending []pod
		for range 20 {
			ending = append(ending, p.start(p.client, 1))
		}
		s.Disk().DelaySyncs(map[bool]time.Duration{true: 450 * time.Millisecond}[slow])
		var relists, statuses []float64
		for _, pod := range ending {
			p.runtime.Exit(pod.containers[0], 0)
			for range 10 {
				relists, statuses = append(relists, timed(p.relist)), append(statuses, timed(func() {
					_, err := p.client.ContainerStatus(context.Background(), &runtimeapi.ContainerStatusRequest{ContainerId: p.resident})
					s.Must(err)
				}))
				time.Sleep(10 * time.Millisecond)
			}
		}
		s.Disk().DelaySyncs(0)
		for _, pod := range ending {
			pod.remove(s.Node, p.client)
		}
		return []float64{mean(relists), mean(statuses)}
	}, ratio("Relist while pods end and each fsync takes 450 ms", "ms", 1.5), ratio("An unrelated container's status meanwhile", "ms", 1.5))
}

func (s simulation) hungStatuses() []row {
	const hung, others = 16, 8
	p := s.newProxy("hang", "/var/lib/hang")
	defer s.Stop(p.name)
	missed := 0.0
	rows := compare(6, func(hanging bool) []float64 {
		pod, over := p.start(p.client, hung+others), make(chan struct{})
		defer pod.remove(s.Node, p.client)
		defer close(over)
		p.runtime.SetHook(func(_ context.Context, method, id string) error {
			if hanging && method == "ContainerStatus" && slices.Contains(pod.containers[:hung], id) {
				<-over
			}
			return nil
		})
		for _, id := range pod.containers[:hung] {
			p.runtime.Exit(id, 3)
		}
		p.relist()
		var relists []float64
		for _, id := range pod.containers[hung:] { // each is pruned after one list
			p.runtime.Exit(id, 7)
			relists = append(relists, timed(p.relist))
			p.runtime.Lose(id)
			for range 24 {
				relists = append(relists, timed(p.relist))
			}
		}
		reply, err := p.admin.InspectPod(context.Background(), &adminpb.InspectPodRequest{Pod: pod.config.GetMetadata().GetUid()})
		s.Must(err)
		missed += float64(others - len(slices.DeleteFunc(reply.GetContainers(), func(c *adminpb.Record) bool { return c.GetExitCode() != 7 })))
		return []float64{mean(relists)}
	}, ratio("Relist while 16 statuses hang, after the first", "ms", 1.5))
	return append(rows, figure("Other exit codes that were missed", "", 0, missed))
}
