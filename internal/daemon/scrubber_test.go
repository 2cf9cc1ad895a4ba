package daemon

import (
	"fmt"
	"testing"

	"github.com/keyturn-project/keyturn/internal/store/scrub"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// The daemon here has no cluster, so any step towards a write would fail the test too.
func TestAScrubOfKineRewritesNothingWithoutAutoRewrite(t *testing.T) {
	d := &daemon{Config: Config{AutoScrub: true}}
	plan := &scrub.Result{Clusters: []*scrub.Cluster{{Kine: true}}}
	waiting, obstacle := d.supersede(t.Context(), plan, scrub.Options{}, scrub.Debt{Until: 2})
	fx.Equal(t, "what it waits for", waiting, "")
	fx.Contains(t, fmt.Sprint(obstacle), "--auto-rewrite=false")
}
