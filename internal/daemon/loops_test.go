package daemon

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation/demand"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

func parse(t *testing.T, keys ...string) *config.File {
	f, err := config.Parse([]byte(fx.File(fx.Static("aescbc", keys...))))
	fx.Must(t, err)
	return f
}

// start runs a loop in a bubble, and returns once it is idle.
func start(t *testing.T, sync loop.Sync) *loop.Loop {
	l := loop.New(sync)
	go l.Run(klog.NewContext(t.Context(), klog.Logger{}))
	synctest.Wait()
	return l
}

func TestAuditsFollowPublishesAndTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshot := &gate.Snapshot{}
		var scans atomic.Int32
		var outage atomic.Bool
		a := &auditor{
			clock: clock.RealClock{}, interval: time.Hour, onDue: func() {},
			snapshot: func() *gate.Snapshot { return snapshot },
			scan: func(context.Context, *config.File) (*scan.Result, error) {
				scans.Add(1)
				if outage.Load() {
					return nil, errors.New("etcd is away")
				}
				return &scan.Result{}, nil
			},
		}
		observe := loop.OnChange(auditAspectOf, start(t, a.sync).Wake)
		after := func(what string, d time.Duration, want int) {
			t.Helper()
			observe(snapshot)
			time.Sleep(d)
			synctest.Wait()
			fx.Equal(t, "scans after "+what, int(scans.Load()), want)
		}
		after("a pass with nothing published", 0, 0)
		snapshot = &gate.Snapshot{Facts: gate.Facts{Published: parse(t, "a")}}
		after("the first publish", 0, 1)
		after("most of the interval", 59*time.Minute, 1)
		after("the interval", time.Minute, 2)

		snapshot = &gate.Snapshot{Facts: gate.Facts{Published: parse(t, "b", "a")}}
		outage.Store(true)
		after("another publish", 0, 3)
		fx.Equal(t, "the config of the last audit", a.latest.Load().Hash, parse(t, "a").Hash())
		fx.Equal(t, "failing", a.failing.Load(), true)
		outage.Store(false)
		after("the pause that follows a failure", auditRetry, 4)
		fx.Equal(t, "the config of the last audit", a.latest.Load().Hash, snapshot.Published.Hash())
		fx.Equal(t, "failing", a.failing.Load(), false)
	})
}

func TestTheWaitForALeaseIsNoDrain(t *testing.T) {
	f, verifying := parse(t, "b", "a"), status.Converging.Because(status.Verifying, "no renewal yet")
	var s gate.Snapshot
	s.Rewrite.Blocked, s.Survey = verifying, &survey.Survey{Input: plan.Input{Source: f, Published: f, FailedPremise: verifying}}
	fx.Equal(t, "drained", isDrained(&s), true)
	s.Survey.Self.Draining = []config.Shape{parse(t, "a").Shape()}
	fx.Equal(t, "drained with a write in flight", isDrained(&s), false)
}

func TestAFailingRewriteBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now, order := testingclock.NewFakeClock(time.Now()), demand.Order{Wanted: true, SourceHash: "one"}
		var runs int
		r := &rewriter{
			clock: now, keyIDs: func() map[string]string { return nil }, onEnd: func(demand.Order, time.Time, *rewrite.Result) {},
			order: func() demand.Order { return order },
			rewrite: func(context.Context, rewrite.Options) (*rewrite.Result, error) {
				runs++
				return nil, fault.Errorf("denied").WithHint("ask nicely")
			},
		}
		after := func(d time.Duration, want int) {
			t.Helper()
			now.Step(d)
			r.sync(klog.NewContext(t.Context(), klog.Logger{}))
			fx.Equal(t, fmt.Sprint("rewrites after ", d), runs, want)
		}
		after(0, 1)
		fx.Equal(t, "message", r.failure.Load().Message, "the rewrite failed, and will be tried again: denied")
		fx.Equal(t, "hint", r.failure.Load().Hint, "ask nicely")
		after(6*time.Second, 2)
		after(6*time.Second, 2)
		after(5*time.Second, 3)
		order.SourceHash = "two"
		after(0, 4)
	})
}

func TestARewriteEndsWithItsOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		order, ended := demand.Order{Wanted: true, SourceHash: "one"}, false
		r := &rewriter{
			clock: testingclock.NewFakeClock(time.Now()), keyIDs: func() map[string]string { return nil },
			order: func() demand.Order { return order },
			onEnd: func(demand.Order, time.Time, *rewrite.Result) { ended = true },
			rewrite: func(ctx context.Context, _ rewrite.Options) (*rewrite.Result, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			},
		}
		l := start(t, r.sync)
		fx.Equal(t, "outdated while the order stands", r.outdated(), false)
		fx.Equal(t, "ended while the order stands", ended, false)
		order.Blocked = status.Waiting.Because(status.LedgerRestored, "restored")
		fx.Equal(t, "outdated", r.outdated(), true)
		l.Restart()
		synctest.Wait()
		fx.Equal(t, "ended", ended, true)
		fx.Equal(t, "failure", r.failure.Load(), nil)
	})
}
