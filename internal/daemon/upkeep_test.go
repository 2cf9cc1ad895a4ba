package daemon

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/loop"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestUpkeeper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := func(message string) status.Finding { return status.False.Finds("", "%s", message) }
		well := status.Finding{Verdict: status.True}
		answers, current := make(chan status.Finding, 1), new(gate.Snapshot)
		u := &upkeeper{look: func(context.Context) map[string]status.Finding { return map[string]status.Finding{"RBAC": <-answers} }}
		observe := loop.OnChange(upkeepAspectOf, start(t, u.sync).Wake)
		expect := func(what string, wait time.Duration, want string) {
			t.Helper()
			observe(current)
			time.Sleep(wait)
			synctest.Wait()
			fx.Equal(t, what, u.findings()["RBAC"].Message, want)
		}
		answers <- well
		expect("at the start", 0, "")
		answers <- failure("certificate")
		expect("after a pass that changed nothing", time.Minute, "")
		expect("after the interval", upkeepInterval-time.Minute, "certificate")
		answers <- status.Unknown.Finds("", "down")
		expect("with the API server down", upkeepRetry, "certificate")
		answers <- well
		expect("once it is heeded", upkeepRetry, "")

		source, err := config.Generate(config.Secretbox, []string{"configmaps"})
		fx.Must(t, err)
		current = &gate.Snapshot{Facts: gate.Facts{Source: source}}
		answers <- failure("RBAC")
		expect("with a new source", 0, "RBAC")
	})
}
