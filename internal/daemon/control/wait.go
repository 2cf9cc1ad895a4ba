package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Goal is how far the source has to have come, on every member.
type Goal string

// The goals.
const (
	Published Goal = "published"
	Live      Goal = "live"
	Rewritten Goal = "rewritten"
)

const pollInterval = 100 * time.Millisecond

// Wait returns the daemon's status once the source that is on disk has reached
// goal. It fails at once if that source is refused, and otherwise when ctx ends.
func Wait(ctx context.Context, d Daemon, goal Goal) (status.Status, error) {
	var pending error
	var nextLook time.Time
	return Follow(ctx, d, func(r Report) (error, error) {
		switch {
		case goal == Live && !r.HasServer:
			return nil, fault.Unknown(fault.Errorf("the daemon cannot tell what is live").WithHint("give it --kubeconfig, or use --for=published"))
		case goal == Rewritten && !r.HasEtcd:
			return nil, fault.Unknown(fault.Errorf("the daemon cannot tell what is stored").WithHint("give it the etcd flags"))
		case goal != Rewritten && r.Short(goal) != nil:
			return r.Short(goal), nil
		case time.Now().Before(nextLook):
			return pending, nil
		}
		began := time.Now()
		defer func() { nextLook = time.Now().Add(max(time.Second, 10*time.Since(began))) }()
		pending = afresh(ctx, d, goal, r.OnDisk)
		if pending != nil || goal != Rewritten {
			return pending, nil
		}
		stale, err := d.Stale(ctx)
		switch {
		case err != nil:
			pending = err
		case stale.Cause != nil && r.Status.Phase == status.Waiting && stale.Cause.Message != r.Status.Message:
			pending = fmt.Errorf("%s; %w", stale.Cause.Message, &r.Status.Cause)
		case stale.Cause != nil:
			pending = stale.Cause
		case stale.SourceHash != r.OnDisk:
			pending = errUnread
		}
		return pending, nil
	})
}

// afresh returns what is pending once the daemon has looked again. What it
// remembers of the API server may be a minute old.
func afresh(ctx context.Context, d Daemon, goal Goal, source string) error {
	r, err := d.Refresh(ctx)
	switch {
	case err != nil:
		return err
	case r.OnDisk != source || r.Status.SourceHash != source:
		return errUnread
	case goal == Live && r.ServerSilent:
		return errors.New("the API server does not answer, so nothing shows what it runs")
	case goal != Rewritten:
		return r.Short(goal)
	}
	return nil
}

var errUnread = errors.New("the daemon has not finished looking at the source")

// Follow polls until check finds nothing pending, or fails. check sees only
// reports about the source that is on disk. When ctx ends, the error has the
// last thing that was pending. A daemon that is away may be restarting, and is waited for.
func Follow(ctx context.Context, d Daemon, check func(Report) (pending, failure error)) (last status.Status, failure error) {
	pending := fault.Unknown(errors.New("the daemon did not answer"))
	ended := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		r, latest := d.Report(ctx)
		if latest == nil {
			last = r.Status
			switch {
			case last.SourceHash != r.OnDisk || last.Phase == status.Starting:
				latest = errUnread
			case last.Phase == status.Refused:
				failure = fmt.Errorf("refused: %w", &r.Status.Cause)
			default:
				latest, failure = check(r)
			}
		}
		if ctx.Err() == nil { // otherwise latest only says that time is up
			pending = latest
		}
		return latest == nil || failure != nil, nil
	})
	switch {
	case ended == nil:
		return last, failure
	case errors.Is(ended, context.DeadlineExceeded):
		return last, fmt.Errorf("timed out: %w", pending)
	}
	return last, fmt.Errorf("interrupted: %w", pending)
}

// Short says how the cluster falls short of Published or Live, or returns nil.
func (r Report) Short(goal Goal) error {
	s := r.Status
	if s.PublishedHash != s.SourceHash || (goal == Live && s.LiveEvidence == "") || slices.Contains(status.LedgerInDoubt, s.Reason) {
		return &s.Cause
	}
	if r.HasEtcd && len(s.Members) == 0 {
		return r.NoMembers()
	}
	var causes []string
	lacking := Lacking(s)
	if len(lacking) > 0 {
		causes = append(causes, "these machines have another source: "+strings.Join(lacking, ", "))
	}
	for _, m := range s.Members {
		reached := m.SameKeys && m.PublishedHash == m.SourceHash && (goal != Live || m.LiveHash == m.PublishedHash)
		switch {
		case m.Name == s.Member || reached:
		case m.Trouble != "":
			causes = append(causes, fmt.Sprintf("the source is not %s on member %q: %s", goal, m.Name, m.Trouble))
		case !slices.Contains(lacking, m.Name):
			causes = append(causes, fmt.Sprintf("the source is not %s on member %q: its status is %s (%s)", goal, m.Name, m.Phase, m.Reason))
		}
	}
	if len(causes) > 0 {
		return errors.New(strings.Join(causes, "; "))
	}
	return nil
}

// ButForLeftovers returns the report as it would be with no leftovers in etcd:
// a member whose live file only keeps their keys counts as in sync.
func (r Report) ButForLeftovers() Report {
	s := &r.Status
	if s.Reason.IsLeftovers() && s.LiveEvidence != "" {
		s.Cause = *status.InSync.Because("", "%s", s.Message)
		s.PublishedHash = s.SourceHash
		r.RewriteFor = ""
	}
	s.Members = slices.Clone(s.Members)
	for i, m := range s.Members {
		if m.KeepsOnlyLeftovers() {
			s.Members[i].PublishedHash, s.Members[i].LiveHash = m.SourceHash, m.SourceHash
		}
	}
	return r
}

// NoMembers explains a report from a daemon with etcd flags that lists no members.
func (r Report) NoMembers() error {
	why := append([]string{r.Status.Message}, r.Status.Warnings...)
	if r.Status.Phase == status.InSync {
		why = why[1:]
	}
	return fault.Unknown(errors.New(strings.Join(append([]string{"the daemon has no list of members from etcd"}, why...), "\n  ")))
}

// Lacking names the members that have not been given s's source. One with the
// same keys in other bytes, such as its own KMS endpoint, is not among them.
func Lacking(s status.Status) []string {
	var names []string
	for _, m := range s.Members {
		if m.Name != s.Member && m.SourceHash != s.SourceHash && !m.SameKeys {
			names = append(names, m.Name)
		}
	}
	return names
}
