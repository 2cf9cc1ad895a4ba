package gate

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

// stuckServer holds a pass up, as a scan or a KMS call may.
type stuckServer struct{ entered chan struct{} }

func (s stuckServer) Observe(ctx context.Context) (apiserver.Observation, error) {
	close(s.entered)
	<-ctx.Done()
	return apiserver.Observation{}, ctx.Err()
}

func TestRequestsDoNotWaitForAPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, err := statedir.Open(t.TempDir(), "")
		fx.Must(t, err)
		defer dir.Close()
		source, err := config.Parse([]byte(fx.File(fx.Static("aescbc", "key1"))))
		fx.Must(t, err)
		server := stuckServer{make(chan struct{})}
		g := New(Config{Name: "cp1", Disk: dir, Server: server, Now: time.Now})
		go func() {
			_, _ = g.Next(t.Context(), reloader.Pass{Source: (*kms.Config)(source), SourceHash: source.Hash()})
		}()
		<-server.entered

		// The bubble's clock stands still while this goroutine is not waiting on it.
		_, err = g.Requests.Approve(t.Context(), source.Hash(), []status.Allowance{status.AllowPlaintext})
		fx.Must(t, err)
		fx.Must(t, g.Rewrites.Ask(source.Hash()))
		fx.Equal(t, "the pass has ended", !g.Snapshot().At.IsZero(), false)
		_, record, err := statedir.Peek(filepath.Dir(dir.PublishedPath()))
		fx.Must(t, err)
		fx.Equal(t, "approvals on disk", fmt.Sprint(record.Approved), "[plaintext]")
	})
}

func TestAHoldThatRejectsOutweighsOneThatWaits(t *testing.T) {
	dir, err := statedir.Open(t.TempDir(), "")
	fx.Must(t, err)
	defer dir.Close()
	source, err := config.Parse([]byte(fx.File(fx.Static("aescbc", "key1"))))
	fx.Must(t, err)
	holding := func(cause *status.Cause) Hold { return func(plan.Input, *plan.Step) *status.Cause { return cause } }
	g := New(Config{Name: "cp1", Disk: dir, Now: time.Now, Holds: []Hold{
		holding(status.Converging.Because(status.SourceUnshared, "not yet")), holding(status.Refused.Because(status.KeyRevoked, "never")),
	}})
	step, err := g.Next(t.Context(), reloader.Pass{Source: (*kms.Config)(source), SourceHash: source.Hash()})
	fx.Must(t, err)
	fx.Equal(t, "config to publish", step.Config, nil)
	fx.Equal(t, "reason", g.Snapshot().Decision.Wait.Reason, status.KeyRevoked)
	fx.Equal(t, "accepted", g.Snapshot().Accepted, false)
}
