package observe

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// How long a call waits for the proxy's own questions to the runtime: briefly if a
// later list can make up for it, and patiently if the call would otherwise lose a fact.
const (
	Briefly   = 2 * time.Second
	Patiently = 10 * time.Second
	// answerWait is how long a question goes on once nobody waits for it.
	answerWait = 30 * time.Second
	// After that it rests, for a time that doubles from the first of these to the second.
	firstRest, lastRest = time.Second, 30 * time.Second
	// askAtOnce bounds the questions of one call that are younger than placeWait. One that hangs takes no other's place.
	askAtOnce, placeWait = 8, 100 * time.Millisecond
)

var errNoAnswer = errors.New("a status could not be read in time")

// question is about one record. Its answer goes into the ledger.
type question struct {
	topic
	ask func(context.Context) error
}

// topic tells a question from one that something else has raised.
type topic struct {
	id       string
	unlisted bool
}

// overdue is a question that the runtime has not answered in time.
type overdue struct {
	askAgain time.Time
	rest     time.Duration
}

// within leaves the caller at least half of its own time.
func within(ctx context.Context, wait time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	return context.WithTimeout(ctx, wait)
}

// ask puts questions to the runtime in parallel, and returns the first failure.
// One that is not answered in time goes on in the background, so that the ledger learns
// from a slow runtime too. Until it is answered, only a patient caller waits for it again.
func (o *Observer) ask(ctx context.Context, wait time.Duration, questions []question) error {
	if len(questions) == 0 {
		return nil
	}
	ctx, cancel := within(ctx, wait)
	defer cancel()
	var (
		group   errgroup.Group
		unasked error
		places  = make(chan struct{}, askAtOnce)
	)
	for _, q := range questions {
		if wait == Briefly && o.askInBackground(q) || ctx.Err() != nil {
			unasked = errNoAnswer
			continue
		}
		places <- struct{}{}
		group.Go(func() error {
			makeWay := sync.OnceFunc(func() { <-places })
			defer makeWay()
			defer time.AfterFunc(placeWait, makeWay).Stop()
			answer := q.put()
			select {
			case err := <-answer:
				o.overdue.Delete(q.topic)
				return err
			case <-ctx.Done():
			}
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				o.logSlow.Do(func() {
					o.log.Warn("the runtime is slow to give a status: calls go on, and the ledger learns late", zap.String("id", q.id))
				})
			}
			late := &overdue{time.Now().Add(answerWait + firstRest), firstRest}
			o.overdue.Store(q.topic, late)
			go o.awaitLate(q.topic, late, answer)
			return errNoAnswer
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return unasked
}

func (q question) put() <-chan error {
	answer := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), answerWait)
		defer cancel()
		answer <- q.ask(ctx)
	}()
	return answer
}

// askInBackground reports whether the question is overdue, and puts it again if it has rested.
func (o *Observer) askInBackground(q question) bool {
	found, _ := o.overdue.Load(q.topic)
	was, is := found.(*overdue)
	if is && !time.Now().Before(was.askAgain) {
		rest := min(2*was.rest, lastRest)
		if late := (&overdue{time.Now().Add(answerWait + rest), rest}); o.overdue.CompareAndSwap(q.topic, was, late) {
			go o.awaitLate(q.topic, late, q.put())
		}
	}
	return is
}

// awaitLate forgets a question once it is answered, or no list raises it any more.
func (o *Observer) awaitLate(t topic, late *overdue, answer <-chan error) {
	if err := <-answer; status.Code(err) == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded) {
		time.AfterFunc(2*lastRest, func() { o.overdue.CompareAndDelete(t, late) })
	} else {
		o.overdue.Delete(t)
	}
}
