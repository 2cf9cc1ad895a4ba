package daemon

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/gate"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestUpkeeper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type answer struct {
			warnings []string
			err      error
		}
		answers, current := make(chan answer, 1), new(gate.Snapshot)
		u := &upkeeper{look: func(context.Context) ([]string, error) { a := <-answers; return a.warnings, a.err }}
		observe := loop.OnChange(upkeepAspectOf, start(t, u.sync).Wake)
		expect := func(what string, wait time.Duration, want string) {
			t.Helper()
			observe(current)
			time.Sleep(wait)
			synctest.Wait()
			fx.Equal(t, what, strings.Join(u.warnings(), ","), want)
		}
		answers <- answer{}
		expect("at the start", 0, "")
		answers <- answer{warnings: []string{"certificate"}}
		expect("after a pass that changed nothing", time.Minute, "")
		expect("after the interval", upkeepInterval-time.Minute, "certificate")
		answers <- answer{err: errors.New("down")}
		expect("with the API server down", upkeepRetry, "certificate")
		answers <- answer{}
		expect("once it is heeded", upkeepRetry, "")

		source, err := config.Generate(config.Secretbox, []string{"configmaps"})
		fx.Must(t, err)
		current = &gate.Snapshot{Facts: gate.Facts{Source: source}}
		answers <- answer{warnings: []string{"RBAC"}}
		expect("with a new source", 0, "RBAC")
	})
}
