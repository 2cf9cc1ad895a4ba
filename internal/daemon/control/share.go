package control

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// AwaitTaken returns once the daemon has carried out a choice, or cannot.
func (d Daemon) AwaitTaken(ctx context.Context) (summary share.Summary, err error) {
	const stands = "the choice stands until either file changes"
	var held status.Cause // why the gate has not accepted a source that is to be shared
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		latest, err := d.Share(ctx, "")
		if err != nil {
			return false, err
		}
		summary = latest
		switch {
		case summary.Standing == share.Current:
			return true, nil
		case summary.Taking == "":
			return false, fault.Errorf("one of the two files has changed since: %s", summary.Message).WithHint(`look at "keyturn share" again`)
		case summary.Taking == share.Cluster:
			return false, nil
		}
		r, err := d.Report(ctx)
		if err != nil || r.Status.SourceHash != summary.SourceHash {
			return false, err
		}
		held = r.Status.Cause
		if held.Phase == status.Refused || held.Reason == status.ApprovalNeeded {
			return false, fmt.Errorf("the source cannot be shared yet, and %s: %w", stands, &held)
		}
		return false, nil
	})
	if err != nil && ctx.Err() != nil {
		lines := append([]string{"not done yet, and " + stands + ": " + summary.Message}, summary.Warnings...)
		if held.Phase == status.Waiting {
			lines = append(lines, held.Error())
		}
		err = errors.New(strings.Join(lines, "\n  "))
	}
	return summary, err
}
