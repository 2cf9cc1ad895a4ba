package ledger

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// RotationRecord is the name of the record that holds Rotations.
const RotationRecord = "rotation"

var rotationsFormat = record.Format[Rotations]{Version: 1, Subject: "the record of rotations in etcd"}

// Rotations is what the members share about turning keys. It holds names and
// fingerprints, and decides no step: a wrong one can only cause or delay a rewrite.
type Rotations struct {
	Version int `json:"version"`
	// Current is unfinished, and Last is the latest that was completed. Either may be nil.
	Current *Rotation `json:"current,omitempty"`
	Last    *Rotation `json:"last,omitempty"`
	// KeyIDs are the latest that each KMS v2 provider has had, oldest first.
	KeyIDs []status.KeyID `json:"keyIDs,omitempty"`
	// Settled is each provider's key ID at the end of its last rotation, or else its first.
	Settled map[string]string `json:"settled,omitempty"`

	// Revision is the record's in etcd, and 0 if there is none.
	Revision int64 `json:"revision,omitempty"`
}

// Rotation is one turn of the keys.
type Rotation struct {
	// Member is where it was started, and By who asked.
	Member string `json:"member"`
	By     string `json:"by,omitempty"`
	// Keys are the new static keys. It is by their fingerprints that a source is recognised.
	Keys []config.Key `json:"keys,omitempty"`
	// From has the key ID that each KMS provider in it is leaving.
	From map[string]string `json:"from,omitempty"`
	// Revokes means that it was started to revoke every earlier key.
	Revokes bool `json:"revokes,omitempty"`
	// Output means that other tooling is to deliver the source.
	Output    bool      `json:"output,omitempty"`
	Started   time.Time `json:"started"`
	Completed time.Time `json:"completed,omitzero"`
	// ScanRevision is the etcd revision at which a scan found nothing stale.
	ScanRevision int64 `json:"scanRevision,omitempty"`
}

// Is reports whether two records, either of which may be nil, are of one rotation.
func (r *Rotation) Is(other *Rotation) bool {
	return r != nil && other != nil && r.Member == other.Member && r.Started.Equal(other.Started)
}

// WrittenBy reports whether a config, which may be nil, writes all the new keys.
func (r *Rotation) WrittenBy(f *config.File) bool {
	return f != nil && !slices.ContainsFunc(r.Keys, func(key config.Key) bool {
		return !slices.ContainsFunc(f.Shape().WriteKeys(), func(writer config.Key) bool { return writer.Fingerprint == key.Fingerprint })
	})
}

// KeyNames returns the new keys as users see them.
func (r *Rotation) KeyNames() []string {
	names := []string{}
	for _, key := range r.Keys {
		names = append(names, key.String())
	}
	return names
}

// Since returns when a provider was first seen with a key ID, or the zero time.
func (r Rotations) Since(provider, id string) time.Time {
	for _, seen := range r.KeyIDs {
		if seen.Provider == provider && seen.ID == id {
			return seen.Since
		}
	}
	return time.Time{}
}

// LoadRotations reads the record. One that is damaged counts as none, as nothing
// is lost with it but the knowledge of an unfinished rotation.
func (s *Store) LoadRotations(ctx context.Context) (Rotations, error) {
	r, revision, err := rotationsFormat.Load(ctx, s, RotationRecord)
	switch {
	case errors.Is(err, record.ErrNewer):
		return Rotations{}, err
	case err != nil && !errors.Is(err, record.ErrDamaged):
		return Rotations{}, fault.Unknown(err)
	}
	r.Revision = revision
	return r, nil
}

// SwapRotations stores r if the record is still at r.Revision, and updates that.
func (s *Store) SwapRotations(ctx context.Context, r *Rotations) error {
	stored := *r
	stored.Version, stored.Revision = rotationsFormat.Version, 0
	revision, err := rotationsFormat.Swap(ctx, s, RotationRecord, stored, r.Revision)
	if err == nil {
		r.Revision = revision
	}
	return err
}
