package rotation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	// MaxSilence is the age at which a member's record no longer vouches for it,
	// and so also how far the members' clocks may differ.
	MaxSilence = 90 * time.Second
	// MaxUnderWay is how long a rotation may take before it counts as overdue.
	MaxUnderWay = 24 * time.Hour
)

// Input is all that a decision rests on.
type Input struct {
	Policy
	Now time.Time
	// Source is the hash of this member's source.
	Source string
	// WriteKeys are those of the published file, without identity.
	WriteKeys []config.Key
	Ages      Ages
	// Shared are the ages in etcd, and FirstSeen is when keys first wrote on this machine.
	Shared    Ages
	FirstSeen map[config.Key]time.Time
	// Made is when the installer made keys on this machine.
	Made map[config.Key]time.Time
	// Turned is when KMS keys were turned with no rotation, by provider.
	Turned map[string]time.Time
	Last   Rotation
	// Revision is that of the record which Last is from. A rotation may start only on that.
	Revision int64
	Readiness
}

// Readiness is what decides whether the cluster could start a rotation.
type Readiness struct {
	// CanTurnKMS is whether there is a turnKey hook.
	CanTurnKMS bool
	Sharing    bool
	// NoRecoveryKey means that this member may make no static key.
	NoRecoveryKey bool
	// Members are all that are in the ledger, and this one in any case.
	Members []Member
	// Unknown, if set, is why Members may be wrong, and Hold why a new key could not be promoted.
	Unknown, Hold error
}

// Member is one control-plane machine.
type Member struct {
	Name string
	// InSync is whether its API server runs the source that it has.
	InSync bool
	// Heard is the time in its record, or zero if it has none that can be used.
	// The rest is from that record.
	Heard  time.Time
	Source string
	// Current means that Source is the newest generation, or that there is no sharing.
	Current  bool
	Writable bool
	Ages     Ages
}

// Rotation is the cluster's last. The zero Rotation is none.
type Rotation struct {
	Started, Completed time.Time
	// Keys are those that it makes, and the KMS providers whose keys it turns.
	Keys []config.Key
}

// UnderWay reports whether it has yet to end.
func (r Rotation) UnderWay() bool { return !r.Started.IsZero() && r.Completed.IsZero() }

// Decision says whether to start a rotation now.
type Decision struct {
	Start bool
	// OnlyKMS means that no static key is due.
	OnlyKMS bool
	// Rotated is the end of the last rotation of any write key, Due when the
	// oldest comes of age, and Next the first chance from then and from now.
	// Each is zero if there is none.
	Rotated, Due, Next time.Time
	// Overdue means that a rotation could have started and has not, or is unfinished after 24 hours.
	Overdue bool
	// Broken, if set, is why the schedule cannot work, whether or not it is due.
	Broken error
	// Waiting, if set, is what holds up a rotation that is due, or under way.
	Waiting error
}

func (in Input) isRecent(t time.Time) bool { return in.Now.Sub(t).Abs() < MaxSilence }

func (in Input) canTurn(key config.Key) bool {
	return (key.Provider.IsStatic() && !in.NoRecoveryKey) || (key.Provider == config.KMSv2 && in.CanTurnKMS)
}

// due returns when the oldest of keys comes of age.
func (in Input) due(keys []config.Key) time.Time {
	oldest := slices.MinFunc(keys, func(a, b config.Key) int { return in.Ages.Since(a).Compare(in.Ages.Since(b)) })
	return in.Ages.Since(oldest).Add(in.Every)
}

// Decide expects in.Ages to be what Learn has returned. Since an age starts when
// a rotation ends, any length of downtime is made up for by one rotation.
func Decide(in Input) Decision {
	if len(in.WriteKeys) == 0 {
		return Decision{Broken: fault.Errorf("nothing is encrypted, so there is no key to turn").WithHint("put a key before identity in the source")}
	}
	d := Decision{Due: in.due(in.WriteKeys)}
	for _, age := range in.Ages {
		d.Rotated = later(d.Rotated, age.Rotated)
	}
	d.Overdue = !in.Now.Before(in.Window.opening(d.Due))

	// A key that keyturn cannot turn is overdue, but must not set off rotations of the others.
	turnable := slices.DeleteFunc(slices.Clone(in.WriteKeys), func(key config.Key) bool { return !in.canTurn(key) })
	unfit := in.unfitMember(turnable)
	d.Broken = cmp.Or(unfit, in.unturnableKey())
	if in.Last.UnderWay() {
		// The time counts from when it was due, or each new attempt would start the 24 hours again.
		d.Overdue = in.Now.Sub(earlier(in.Last.Started, in.Window.opening(d.Due))) > MaxUnderWay
		d.Waiting = fmt.Errorf("the rotation that started at %s is not complete", in.Last.Started.UTC().Format(time.RFC3339))
		if in.Now.Sub(in.Last.Started) > MaxUnderWay {
			d.Waiting = fault.Wrap(d.Waiting).WithHint(`see "keyturn status" on each member; if its source is lost, run "keyturn rotate --abandon"`)
		}
		return d
	}
	if len(turnable) == 0 || unfit != nil {
		return d
	}
	due := in.due(turnable)
	d.Next = in.Window.opening(later(due, in.Now))
	switch {
	case in.Now.Before(due):
	case d.Next.After(in.Now):
		d.Waiting = fmt.Errorf("the window %q is closed", in.Window)
	default:
		d.Waiting = in.unreadyMember()
		d.Start = d.Waiting == nil
		d.OnlyKMS = !slices.ContainsFunc(turnable, func(key config.Key) bool {
			return key.Provider.IsStatic() && !in.Now.Before(in.due([]config.Key{key}))
		})
	}
	return d
}

// unturnableKey says why keyturn cannot rotate one of the write keys, or returns nil.
func (in Input) unturnableKey() error {
	for _, key := range in.WriteKeys {
		switch {
		case key.Provider == config.KMSv1:
			return fault.Errorf("values under %s carry no key ID, so keyturn cannot rotate it", key).WithHint("move to KMS v2")
		case key.Provider.IsStatic() && in.NoRecoveryKey:
			return fault.Wrap(recovery.ErrNoChoice).WithHint(recovery.GiveOne)
		case !in.canTurn(key):
			return fault.Errorf("the key of %s turns in the KMS, and there is no turnKey hook", key).
				WithHint(`add one to the --hooks file, or turn the key yourself and run "keyturn rotate"`)
		}
	}
	return nil
}

// unfitMember finds a member that cannot follow a rotation until it is set up differently.
func (in Input) unfitMember(turnable []config.Key) error {
	if len(in.Members) > 1 && !in.Sharing {
		return fault.Errorf("the cluster has %d members, and does not share its source", len(in.Members)).WithHint("give each of them --share-secret")
	}
	writesSource := slices.ContainsFunc(turnable, func(key config.Key) bool { return key.Provider.IsStatic() })
	for _, m := range in.Members {
		switch {
		case in.Unknown != nil:
		case m.Heard.IsZero():
			return fault.Errorf("%s takes no part in sharing", m.Name).
				WithHint("its keyturn is too old, or lacks this cluster's --share-secret")
		case writesSource && !m.Writable:
			return fault.Errorf("keyturn cannot write the source on %s", m.Name).WithHint("mount the source's directory there, and let keyturn write in it")
		}
	}
	return nil
}

func (in Input) unreadyMember() error {
	if err := cmp.Or(in.Unknown, in.Hold); err != nil {
		return err
	}
	for _, m := range in.Members {
		switch {
		case !in.isRecent(m.Heard):
			return fault.Errorf("%s was last heard from at %s", m.Name, m.Heard.UTC().Format(time.RFC3339)).
				WithHint(`check its keyturn and its clock; if it is gone for good, run "keyturn member remove" with its name`)
		case !m.Current || m.Source != in.Source:
			return fault.Errorf("the source on %s is not the newest generation", m.Name).WithHint(`run "keyturn share" there`)
		case !m.InSync:
			return fault.Errorf("%s is not InSync", m.Name).WithHint(`run "keyturn status" there`)
		}
	}
	return nil
}
