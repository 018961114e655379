package kubelet

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/cri-ledger/cri-ledger/internal/check"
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

func TestOneListHasEveryPod(t *testing.T) {
	t.Parallel()
	var pods []*corev1.Pod
	for i := range 600 { // more than a reflector's page
		pods = append(pods, newPod(strconv.Itoa(i), corev1.PodRunning))
	}
	c := newCluster(t, pods...)
	api, w := c.follow()
	check.Eventually(t, "it is synced", func() bool { return len(w.calls.all()) > 0 })
	if roster, err := api.Roster(); err != nil || len(roster.Pods) != len(pods) {
		t.Errorf("Roster = %v, %v", roster, err)
	}
	if diff := cmp.Diff([]string{"kubelet node", "kubelet list", "kubelet watch10"}, c.requests.all()); diff != "" {
		t.Error(diff)
	}
}

func TestAnOverloadedServerGetsOneConnectionAndLongerPauses(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"node", "list", "watch"} {
		for retryAfter, pauses := range map[string][]time.Duration{
			"":  {100 * time.Millisecond, 200 * time.Millisecond, 400 * time.Millisecond, 800 * time.Millisecond},
			"2": {2 * time.Second},
		} {
			t.Run(verb+" Retry-After="+retryAfter, func(t *testing.T) {
				t.Parallel()
				c := newCluster(t, newPod("a", corev1.PodRunning))
				c.set(func() { c.refuse[verb], c.retryAfter = http.StatusTooManyRequests, retryAfter })
				api, w := c.follow()
				check.Eventually(t, "it has tried again", func() bool {
					if verb != "watch" {
						api.Refresh()
					}
					return len(c.refusals.all()) > len(pauses)
				})
				for i, least := range pauses {
					if at := c.refusals.all(); at[i+1].Sub(at[i]) < least {
						t.Errorf("pause %d was %v, want at least %v", i, at[i+1].Sub(at[i]), least)
					}
				}
				w.expectDown(1, "answers with an error")
				c.set(func() { clear(c.refuse) })
				w.expect("changed() [a]")
				w.expectLog("warn answers with an error", "info synced")
				if dialed, lists := c.dialed.Load(), c.count("kubelet list"); dialed != 1 || verb == "watch" && lists != 1 {
					t.Errorf("%d connections and %d lists", dialed, lists)
				}
			})
		}
	}
}

// A node that has just joined starts its first pods while the source still waits out its backoff.
func TestHurryEndsABackoff(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newPod("a", corev1.PodPending))
	c.set(func() { c.refuse["node"] = http.StatusForbidden })
	api, w := c.follow(func(api *APIServer) { api.backoff.Duration, api.backoff.Cap = time.Hour, time.Hour })
	check.Eventually(t, "it has failed", func() bool { _, err := api.Roster(); return !errors.Is(err, errNotSynced) })
	c.putRight()
	api.Hurry()
	w.expect("changed() [a]")
}

func TestEachCauseGetsOneWarning(t *testing.T) {
	t.Parallel()
	refuse := func(verb string, code int) func(*cluster) {
		return func(c *cluster) { c.set(func() { c.refuse[verb] = code }) }
	}
	for cause, spoil := range map[string]func(*cluster){
		"does not exist yet":               func(c *cluster) { check.Must(c.t, os.Remove(c.dir+"/kubeconfig")) },
		"kubeconfig is malformed":          func(c *cluster) { c.write("kubeconfig", []byte("clusters: [")) },
		"is malformed":                     func(c *cluster) { c.write("kubeconfig", nil) },
		"a file that it names is unusable": func(c *cluster) { check.Must(c.t, os.Remove(c.dir+"/ca.pem")) },
		"kubeconfig expired at":            func(c *cluster) { c.write("client.pem", certificate(c.t, "kubelet", -time.Hour)) },
		"does not trust the certificate":   func(c *cluster) { c.write("ca.pem", certificate(c.t, "stranger", time.Hour)) },
		"rejects the credentials":          refuse("node", http.StatusUnauthorized),
		`has no node named "n1"`:           func(c *cluster) { c.set(func() { c.nodeUID = "" }) },
		`is forbidden to read node "n1"`:   refuse("node", http.StatusForbidden),
		"answers with an error":            func(c *cluster) { c.set(func() { c.version = "" }) },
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
			c.set(func() { c.version = "10" })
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
	c.set(func() { c.nodeUID = "" })
	c.watch <- watch.Event{}
	w.expectDown(1, "no node named")
	check.Must(t, c.server.Listener.Close())
	c.server.CloseClientConnections()
	w.expectDown(2, "cannot be reached")
	w.expect("changed() down")
	w.expectLog("info synced", "warn no node named", "warn cannot be reached")
}

func TestABrokenWatchResumesFromItsVersion(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]func(*cluster){
		"closed": func(c *cluster) { c.watch <- watch.Event{} },
		"shed": func(c *cluster) {
			c.watch <- watch.Event{Type: watch.Error, Object: &metav1.Status{Code: http.StatusTooManyRequests}}
		},
		"reset":  func(c *cluster) { c.server.CloseClientConnections() },
		"silent": func(c *cluster) { c.deadUpTo.Store(c.dialed.Load()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, newPod("a", corev1.PodRunning))
			_, w := c.follow()
			w.expect("changed() [a]")
			c.add("b", "11")
			w.expect("changed(b) [a b]")
			cut(c)
			w.expect("changed() down", "changed() [a b]")
			if c.count("kubelet list") != 1 || c.count("kubelet watch11") != 1 {
				t.Errorf("got the requests %q", c.requests.all())
			}
			w.expectLog("info synced")
		})
	}
}

// Each time, the API server has the pod "restored", of which no watch tells.
func TestAWatchThatCannotBeTrustedGivesWayToAList(t *testing.T) {
	t.Parallel()
	refuse := func(status *metav1.Status) func(*cluster, *witness) {
		return func(c *cluster, _ *witness) { c.watch <- watch.Event{Type: watch.Error, Object: status} }
	}
	for name, cut := range map[string]func(*cluster, *witness){
		"too old": refuse(&metav1.Status{Code: http.StatusGone}),
		"too large": refuse(&metav1.Status{Code: http.StatusGatewayTimeout, Reason: metav1.StatusReasonTimeout, Details: &metav1.StatusDetails{
			Causes: []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge}},
		}}),
		"etcd went back": func(c *cluster, _ *witness) {
			c.set(func() { c.version = "99" })
			c.watch <- watch.Event{}
		},
		"etcd went back and caught up in an outage": func(c *cluster, w *witness) {
			c.set(func() { c.version, c.refuse["node"] = "200", http.StatusServiceUnavailable })
			c.watch <- watch.Event{}
			w.expectDown(1, "answers with an error")
			c.putRight()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			_, w := c.follow()
			w.expect("changed() []")
			c.add("a", "100")
			w.expect("changed(a) [a]")
			c.has(newPod("restored", corev1.PodRunning))
			cut(c, w)
			w.expect("changed() down", "changed() [restored]")
		})
	}
}

func TestTheNextWatchResumesWithTheRotatedCertificate(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newPod("a", corev1.PodRunning))
	api, w := c.follow(func(a *APIServer) { a.watchTimeout = 2 * time.Second })
	w.expect("changed() [a]")
	c.advance("11")
	c.write("client.pem", certificate(t, "rotated", time.Hour))
	check.Eventually(t, "the watch resumes", func() bool { return c.count("rotated watch11") > 0 })
	if lists := c.count("kubelet list") + c.count("rotated list"); lists != 1 || slices.Contains(w.calls.all(), "changed() down") {
		t.Errorf("%d lists and the calls %q, want one list and no loss of sync", lists, w.calls.all())
	}

	c.set(func() { c.nodeUID = "node-2" })
	check.Eventually(t, "the roster is the new Node's", func() bool {
		roster, _ := api.Roster()
		return roster != nil && roster.ID == "node-2"
	})
	if c.count("rotated list") != 1 {
		t.Errorf("got the requests %q", c.requests.all())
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
	check.Eventually(t, "the Event is posted", func() bool { return len(c.events.all()) > 0 })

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
	check.Eventually(t, "the Event is refused", func() bool { return c.count("kubelet post") == 1 })
	c.putRight()
	api.Event("ns", "pod-a", "a", "Normal", "Second", "")
	check.Eventually(t, "the next Event is posted", func() bool { return len(c.events.all()) > 0 })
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
	for i := range clientBurst + 2 {
		api.Event("ns", "pod", strconv.Itoa(i), "Normal", "Restored", "")
	}
	check.Eventually(t, "all are posted", func() bool { return len(c.events.all()) == clientBurst+2 })
	if took := time.Since(began); took < 2*time.Second/clientQPS {
		t.Errorf("posted in %v", took)
	}
}

func TestEventsAreLimitedPerPodAndCutShort(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	api, _ := c.follow()
	for i := range 100 {
		api.Event("ns", "pod", "noisy", "Warning", strconv.Itoa(i), "")
	}
	api.Event("ns", "pod", "quiet", "Warning", "Last", "x"+strings.Repeat("é", maxEventMessage))
	check.Eventually(t, "enough are posted", func() bool { return len(c.events.all()) > podEventBurst })
	if got := c.events.all()[podEventBurst]; got.Reason != "Last" || len(got.Message) != maxEventMessage-1 {
		t.Errorf("after the noisy pod's burst came %s, with %d bytes", got.Reason, len(got.Message))
	}
}

func TestARepeatedEventIsCounted(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	api, _ := c.follow()
	for range 2 {
		api.Event("ns", "pod", "a", "Warning", "Refused", "it has run")
	}
	check.Eventually(t, "the Event is patched", func() bool { return len(c.patches.all()) > 0 })
	if events, patch := c.events.all(), c.patches.all()[0]; len(events) != 1 || !strings.HasPrefix(patch, events[0].Name+` {"count":2`) {
		t.Errorf("got %d Events and the patch %s", len(events), patch)
	}
}

func TestEventNeverBlocks(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.set(func() { c.refuse["node"] = http.StatusServiceUnavailable })
	api, _ := c.follow()
	var done atomic.Bool
	go func() {
		for i := range 5000 {
			api.Event("ns", "pod", strconv.Itoa(i), "Normal", "Restored", "")
		}
		done.Store(true)
	}()
	check.Eventually(t, "each is queued or dropped", done.Load)
}
