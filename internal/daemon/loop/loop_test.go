package loop

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestEachRoundSetsTheTimeOfTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rounds atomic.Int64
		l := New(func(context.Context) time.Duration {
			if rounds.Add(1) == 3 {
				return Idle
			}
			return time.Hour
		})
		go l.Run(t.Context())
		after := func(what string, d time.Duration, want int64) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			fx.Equal(t, "rounds "+what, rounds.Load(), want)
		}
		after("at the start", 30*time.Minute, 1)
		l.Wake()
		after("when the first round's hour is over", 59*time.Minute, 2)
		after("when the second's is", time.Minute, 3)
		after("while idle", 100*time.Hour, 3)
	})
}

func TestWakesDuringARoundBecomeOneMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun, cancelled atomic.Int64
		l := New(func(ctx context.Context) time.Duration {
			begun.Add(1)
			select {
			case <-ctx.Done():
				cancelled.Add(1)
			case <-time.After(time.Minute):
			}
			return Idle
		})
		go l.Run(t.Context())
		synctest.Wait()
		l.Wake()
		l.Wake()
		time.Sleep(90 * time.Second)
		fx.Equal(t, "rounds cancelled by a wake", cancelled.Load(), 0)
		l.Restart()
		time.Sleep(time.Hour)
		fx.Equal(t, "rounds cancelled by a restart", cancelled.Load(), 1)
		fx.Equal(t, "rounds", begun.Load(), 3)
	})
}

func TestOnChangeActsOnItsAspectAlone(t *testing.T) {
	var acts int
	notice := OnChange(func(n int) int { return n / 10 }, func() { acts++ })
	for _, n := range []int{1, 12, 15, 23, 11} {
		notice(n)
	}
	fx.Equal(t, "acts", acts, 3)
}
