package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/rotation/rotate"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

func (d *daemon) newRotator(ctx context.Context) (*rotation.Rotator, error) {
	cfg := rotation.Config{
		Policy: d.Schedule, Clock: d.clock, Dir: d.dir, Observe: d.observeForRotation, Start: d.startRotation,
		AskRewrite: func(hash string) { _ = d.AskRewrite(ctx, hash) }, // it stands even if it could not be saved
	}
	if d.store != nil {
		cfg.Store = d.store
	}
	return rotation.New(cfg)
}

func (d *daemon) observeForRotation() (rotation.Cluster, bool) {
	s := d.snapshot()
	if s.Survey == nil {
		return rotation.Cluster{}, false
	}
	cluster := rotation.Cluster{
		Member: s.Member, Source: s.Source, Published: s.Published, SourceHash: s.SourceHash, Known: s.Survey.MembersUnknown == nil,
		KeyIDs: d.keyIDs(), RewriteFor: d.gate.Rewrites.AskedFor(), Readiness: d.readiness(s),
		WasPublished: func(r *ledger.Rotation) bool { return slices.ContainsFunc(d.dir.Files(), r.WrittenBy) },
	}
	if s.Audit != nil {
		cluster.Usage = s.Audit.Usage
	}
	if s.Ledger != nil {
		cluster.Names = s.Ledger.Names()
	}
	return cluster, true
}

func (d *daemon) readiness(s assess.Snapshot) rotation.Readiness {
	in := rotation.Readiness{CanTurnKMS: d.Hooks.Has(hooks.TurnKey), Sharing: s.Share != nil, NoRecoveryKey: !d.Recovery.Made()}
	for _, row := range s.Members(s.Headline()) {
		var m rotation.Member
		if in.Sharing {
			m = s.Share.ForSchedule(row.Name)
		} else {
			m = rotation.Member{Name: row.Name, Heard: d.clock.Now(), Source: s.SourceHash, Current: true}
			m.Writable = d.Schedule.Every > 0 && d.sharer.dir.Writable() == nil
		}
		m.InSync = row.Phase == status.InSync || row.KeepsOnlyLeftovers()
		in.Members = append(in.Members, m)
	}
	switch {
	case s.Survey.MembersUnknown != nil:
		in.Unknown = s.Survey.MembersUnknown
	case len(in.Members) == 0 || (in.Sharing && s.Share.Members == nil):
		in.Unknown = errors.New("the members' records cannot be read")
	case s.Survey.FailedPremise != nil:
		in.Hold = s.Survey.FailedPremise
	case len(s.Survey.Strangers) > 0:
		in.Hold = errors.New("no keyturn runs beside the API server on " + strings.Join(s.Survey.Strangers, ", "))
	default:
		in.Hold = s.Unfit()
	}
	return in
}

// startRotation does what "keyturn rotate" does, if the source and the cluster's
// record are still those in the decision.
func (d *daemon) startRotation(ctx context.Context, in rotation.Input, decision rotation.Decision) error {
	var r *rotate.Rotation
	opts := rotate.Options{StateDir: d.StateDir, Keep: in.Keep, By: "schedule", OnlyKMS: decision.OnlyKMS}
	if in.CanTurnKMS {
		opts.TurnKey = func(ctx context.Context, providers []string) error {
			event := hooks.Event{Member: d.MemberName, SourceHash: r.SourceHash, PreviousHash: in.Source, NextHash: r.SourceHash, Promoted: providers}
			if err := d.Hooks.Run(ctx, hooks.TurnKey, event); err != nil {
				return status.Waiting.Because(status.HookFailed, "%w", err)
			}
			return nil
		}
	}
	if err := d.preflight(ctx); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	r, err := rotate.Prepare(limited, d.calls(), opts)
	if err == nil && (r.Resumed || r.Record.Revision != in.Revision || r.Daemon.OnDisk != in.Source) {
		return rotation.ErrOvertaken
	}
	if err == nil {
		err = r.Start(ctx)
	}
	if err == nil {
		klog.FromContext(ctx).Info("Started a scheduled rotation", "newKeys", r.NewKeys, "kms", r.KMS)
		return nil
	}
	// To lose to another member is no failure.
	if keys, readErr := d.Keys(ctx); readErr == nil && keys.Rotations.Current != nil && keys.Rotations.Current.Member != d.MemberName {
		return rotation.ErrOvertaken
	}
	return err
}

func (d *daemon) preflight(ctx context.Context) error {
	result := checks.Preflight(ctx, checks.Options{Cluster: d.Cluster, Publish: d.dir.PublishedPath(), StateDir: d.StateDir})
	if blocking := result.Blocking(); len(blocking) > 0 {
		return fmt.Errorf("the preflight check %s has not passed: %s", blocking[0].Name, blocking[0].Message)
	}
	return nil
}
