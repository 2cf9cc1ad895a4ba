package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// AsSource is the daemon's verdict on a file as its source. It is Yes if the daemon
// would take it without an approval, by however many steps. look is its survey,
// and refuse what it objects to besides.
func AsSource(ctx context.Context, name string, data []byte, published *config.File, look func(context.Context, *config.File) *survey.Survey,
	refuse func(plan.Input) *status.Cause) *Result {
	c := &checker{Options: Options{Path: name, Current: published}, Result: newResult()}
	var err error
	c.file, err = config.Parse(data)
	if err == nil {
		err = c.vet()
	}
	if err != nil {
		c.find(findingOf(status.False, status.SourceInvalid, fmt.Errorf("%s: %w", text.Safe(name), err)))
		return c.Result
	}
	if published != nil {
		c.CurrentHash, c.Changes = published.Hash(), plan.Compare(published.Shape(), c.file.Shape())
	}
	s := look(ctx, c.file)
	if s.Trials == nil {
		s.Trials = map[plan.Trial]bool{}
	}
	c.survey, c.in = s, s.Input
	if c.Hash != c.CurrentHash && !s.Waives(plan.KMSHealth) && c.checkPlugins(ctx) && !s.Offline {
		c.trySamples(ctx)
	}

	switch cause := s.Next(ctx, &survey.Scans{}, time.Now).Wait; {
	case cause == nil:
	case cause.Rejects() || cause.Reason == status.PeerKeyMismatch || cause.Reason == status.KeyMissing:
		c.object(status.False, cause)
	case published == nil:
		c.object(status.Unknown, cause) // nothing vouches for a first publish but its proof
	case cause.Phase == status.Waiting:
		c.warn("the daemon would have to wait: %s", cause.Message)
	}
	if cause := refuse(s.Input); cause != nil && cause.Rejects() {
		c.object(status.False, cause)
	}
	steps, obstacle := plan.Route(s.Input)
	// A reused name may be a repair, which only the scan above could judge.
	if obstacle != nil && obstacle.Reason != status.KeyNameReused && c.Verdict != status.False {
		c.object(status.False, obstacle)
	}
	if s.Offline && c.Verdict == status.True && !s.Waives(plan.Scan) && slices.Contains(steps, plan.RewriteStep) {
		c.object(status.False, status.Waiting.Because(status.ApprovalNeeded, "the file drops %s, and a daemon with no etcd flags cannot prove that unused", strings.Join(c.Dropped, ", ")).
			WithHint("give the daemon the etcd flags, or keep that key as a reader"))
	}
	if c.Verdict == status.True {
		c.Steps, c.Message = append(c.Steps, steps...), "the daemon would take the file as its source"
	}
	return c.Result
}
