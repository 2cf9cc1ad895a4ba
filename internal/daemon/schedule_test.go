package daemon

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/klog/v2"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/rotation/schedule"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestAttemptsAtOneRotationGrowApart(t *testing.T) {
	began := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	now, ctx := testingclock.NewFakeClock(began), klog.NewContext(t.Context(), klog.Logger{})
	keys := []config.Key{{Provider: config.KMSv2, Name: "vault"}}
	var last schedule.Rotation
	var minutes []float64
	var outcome error
	var saves int
	s := &scheduler{
		clock: now, wake: newSignal(),
		save: func(schedule.Ages) error { saves++; return nil },
		observe: func() (schedule.Input, bool) {
			return schedule.Input{
				Policy: schedule.Policy{Every: 10 * time.Minute}, Now: now.Now(), WriteKeys: keys, CanTurnKMS: true, Last: last,
				Members: []schedule.Member{{Name: "cp1", InSync: true, Heard: now.Now(), Current: true}},
			}, true
		},
		start: func(context.Context, schedule.Input, schedule.Decision) error {
			minutes = append(minutes, now.Since(began).Minutes())
			return outcome
		},
	}
	until := func(minute time.Duration, want string) {
		t.Helper()
		for minutes = nil; now.Since(began) < minute*time.Minute; now.Step(time.Minute) {
			s.look(ctx)
		}
		fx.Equal(t, "minutes of the attempts", fmt.Sprint(minutes), want)
	}

	outcome = errOvertaken
	until(12, "[10 11]")
	fx.Equal(t, "failure", s.latest.Load().Failure, nil)

	outcome = errors.New("the KMS is sealed")
	until(30, "[12 13 15 19 27]")
	fx.Equal(t, "failure", s.latest.Load().Failure, outcome)

	// The hook succeeds, and the key ID never changes.
	outcome = nil
	until(200, "[43 75 135 195]")
	fx.Equal(t, "failure", s.latest.Load().Failure, errGivenUp)

	last = schedule.Rotation{Started: now.Now(), Completed: now.Now(), Keys: keys}
	until(210, "[]")
	fx.Equal(t, "failure", s.latest.Load().Failure, nil)
	until(211, "[210]")
	fx.Equal(t, "times that the ages were saved", saves, 2)
}
