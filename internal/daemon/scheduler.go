package daemon

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/rotation/schedule"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const (
	// scheduleInterval is well inside the shortest window, which is a minute.
	scheduleInterval = 15 * time.Second
	// Attempts at one rotation grow apart, since each may make a key in a KMS.
	firstRetry, lastRetry = time.Minute, time.Hour
)

var (
	// errOvertaken means that the decision to rotate no longer holds. It is no failure.
	errOvertaken = errors.New("the cluster has changed since the rotation was decided on")
	errGivenUp   = fault.Errorf("it was given up before its key was in use").
			WithHint("under a KMS, check that the turnKey hook changes the key ID which the plugin reports")
)

// scheduler is the loop that starts rotations. The finisher ends them.
type scheduler struct {
	clock clock.Clock
	// observe returns false until there is a published file.
	observe func() (schedule.Input, bool)
	start   func(context.Context, schedule.Input, schedule.Decision) error
	save    func(schedule.Ages) error

	wake   signal
	known  atomic.Pointer[schedule.Ages]
	latest atomic.Pointer[assess.Schedule]

	// saved is what is on disk.
	saved    schedule.Ages
	attempts attempts
}

// attempts are this member's at one rotation.
type attempts struct {
	// due and rotated are the Decision's. When either changes, the keys have.
	due, rotated time.Time
	failure      error
	pause        time.Duration
	retryAt      time.Time
}

func (s *scheduler) ages() schedule.Ages { return *cmp.Or(s.known.Load(), new(schedule.Ages)) }

func (s *scheduler) run(ctx context.Context) {
	for s.wake.awaitFor(ctx, s.clock, scheduleInterval) {
		s.look(ctx)
	}
}

func (s *scheduler) look(ctx context.Context) {
	in, ok := s.observe()
	if !ok {
		return
	}
	in.Ages = s.ages()
	in.Ages = schedule.Learn(in)
	s.known.Store(new(in.Ages))
	found := assess.Schedule{Policy: in.Policy, Decision: new(schedule.Decide(in))}
	if !reflect.DeepEqual(in.Ages, s.saved) {
		if found.SaveErr = s.save(in.Ages); found.SaveErr == nil {
			s.saved = in.Ages
		}
	}
	if d := found.Decision; !d.Due.Equal(s.attempts.due) || !d.Rotated.Equal(s.attempts.rotated) {
		s.attempts = attempts{due: d.Due, rotated: d.Rotated}
	}
	// Only a hook fails with its rotation left under way.
	if cause, ok := errors.AsType[*status.Cause](s.attempts.failure); !in.Last.UnderWay() || (ok && cause.Reason == status.HookFailed) {
		found.Failure = s.attempts.failure
	}
	s.latest.Store(&found)
	if found.Decision.Start && !in.Now.Before(s.attempts.retryAt) {
		s.attempt(ctx, in, *found.Decision)
	}
}

func (s *scheduler) attempt(ctx context.Context, in schedule.Input, decision schedule.Decision) {
	err := s.start(ctx, in, decision)
	if errors.Is(err, errOvertaken) || ctx.Err() != nil {
		return
	}
	if err != nil {
		klog.FromContext(ctx).Error(nil, "Cannot start the scheduled rotation", "detail", text.SafeLines(err.Error()))
	}
	a := &s.attempts
	a.failure = cmp.Or(err, errGivenUp) // which shows only if the rotation ends with the keys as they were
	a.pause = min(max(2*a.pause, firstRetry), lastRetry)
	a.retryAt = s.clock.Now().Add(a.pause)
	s.wake.send()
}
