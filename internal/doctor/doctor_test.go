package doctor

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	adminpb "github.com/cri-ledger/cri-ledger/proto"
)

func TestExamine(t *testing.T) {
	const notRunning = "warning proxy: not running*cri-ledger enable"
	const noKubelet = "warning kubelet: none was found*"
	containerd := func(n *testNode) { n.runtime("containerd", containerdSocket) }
	for name, tc := range map[string]struct {
		setUp func(*testNode)
		// want has a pattern for each problem, in which * is any text.
		want []string
	}{
		"all is well": {func(n *testNode) { containerd(n); n.proxy(true, nil); n.kubeletAt(proxySocket) }, nil},
		"the kubelet is built into another program": {func(n *testNode) { containerd(n); n.proxy(true, nil) }, nil},
		"a pod is stuck": {
			func(n *testNode) {
				containerd(n)
				n.proxy(true, nil, &adminpb.Pod{Name: "kept", Held: []string{"by a setting"}},
					&adminpb.Pod{Uid: "u", Namespace: "ns", Name: "job", Stuck: []string{"csi volume data: no plugin"}})
			},
			[]string{"warning reclaiming: pod ns/job is stuck with csi volume data: no plugin*inspect u"},
		},
		"before the first start": {
			func(n *testNode) { containerd(n); n.kubeletAt(containerdSocket, "--kubeconfig=$kubelet.conf") },
			[]string{notRunning, "warning kubelet: goes straight*at unix://$" + proxySocket + ",*", "warning sources: *set kubeconfig: $kubelet.conf"},
		},
		"the kubelet bypasses the proxy": {
			func(n *testNode) { containerd(n); n.proxy(false, nil); n.kubeletAt(containerdSocket) },
			[]string{"FAULT kubelet: *not protected*"},
		},
		"the kubelet was not restarted after an edit": {
			func(n *testNode) {
				containerd(n)
				n.proxy(false, nil)
				n.write("kubelet.yaml", "containerRuntimeEndpoint: unix://$"+containerdSocket)
				n.write("kubelet.d/10.conf", "containerRuntimeEndpoint: unix://$"+containerdSocket)
				n.write("kubelet.d/team/20.conf", "containerRuntimeEndpoint: unix://$"+proxySocket)
				n.write("kubelet.d/zz.conf.bak", "containerRuntimeEndpoint: unix://$"+containerdSocket)
				n.kubelet("--config", "$kubelet.yaml", "--config-dir=$kubelet.d")
			},
			[]string{"FAULT kubelet: *lists no pods*restart it*"},
		},
		"the kubelet needs a proxy that is down": {
			func(n *testNode) { containerd(n); n.kubeletAt(proxySocket) },
			[]string{"FAULT proxy: not running*the kubelet is pointed at it*cri-ledger disable"},
		},
		"the runtime is down, so the kubelet lists nothing and calls hang": {
			func(n *testNode) {
				n.Config.RuntimeEndpoint, n.calls = n.path(containerdSocket), &adminpb.ListCallsResponse{Calls: []*adminpb.Call{{Stuck: true}}}
				n.proxy(false, &adminpb.StatusResponse{RuntimeEndpoint: n.Config.RuntimeEndpoint, Version: "v1", RuntimeError: "refused"})
				n.kubeletAt(proxySocket)
			},
			[]string{"FAULT runtime: no answer*"},
		},
		"the kubelet is stopped": {
			func(n *testNode) {
				containerd(n)
				n.proxy(false, nil)
				n.write("etc/default/kubelet", "KUBELET_EXTRA_ARGS=--container-runtime-endpoint=unix://$"+proxySocket)
			},
			[]string{"warning kubelet: is stopped; $etc/default/kubelet points it at the proxy -> systemctl start kubelet"},
		},
		"the kubelet is stopped, and would go elsewhere": {
			func(n *testNode) { containerd(n); n.proxy(false, nil); n.write("var/lib/kubelet/config.yaml", "") },
			[]string{"warning kubelet: is stopped, and its usual files do not point it at the proxy*"},
		},
		"calls are stuck, or keep failing": {
			func(n *testNode) {
				containerd(n)
				n.calls = &adminpb.ListCallsResponse{
					Calls: []*adminpb.Call{
						{Method: "PullImage"},
						{Method: "StopContainer", Container: "main", Namespace: "ns", Name: "db", Uid: "u", Stuck: true, Duration: durationpb.New(time.Minute)},
					},
					Recent: []*adminpb.Call{
						{Method: "StartContainer", Error: "once", Count: 1, Failing: 1, StartedAt: timestamppb.Now()},
						{Method: "CreateContainer", Error: "long ago", Count: 9, Failing: 9},
						{Method: "ListPodSandbox", Error: "recovered", Count: 9, StartedAt: timestamppb.Now()},
						{Method: "RunPodSandbox", Namespace: "ns", Name: "web", Uid: "v", Error: "no plugin", Count: 2, Failing: 2, StartedAt: timestamppb.Now()},
					},
				}
				n.proxy(true, nil)
			},
			[]string{
				"FAULT calls: StopContainer of main in pod ns/db has had no answer for 1m0s -> *",
				"warning calls: RunPodSandbox in pod ns/web keeps failing: no plugin -> *",
			},
		},
		"the kubelet uses another runtime": {
			func(n *testNode) { containerd(n); n.kubeletAt("other.sock") },
			[]string{notRunning, "FAULT kubelet: uses $other.sock*runtime-endpoint*"},
		},
		"a kubelet in a container is not this node's": {
			func(n *testNode) {
				containerd(n)
				n.kubeletAt("other.sock")
				n.write("proc/self/status", "Name:\tdoctor\nNSpid:\t9\n")
				n.write("proc/7/status", "Name:\tkubelet\nNSpid:\t7\t1\n")
			},
			[]string{notRunning, noKubelet},
		},
		"CRI-O by the link": {func(n *testNode) { n.runtime(crio, crioSuffix); n.proxy(true, nil); n.kubeletAt(proxyLink) }, nil},
		"CRI-O by the plain path": {
			func(n *testNode) { n.runtime(crio, crioSuffix); n.proxy(true, nil); n.kubeletAt(proxySocket) },
			[]string{"FAULT kubelet: gets the wrong stats*at unix://$" + proxyLink + ", and restart it"},
		},
		"containerd by CRI-O's link": {
			func(n *testNode) { containerd(n); n.proxy(true, nil); n.kubeletAt(proxyLink) },
			[]string{"FAULT kubelet: gets the wrong stats*at unix://$" + proxySocket + ", and restart it"},
		},
		"no runtime": {func(*testNode) {}, []string{notRunning, "FAULT runtime: no runtime*-> start one*", noKubelet}},
		"two runtimes": {
			func(n *testNode) { containerd(n); n.runtime(crio, crioSuffix) },
			[]string{notRunning, "FAULT runtime: several*-> set runtime-endpoint*", noKubelet},
		},
		"containerd without its CRI plugin": {
			func(n *testNode) { n.serve(containerdSocket, func(*grpc.Server) {}) },
			[]string{notRunning, "FAULT runtime: *disabled_plugins", noKubelet},
		},
		"listening on the runtime's socket": {
			func(n *testNode) { containerd(n); n.Config.Listen = n.path(containerdSocket) },
			[]string{"FAULT proxy: another program*", "FAULT runtime: listen and runtime-endpoint are both*", noKubelet},
		},
		"a socket open to all": {
			func(n *testNode) { containerd(n); n.proxy(true, nil); n.must(os.Chmod(n.Config.Listen, 0o666)) },
			[]string{"FAULT proxy: *mode 0666*"},
		},
		"the wrong kubelet root": {
			func(n *testNode) { containerd(n); n.proxy(true, nil); n.kubeletAt(proxySocket, "--root-dir", "$data") },
			[]string{"FAULT kubelet root: *set kubelet-root: $data"},
		},
		"a flag spelled with an underscore": {
			func(n *testNode) { containerd(n); n.proxy(true, nil); n.kubeletAt(proxySocket, "--root_dir=$data") },
			[]string{"FAULT kubelet root: *set kubelet-root: $data"},
		},
		"the wrong node name": {
			func(n *testNode) {
				containerd(n)
				n.kubeletAt(containerdSocket, "--hostname-override=Worker")
				n.Config.Kubeconfig = n.path("absent.conf")
			},
			[]string{notRunning, "warning kubelet: *", "warning sources: *absent.conf*", "FAULT sources: *set node-name: worker"},
		},
		"a damaged ledger, and one set aside": {
			func(n *testNode) {
				containerd(n)
				n.write("state/ledger.db", strings.Repeat("junk", 9000))
				n.write("state/ledger.db.set-aside-1", "")
			},
			[]string{notRunning, noKubelet, "warning ledger: $state/ledger.db.set-aside-1*", "FAULT ledger: *ledger.db*-> *keeps the good records and sets the file aside"},
		},
		"a wrong runtime-endpoint that is not in use yet": {
			func(n *testNode) {
				containerd(n)
				n.proxy(true, nil)
				n.Config.RuntimeEndpoint, n.Config.Retention = n.path("typo.sock"), time.Hour
			},
			[]string{
				"FAULT runtime: no answer at $typo.sock*", `warning settings: retention is "0s", and will be "1h0m0s"*`,
				`warning settings: runtime-endpoint is "$run/containerd/containerd.sock", and will be "$typo.sock"*`,
			},
		},
		"a typo, and a proxy that has fallen back": {
			func(n *testNode) {
				containerd(n)
				n.proxy(true, &adminpb.StatusResponse{Degraded: "runs with its last good settings"})
				n.ConfigErr = errors.New(`unknown key "retension"`)
			},
			[]string{`FAULT settings: unknown key "retension"*`, "warning proxy: is degraded: runs with its last good settings*"},
		},
		"a metrics port that is taken": {
			func(n *testNode) { containerd(n); n.proxy(true, nil); n.Config.MetricsAddress = n.takePort() },
			[]string{"warning settings: metrics-address*", "FAULT metrics: *address already in use*"},
		},
		"a metrics port that is the proxy's own": {
			func(n *testNode) { containerd(n); n.Config.MetricsAddress = n.takePort(); n.proxy(true, nil) }, nil,
		},
		"a metrics port that the proxy could not have": {
			func(n *testNode) {
				containerd(n)
				n.Config.MetricsAddress = n.takePort()
				n.proxy(true, &adminpb.StatusResponse{MetricsError: "in use"})
			},
			[]string{"FAULT metrics: cannot be served: in use*"},
		},
		"a kubelet that is not recognised": {
			func(n *testNode) { containerd(n); n.proxy(false, &adminpb.StatusResponse{KubeletUnrecognised: true}) },
			[]string{"FAULT kubelet: the proxy cannot tell it from other clients: *reclaimed*CAP_SYS_PTRACE*"},
		},
		"what a running proxy reports": {
			func(n *testNode) {
				containerd(n)
				n.proxy(true, &adminpb.StatusResponse{
					Version: "v0", Mode: "observe", RuntimeError: "slow", LedgerError: "no space",
					Sources: []*adminpb.Source{{Name: "api-server", Error: "forbidden"}, {Name: "pods-api", Error: "no socket"}},
				})
			},
			[]string{
				"warning proxy: *version v1*reload*", "FAULT runtime: *slow*", `warning settings: mode is "observe", and will be "enforce"*reload*`,
				"warning sources: api-server is not synced: forbidden*", "FAULT ledger: *no space*",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			tc.setUp(n)
			got, want := strings.Join(n.problems(), "\n"), strings.Join(tc.want, "\n")
			if !regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(want), `\*`, ".*") + "$").MatchString(got) {
				t.Errorf("got:\n%s\nwant:\n%s", got, want)
			}
		})
	}
}

func TestJudgeDisk(t *testing.T) {
	for _, tc := range []struct {
		disk unix.Statfs_t
		want Level
	}{
		{unix.Statfs_t{Bsize: 4096, Bfree: 1 << 20, Bavail: 1 << 20}, OK},
		{unix.Statfs_t{Bsize: 4096, Bfree: 1 << 20, Bavail: 1 << 20, Type: unix.TMPFS_MAGIC}, Warning},
		{unix.Statfs_t{Bsize: 4096, Bfree: 1 << 20, Bavail: 1 << 20, Flags: unix.ST_RDONLY}, Fault},
		{unix.Statfs_t{Bsize: 4096, Bfree: 100, Bavail: 0}, Warning},
		{unix.Statfs_t{Bsize: 4096}, Fault},
	} {
		if got := judgeDisk("/state", &tc.disk); got.Level != tc.want {
			t.Errorf("%+v: got %+v, want %s", tc.disk, got, tc.want)
		}
	}
}

func TestDependence(t *testing.T) {
	for name, tc := range map[string]struct {
		setUp func(*testNode)
		want  string
	}{
		"rolled back": {func(n *testNode) {
			n.proxy(false, nil)
			n.kubeletAt(containerdSocket)
			n.write("etc/default/kubelet", "#KUBELET_EXTRA_ARGS=--container-runtime-endpoint=unix://$"+proxySocket)
		}, ""},
		"a stopped kubelet": {func(n *testNode) {
			n.write("var/lib/kubelet/instance-config.yaml", "containerRuntimeEndpoint: unix://$"+proxyLink)
		}, "instance-config.yaml points the kubelet at the proxy"},
		"a kubelet whose proxy is down":    {func(n *testNode) { n.kubeletAt(proxySocket) }, "the running kubelet's endpoint"},
		"a kubelet that was not restarted": {func(n *testNode) { n.proxy(true, nil) }, "a kubelet is calling the proxy"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			tc.setUp(n)
			if got := n.Dependence(t.Context()); (got == "") != (tc.want == "") || !strings.Contains(got, tc.want) {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}
