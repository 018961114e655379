//go:build slow

package fleet

import (
	"context"
	"fmt"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cri-ledger/cri-ledger/integration/node"
)

const churnLabel = "churn"

// newJob returns one for a worker. If that is empty, the scheduler chooses.
func newJob(name, worker string, policy corev1.RestartPolicy, script string) *batchv1.Job {
	spec := node.NewPod(name, policy, script).Spec
	spec.NodeName = ""
	if worker != "" {
		spec.NodeSelector = map[string]string{corev1.LabelHostname: worker}
	}
	return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: spec}}}
}

func (f *fleet) createJob(job *batchv1.Job) error {
	_, err := f.Kube().BatchV1().Jobs("default").Create(context.Background(), job, metav1.CreateOptions{})
	return err
}

// createChurnJob makes one that gets no second pod.
func (f *fleet) createChurnJob(name, worker string) error {
	job := newJob(name, worker, corev1.RestartPolicyNever, "sleep 1")
	job.Labels = map[string]string{churnLabel: "", "for": worker}
	job.Spec.Template.Labels = job.Labels
	job.Spec.BackoffLimit = new(int32(0))
	return f.createJob(job)
}

// queueFor makes Jobs that wait for a worker which has yet to join.
func (f *fleet) queueFor(w node.Worker) {
	f.t.Helper()
	for i := range 20 {
		f.Must(f.createChurnJob(fmt.Sprint("for-", w.Name, "-", i), w.Name))
	}
}

func (f *fleet) pods(selector string) []corev1.Pod {
	f.t.Helper()
	list, err := f.Pods().List(context.Background(), metav1.ListOptions{LabelSelector: selector})
	f.Must(err)
	return list.Items
}

// backlog counts the churn's Jobs that any worker may take, and that have not succeeded.
func (f *fleet) backlog() (int, error) {
	list, err := f.Kube().BatchV1().Jobs("default").List(context.Background(), metav1.ListOptions{LabelSelector: "for=", FieldSelector: "status.successful=0"})
	return len(list.Items), err
}

// churn makes a Job every two seconds, unless the machine has fallen ten behind.
// The check that it returns ends that, and fails unless each ran once and succeeded.
func (f *fleet) churn() (check func()) {
	ctx, stop := context.WithCancel(context.Background())
	var maker sync.WaitGroup
	maker.Go(func() {
		for i, tick := 0, time.Tick(2*time.Second); ctx.Err() == nil; i++ {
			backlog, err := f.backlog()
			if err == nil && backlog < 10 {
				err = f.createChurnJob(fmt.Sprint("job-", i), "")
			}
			if err != nil {
				f.t.Error(err)
			}
			<-tick
		}
	})
	f.t.Cleanup(func() { stop(); maker.Wait() })
	return func() {
		stop()
		maker.Wait()
		var jobs *batchv1.JobList
		f.Await("every Job to end", func() bool {
			var err error
			jobs, err = f.Kube().BatchV1().Jobs("default").List(context.Background(), metav1.ListOptions{LabelSelector: churnLabel})
			f.Must(err)
			for _, job := range jobs.Items {
				if job.Status.Succeeded+job.Status.Failed == 0 {
					return false
				}
			}
			return true
		})
		byWorker := map[string]int{}
		for _, job := range jobs.Items {
			runs := 0
			for _, w := range f.workers {
				runs += w.Runs(job.Name)
				byWorker[w.Name] += w.Runs(job.Name)
			}
			if runs != 1 || job.Status.Failed > 0 {
				f.t.Errorf("%s ran %d times:\n%s", job.Name, runs, f.Run("kubectl", "describe", "pods", "-l", "job-name="+job.Name))
			}
		}
		f.t.Logf("%d Jobs, with these runs: %v", len(jobs.Items), byWorker)
	}
}
