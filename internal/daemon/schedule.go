package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/command/preflight"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/rotation/rotate"
	"github.com/keyturn-project/keyturn/internal/rotation/schedule"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// agesFile is in the state directory.
const agesFile = "ages.json"

type storedAges struct {
	Version int           `json:"version"`
	Ages    schedule.Ages `json:"ages"`
}

func (d *daemon) wireSchedule() error {
	s := &d.scheduler
	s.clock, s.wake, s.observe, s.start = d.clock, newSignal(), d.observeForSchedule, d.startRotation
	s.save = func(ages schedule.Ages) error {
		data, err := json.Marshal(storedAges{statedir.Version, ages})
		if err != nil {
			return err
		}
		return statedir.WriteFile(filepath.Join(d.StateDir, agesFile), data)
	}
	if d.Schedule.Every == 0 {
		return nil
	}
	var stored storedAges
	found, err := statedir.ReadVersioned(d.dir, agesFile, &stored, func() bool { return stored.Version == statedir.Version })
	if found {
		s.known.Store(&stored.Ages)
	}
	s.latest.Store(&assess.Schedule{Policy: d.Schedule})
	return err
}

func (d *daemon) observeForSchedule() (schedule.Input, bool) {
	// The record is read first. If it shows no rotation, the rest is from after the last one.
	record, s := d.finisher.record(), d.snapshot()
	if s.Published == nil || s.Survey == nil {
		return schedule.Input{}, false
	}
	in := schedule.Input{
		Policy: d.Schedule, Now: d.clock.Now(), Source: s.SourceHash, CanTurnKMS: d.Hooks.Has(hooks.TurnKey),
		Sharing: s.Share != nil, FirstSeen: map[config.Key]time.Time{}, Revision: record.Revision,
	}
	history := d.writeKeys.since(d.dir.Archive, s.Published)
	for pattern, keys := range s.Published.Shape().Rules {
		if key := keys[0]; key != config.Plaintext && !slices.Contains(in.WriteKeys, key) {
			in.WriteKeys = append(in.WriteKeys, key)
			in.FirstSeen[key] = cmp.Or(history[pattern], record.Since(key.String(), record.Settled[key.String()]))
		}
	}
	slices.SortFunc(in.WriteKeys, func(a, b config.Key) int { return strings.Compare(a.String(), b.String()) })
	if r := cmp.Or(record.Current, record.Last); r != nil {
		in.Last = schedule.Rotation{Started: r.Started, Completed: r.Completed, Keys: slices.Concat(r.Keys, turnedBy(r, in.WriteKeys))}
	}

	for _, row := range s.Members(s.Headline()) {
		var m schedule.Member
		if in.Sharing {
			m = s.Share.ForSchedule(row.Name)
		} else {
			m = schedule.Member{Name: row.Name, Heard: in.Now, Source: in.Source, Current: true, Writable: d.sharer.dir.Writable() == nil}
		}
		m.InSync = row.Phase == status.InSync || row.KeepsOnlyLeftovers()
		in.Members = append(in.Members, m)
	}
	switch {
	case s.Survey.Unsure != nil:
		in.Unknown = s.Survey.Unsure
	case len(in.Members) == 0 || (in.Sharing && s.Share.Members == nil):
		in.Unknown = errors.New("the members' records cannot be read")
	case s.Survey.Unverified != nil:
		in.Hold = s.Survey.Unverified
	case len(s.Survey.Strangers) > 0:
		in.Hold = errors.New("no keyturn runs beside the API server on " + strings.Join(s.Survey.Strangers, ", "))
	}
	return in, true
}

// turnedBy returns those of keys that r turns in a KMS.
func turnedBy(r *ledger.Rotation, keys []config.Key) []config.Key {
	return slices.DeleteFunc(slices.Clone(keys), func(key config.Key) bool { return r.From[key.String()] == "" })
}

// startRotation does what "keyturn rotate" does, if the source and the cluster's
// record are still those in the decision.
func (d *daemon) startRotation(ctx context.Context, in schedule.Input, decision schedule.Decision) error {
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
	r, err := rotate.Prepare(limited, d, opts)
	if err == nil && (r.Resumed || r.Record.Revision != in.Revision || r.Daemon.OnDisk != in.Source) {
		return errOvertaken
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
		return errOvertaken
	}
	return err
}

func (d *daemon) preflight(ctx context.Context) error {
	result := preflight.Run(ctx, preflight.Options{Cluster: d.Cluster, Publish: d.dir.PublishedPath(), StateDir: d.StateDir})
	for _, check := range result.Checks {
		if check.Status == preflight.Failed || check.Status == preflight.Unknown {
			return fmt.Errorf("the preflight check %s has not passed: %s", check.Name, check.Message)
		}
	}
	return nil
}
