package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
)

// admit puts the file to the planner, if anything is known of what the servers run.
func (c *checker) admit() {
	if c.Current != nil {
		c.ask(c.in)
	} else if cause := plan.ReusedName(c.in); cause != nil {
		c.object(status.False, cause)
	}
	// Without the current file, or if the ledger names another, the file is also judged as a first
	// publish. Those rules need no secret, and make it read all that any member writes.
	published, isMember := c.in.Self.Published()
	if (c.Current == nil && (isMember || len(c.in.Peers) > 0)) || (c.Current != nil && isMember && published.Hash != c.Current.Hash()) {
		in := c.in
		in.Published, in.Stored = nil, c.readable
		c.ask(in)
	}
}

func (c *checker) ask(in plan.Input) {
	cause := causeOf(in)
	if cause != nil && cause.Reason == status.ApprovalNeeded {
		// Asking again as if everything were proved tells real harm from a mere lack of proof.
		unproved := cause
		cause = causeOf(in.Supposing(plan.Scan | plan.EndpointTrial))
		if cause == nil {
			c.lacksProof(unproved)
		}
	}
	if cause == nil {
		return
	}
	verdict := status.False
	if slices.Contains([]status.Reason{status.UnknownAPIServer, status.APIServerElsewhere, status.LedgerRestored, status.NoEvidence}, cause.Reason) {
		verdict = status.Unknown
	}
	c.object(verdict, cause)
}

// causeOf answers the planner's question from the scan, which has read everything.
func causeOf(in plan.Input) *status.Cause {
	stored := in.Stored
	in.Stored = nil
	d := plan.Admit(in)
	if d.Ask != nil {
		in.Stored = &plan.Stored{Question: *d.Ask, Usage: stored.Usage}
		d = plan.Admit(in)
	}
	return d.Wait
}

func (c *checker) lacksProof(cause *status.Cause) {
	switch {
	case c.Verdict != status.True: // the reason for the lack is among the findings
	case c.readable != nil || c.Current == nil:
		c.find(Finding{status.Unknown, status.NoEvidence, cause.Message, "check again with both plugins running"})
	default:
		changes := plan.Compare(c.Current.Shape(), c.file.Shape())
		dropped := slices.Concat(changes.Dropped, changes.Moved)
		c.find(Finding{
			status.Unknown, status.NoEvidence,
			fmt.Sprintf("the file drops or replaces %s, and only etcd can show that no object needs that", strings.Join(dropped, ", ")),
			"check again with --apiserver-manifest or the --etcd-* flags, and without --offline",
		})
	}
}
