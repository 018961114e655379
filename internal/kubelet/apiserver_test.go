package kubelet

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

func (c *cluster) count(request string) int {
	return len(slices.DeleteFunc(c.requests.all(), func(r string) bool { return r != request }))
}

func TestTheWatchReportsOnlyChangesThatMatter(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newPod("a", corev1.PodPending), mirrorOf("static", "mirror"))
	api, w := c.follow()
	w.expect("changed() [a static]")
	first, _ := api.Roster()

	c.watch <- watch.Event{Type: watch.Modified, Object: newPod("a", corev1.PodRunning)}
	c.watch <- watch.Event{Type: watch.Bookmark, Object: &corev1.Pod{}}
	c.watch <- watch.Event{Type: watch.Added, Object: newPod("b", corev1.PodPending)}
	c.watch <- watch.Event{Type: watch.Modified, Object: newPod("a", corev1.PodSucceeded)}
	c.watch <- watch.Event{Type: watch.Deleted, Object: mirrorOf("static", "mirror")}
	w.expect("changed(b) [a b static]", "changed(a) [a=Succeeded b static]", "changed(static) [a=Succeeded b]")

	if first.ID != "node-1" || len(first.Pods) != 2 || first.Pods["a"].Phase != "" {
		t.Errorf("the first roster is now %+v", first)
	}
	w.expectLog("info synced")
}

func TestOnlyAWholeListIsARoster(t *testing.T) {
	t.Parallel()
	var pods []*corev1.Pod
	for i := range 110 {
		pods = append(pods, newPod(strconv.Itoa(i), corev1.PodRunning))
	}
	c := newCluster(t, pods...)
	c.set(func() { c.refuse["continue"] = http.StatusGone })
	api, w := c.follow()
	w.expectDown(2, "answers with an error")
	c.putRight()
	eventually(t, "it is synced", func() bool { return len(w.calls.all()) > 0 })
	if roster, err := api.Roster(); err != nil || len(roster.Pods) != len(pods) {
		t.Errorf("Roster = %v, %v", roster, err)
	}
}

func TestEachCauseGetsOneWarning(t *testing.T) {
	t.Parallel()
	refuse := func(verb string, code int) func(*cluster) {
		return func(c *cluster) { c.set(func() { c.refuse[verb] = code }) }
	}
	for cause, spoil := range map[string]func(*cluster){
		"does not exist yet":               func(c *cluster) { must(c.t, os.Remove(c.dir+"/kubeconfig")) },
		"kubeconfig is malformed":          func(c *cluster) { c.write("kubeconfig", []byte("clusters: [")) },
		"is malformed":                     func(c *cluster) { c.write("kubeconfig", nil) },
		"a file that it names is unusable": func(c *cluster) { must(c.t, os.Remove(c.dir+"/ca.pem")) },
		"kubeconfig expired at":            func(c *cluster) { c.write("client.pem", certificate(c.t, "kubelet", -time.Hour)) },
		"does not trust the certificate":   func(c *cluster) { c.write("ca.pem", certificate(c.t, "stranger", time.Hour)) },
		"rejects the credentials":          refuse("node", http.StatusUnauthorized),
		`has no node named "n1"`:           refuse("node", http.StatusNotFound),
		`is forbidden to read node "n1"`:   refuse("node", http.StatusForbidden),
		"forbidden to list the pods":       refuse("list", http.StatusForbidden),
		"forbidden to watch the pods":      refuse("watch", http.StatusForbidden),
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, newPod("a", corev1.PodRunning))
			spoil(c)
			_, w := c.follow()
			w.expectDown(3, cause)
			w.expectLog("warn " + cause)
			c.putRight()
			w.expect("changed() [a]")
			w.expectLog("warn "+cause, "info synced")
		})
	}
}

func TestANewCauseGetsANewWarning(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	_, w := c.follow()
	w.expect("changed() []")
	c.set(func() { c.refuse["node"] = http.StatusNotFound })
	c.watch <- watch.Event{}
	w.expectDown(1, "no node named")
	must(t, c.server.Listener.Close())
	w.expectDown(2, "cannot be reached")
	w.expect("changed() down")
	w.expectLog("info synced", "warn no node named", "warn cannot be reached")
}

func TestABrokenWatchLosesTheSyncAndListsAgain(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]func(*cluster){
		"closed": func(c *cluster) { c.watch <- watch.Event{} },
		"too old": func(c *cluster) {
			c.watch <- watch.Event{Type: watch.Error, Object: &metav1.Status{Code: http.StatusGone}}
		},
		"reset":  func(c *cluster) { c.server.CloseClientConnections() },
		"silent": func(c *cluster) { c.deadUpTo.Store(c.dialed.Load()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, newPod("a", corev1.PodRunning))
			_, w := c.follow(func(a *APIServer) { a.probe = time.Second })
			w.expect("changed() [a]")
			c.has(newPod("b", corev1.PodRunning))
			cut(c)
			w.expect("changed() down", "changed() [b]")
			w.expectLog("info synced")
		})
	}
}

func TestANewRoundResumesWithTheRotatedCertificate(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newPod("a", corev1.PodRunning))
	api, w := c.follow(func(a *APIServer) { a.watchFor = time.Second })
	w.expect("changed() [a]")
	c.watch <- watch.Event{Type: watch.Bookmark, Object: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "11"}}}
	c.write("client.pem", certificate(t, "rotated", time.Hour))
	eventually(t, "the watch resumes", func() bool { return c.count("rotated watch11") > 0 })
	if lists := c.count("kubelet list") + c.count("rotated list"); lists != 1 {
		t.Errorf("%d lists, want one", lists)
	}

	c.set(func() { c.nodeUID = "node-2" })
	w.expect("changed() [a]")
	if roster, _ := api.Roster(); roster.ID != "node-2" || c.count("rotated list") != 1 {
		t.Errorf("a new Node gave the roster %+v after %q", roster, c.requests.all())
	}
}

func TestRefreshReadsAfreshAndKeepsTheRoster(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newPod("a", corev1.PodFailed))
	api, w := c.follow()
	w.expect("changed() [a=Failed]")

	began := time.Now()
	c.has(newPod("a", corev1.PodRunning))
	api.Refresh()
	w.expect("changed(a) [a]", "changed() [a]")
	c.has()
	for range 1000 {
		api.Refresh()
	}
	w.expect("changed(a) []", "changed() []")
	if lists, took := c.count("kubelet list"), time.Since(began); lists != 3 || took < refreshGap {
		t.Errorf("%d lists in %v", lists, took)
	}
}

func TestAnEventWaitsForTheSyncAndNamesItsPod(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.set(func() { c.refuse["node"] = http.StatusServiceUnavailable })
	api, w := c.follow()
	name := strings.Repeat("x", 199) + "-" + strings.Repeat("y", 53)
	api.Event("ns", name, "a", "Warning", "Refused", "it has run")
	w.expectDown(2, "answers with an error")
	c.putRight()
	eventually(t, "the Event is posted", func() bool { return len(c.events.all()) > 0 })

	got := c.events.all()[0]
	if diff := cmp.Diff(corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: "ns", Name: name, UID: "a"}, got.InvolvedObject); diff != "" {
		t.Error(diff)
	}
	if fmt.Sprintln(got.Type, got.Reason, got.Message, got.Source.Host) != "Warning Refused it has run n1\n" ||
		len(got.Name) > 253 || strings.Contains(got.Name, "-.") {
		t.Errorf("got %v", got)
	}
}

func TestAFailedEventChangesNothingElse(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.set(func() { c.refuse["post"] = http.StatusForbidden })
	api, w := c.follow()
	api.Event("ns", "pod-a", "a", "Normal", "First", "")
	eventually(t, "the Event is refused", func() bool { return c.count("kubelet post") == 1 })
	c.putRight()
	api.Event("ns", "pod-a", "a", "Normal", "Second", "")
	eventually(t, "the next Event is posted", func() bool { return len(c.events.all()) > 0 })
	if got := c.events.all()[0].Reason; got != "Second" {
		t.Errorf("posted %s", got)
	}
	c.watch <- watch.Event{Type: watch.Added, Object: newPod("a", corev1.PodPending)}
	w.expect("changed() []", "changed(a) [a]")
	w.expectLog("info synced")
}

func TestEventsAreLimitedForTheWholeNode(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	began := time.Now()
	api, _ := c.follow()
	for i := range nodeEventBurst + 2 {
		api.Event("ns", "pod", strconv.Itoa(i), "Normal", "Restored", "")
	}
	eventually(t, "all are posted", func() bool { return len(c.events.all()) == nodeEventBurst+2 })
	if took := time.Since(began); took < 2*nodeEventGap {
		t.Errorf("posted in %v", took)
	}
}

func TestEventsAreLimitedPerPodAndBounded(t *testing.T) {
	q, now := newEventQueue("n1", zap.NewNop()), time.Now()
	add := func(uid string, after time.Duration) {
		q.add(podEvent{namespace: "ns", name: "pod", uid: uid, at: now.Add(after)})
	}
	for range 100 {
		add("noisy", 0)
	}
	add("quiet", 0)
	add("noisy", podEventGap+time.Second)
	if len(q.queue) != podEventBurst+2 {
		t.Errorf("%d Events are queued", len(q.queue))
	}

	for i := range 2 * maxLimitedPods {
		add(strconv.Itoa(i), 2*podEventGap)
	}
	if len(q.queue) != maxQueuedEvents || len(q.perPod) != maxLimitedPods {
		t.Errorf("%d Events are queued, for %d pods", len(q.queue), len(q.perPod))
	}
	add("late", time.Hour)
	if len(q.perPod) != 1 {
		t.Errorf("%d pods are remembered an hour later", len(q.perPod))
	}
}
