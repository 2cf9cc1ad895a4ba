package rotate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Start sets the rotation going. Keys are revoked last, once there is one to take
// their place; after a crash before that, the next run revokes them.
func (r *Rotation) Start(ctx context.Context) (err error) {
	if err := r.start(ctx); err != nil || !r.opts.Revoke {
		return err
	}
	if r.Revoked, err = r.daemon.Revoke(ctx, r.next.Shape()); err != nil {
		return fault.Errorf("the rotation has started, but the old keys are not revoked everywhere: %w", err).WithHint("run this again")
	}
	return nil
}

// MustRepeat reports whether another rotation has to follow this one. That is so
// if Options.Revoke resumes a rotation that was started without it: the new key of
// that one is older than the request to revoke, and may have leaked with the rest.
func (r *Rotation) MustRepeat() bool {
	resumed := cmp.Or(r.Record.Current, r.Record.Last)
	revokes := resumed != nil && resumed.Revokes && resumed.WrittenBy(r.next)
	return r.opts.Revoke && r.Resumed && !revokes
}

// start records the rotation, then writes the new source. In that order, no
// crash leaves a new key that nobody knows to be a rotation's.
func (r *Rotation) start(ctx context.Context) error {
	if r.Resumed {
		return r.daemon.Rescan(ctx)
	}
	unlock, err := statedir.LockDir(ctx, r.opts.StateDir)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := r.readSource(); err != nil {
		return err
	}
	if !r.Daemon.HasEtcd {
		r.own = nil
		if err := r.daemon.AskRewrite(ctx, r.SourceHash); err != nil {
			return err
		}
		return r.write()
	}

	r.own.Started = time.Now().UTC()
	r.Record.Current = r.own
	if err := r.daemon.BeginRotation(ctx, control.Beginning{Rotation: *r.own, Revision: r.Record.Revision}); err != nil {
		return err
	}
	if len(r.toTurn) > 0 {
		if err := r.opts.TurnKey(ctx, r.toTurn); err != nil {
			// The key may have turned even so. The record stays until the key ID shows that, or it lapses.
			return err
		}
	}
	err = r.write()
	if err != nil {
		_, _ = r.daemon.AbandonRotation(context.WithoutCancel(ctx), r.own) // or else it lapses
	}
	return err
}

func (r *Rotation) write() error {
	switch {
	case r.next == r.old:
		return nil
	case r.opts.Output != "":
		return r.next.Create(r.opts.Output)
	}
	switch err := statedir.ReplaceFile(r.opts.Source, r.next.Bytes(), r.old.Hash()); {
	case errors.Is(err, statedir.ErrChanged):
		return fmt.Errorf("%s has just changed; nothing was written", r.opts.Source)
	case err != nil:
		return fault.Errorf("cannot write the source: %w", err).WithHint("if other tooling delivers it, use --output")
	}
	return nil
}
