// Package rotate starts a key rotation and follows it. The daemons do the work:
// all that starting one leaves behind is a record in etcd and a new source.
package rotate

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Options say how to rotate.
type Options struct {
	StateDir string
	// Source is where this process finds the daemon's source, if not at the daemon's own path.
	Source string
	// Output, if set, gets the new source in place of Source.
	Output   string
	Provider config.Provider
	Keep     int
	// Revoke keeps every earlier static key from ever writing again.
	Revoke bool
	// IfOlderThan, if set, leaves younger keys alone, and another member's rotation to that member.
	IfOlderThan time.Duration
	// By says who asks, for the record.
	By string
	// NoRecoveryKey makes a key although the daemon has nothing to seal it to.
	NoRecoveryKey bool
	// OnlyKMS leaves the static keys as they are.
	OnlyKMS bool
	// TurnKey, if set, turns these providers' keys in the KMS, once this rotation is the cluster's.
	// Without it, that key has to have been turned already.
	TurnKey func(ctx context.Context, providers []string) error
}

// Rotation is one that is about to start, or is under way.
type Rotation struct {
	// SourceHash is that of the source which it leads to.
	SourceHash string `json:"sourceHash"`
	// Resumed means that it had been started before.
	Resumed bool `json:"resumed"`
	// NotDue, if set, says why Options.IfOlderThan leaves nothing to do.
	NotDue string `json:"notDue,omitempty"`
	// NewKeys is empty if Resumed, or if every write provider is a KMS.
	NewKeys []string `json:"newKeys"`
	// KMS are the write providers whose keys turn in a KMS, and KeyIDs how.
	KMS    []string      `json:"kms,omitempty"`
	KeyIDs []KeyIDChange `json:"keyIDs,omitempty"`
	// LeftAlone are the KMS write providers that are not rotated: those whose key
	// has not been turned, and those of v1, whose values carry no key ID.
	LeftAlone []string      `json:"leftAlone,omitempty"`
	Steps     []status.Step `json:"steps"`
	// Revoked are the keys that Start has revoked.
	Revoked []string `json:"revoked,omitempty"`
	// Leftovers are the values that it could not move, once it has ended.
	Leftovers []rewrite.Leftover `json:"leftovers,omitempty"`

	// Daemon is the daemon as it was found, and Record the cluster's rotations.
	Daemon control.Report   `json:"-"`
	Record ledger.Rotations `json:"-"`

	opts      Options
	daemon    control.Daemon
	old, next *config.File
	// own is this rotation in the record. With no etcd there is none to put it in.
	own *ledger.Rotation
	// toTurn are the providers for Options.TurnKey.
	toTurn []string
}

// KeyIDChange is how a KMS provider's key has turned.
type KeyIDChange struct {
	Provider string `json:"provider"`
	From     string `json:"from"`
	To       string `json:"to"`
}

// Prepare works out the rotation, and changes nothing. The daemon may be this process.
func Prepare(ctx context.Context, daemon control.Daemon, opts Options) (*Rotation, error) {
	r := &Rotation{opts: opts, daemon: daemon, NewKeys: []string{}}
	if _, err := daemon.Report(ctx); err != nil { // Follow would wait for a daemon that is away
		return nil, err
	}
	take := func(report control.Report) (pending, failure error) {
		r.Daemon = report.ButForLeftovers()
		return nil, nil
	}
	if _, err := control.Follow(ctx, daemon, take); err != nil {
		return nil, err
	}
	keys, err := daemon.Keys(ctx)
	if err != nil {
		return nil, err
	}
	r.Record, r.opts.Source = keys.Rotations, cmp.Or(opts.Source, r.Daemon.SourcePath)
	if r.old, err = r.readSource(); err != nil {
		return nil, err
	}
	r.leadTo(r.old)
	if err := r.resume(ctx, keys); err != nil || r.Resumed || r.NotDue != "" {
		return r, err
	}
	if age := time.Since(keys.Since); opts.IfOlderThan > 0 && !keys.Since.IsZero() && age < opts.IfOlderThan {
		r.NotDue = fmt.Sprintf("the keys are only %s old", duration.HumanDuration(age))
		return r, nil
	}
	if s := r.Daemon.Status; s.Phase != status.InSync && !writesRevoked(s) {
		return nil, fmt.Errorf("the last change of the source is not finished, so no key was made: %w", &s.Cause)
	}
	if err := r.Daemon.Short(control.Published); err != nil {
		return nil, fault.Errorf("the members do not agree yet, so no key was made: %w", err).
			WithHint(`"keyturn status" shows them; if a rotation was started on another machine, copy its source here`)
	}
	if r.Daemon.Unfit != "" && !opts.Revoke { // after a leak, a new key is better than none
		return nil, fmt.Errorf("a rotation could not finish, so no key was made: %s", r.Daemon.Unfit)
	}
	if err := r.mint(keys); err != nil {
		return nil, err
	}
	if len(r.NewKeys) > 0 && opts.Output == "" {
		if !r.Daemon.MayMakeKeys && !opts.NoRecoveryKey {
			return nil, fault.Errorf("no key was made: %w", recovery.ErrNoChoice).
				WithHint("%s. In an emergency, run this with --recovery-key=none, and then back up the source", recovery.GiveOne)
		}
		if err := statedir.CheckSourceMode(r.opts.Source, opts.StateDir); err != nil {
			return nil, err
		}
	}
	return r, r.preview(ctx)
}

// writesRevoked reports whether all that is wrong is what a rotation mends.
func writesRevoked(s status.Status) bool {
	return s.Phase == status.Waiting && s.Reason == status.KeyRevoked && s.SourceHash == s.PublishedHash
}

// leadTo sets the source that the rotation ends with.
func (r *Rotation) leadTo(next *config.File) {
	writers := func(provider config.Provider) (keys []string) {
		for _, key := range next.Shape().WriteKeys() {
			if key.Provider == provider {
				keys = append(keys, key.String())
			}
		}
		return keys
	}
	r.next = next
	r.SourceHash = next.Hash()
	r.KMS = writers(config.KMSv2)
	r.LeftAlone = writers(config.KMSv1)
}

func (r *Rotation) readSource() (*config.File, error) {
	f, err := config.Open(r.opts.Source)
	if err != nil {
		return nil, fault.Wrap(err).WithHint("if the daemon sees its source at another path than this command does, give --config")
	}
	if f.Hash() != r.Daemon.OnDisk {
		return nil, fmt.Errorf("%s has just changed, or is not the daemon's source; nothing was written", r.opts.Source)
	}
	return f, nil
}

// resume recognises a rotation that is under way, and refuses one that is not this machine's to follow.
func (r *Rotation) resume(ctx context.Context, keys control.Keys) error {
	current, member := r.Record.Current, r.Daemon.Status.Member
	output, err := r.readOutput()
	switch {
	case current != nil && current.Member == member && current.WrittenBy(r.old):
		r.Resumed = true
		r.own = current
		r.Steps = r.Daemon.Status.Steps
		r.turnKMS(current.From, keys)
	case current == nil && r.Daemon.RewriteFor == r.SourceHash && (r.Record.Last == nil || r.Record.Last.Member == member):
		r.Resumed, r.Steps = true, r.Daemon.Status.Steps // only a retirement is left, or there is no record
	case output != nil && (output.Hash() == r.Daemon.RewriteFor || (current != nil && len(current.Keys) > 0 && current.WrittenBy(output))):
		r.leadTo(output)
		r.Resumed = true
		return r.preview(ctx)
	case current != nil && current.Member == member && !current.Output:
		// Its keys never reached the source, or have left it. This rotation takes its place.
	case current != nil && r.opts.IfOlderThan > 0:
		r.NotDue = fmt.Sprintf("the rotation that %s started is under way", current.Member)
	case current != nil:
		state := "is not finished"
		if !current.WrittenBy(r.old) {
			state += ", and this machine has another source"
		}
		return fault.Errorf("the rotation that %s started at %s %s, so no key was made", current.Member, current.Started.Format(time.RFC3339), state).
			WithHint(`deliver its source to every machine, and "keyturn wait --for=rewritten" follows it; if that source is lost, run "keyturn rotate --abandon"`)
	}
	if r.Resumed || r.NotDue != "" || r.opts.IfOlderThan > 0 {
		return nil
	}
	return err
}

// readOutput returns an error if the output file exists, and with it the config in that file, if it has one.
func (r *Rotation) readOutput() (*config.File, error) {
	if _, err := os.Lstat(r.opts.Output); err != nil {
		return nil, nil //nolint:nilerr // creating it will tell
	}
	f, _ := config.Open(r.opts.Output)
	return f, fmt.Errorf("%s exists, and may hold keys; it was not overwritten", r.opts.Output)
}

func (r *Rotation) preview(ctx context.Context) (err error) {
	r.Steps, err = r.daemon.Route(ctx, r.next.Bytes())
	if r.Daemon.HasEtcd {
		r.Steps = plan.WithRewrite(r.Steps)
	}
	return err
}

// SourcePath returns where this process finds the daemon's source.
func (r *Rotation) SourcePath() string { return r.opts.Source }

// Undelivered reports whether the new source is only in the output file.
func (r *Rotation) Undelivered() bool { return r.opts.Output != "" && r.next != r.old }
