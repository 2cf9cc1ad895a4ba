package ledger

import (
	"context"
	"errors"
	"reflect"
	"strings"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/record"
)

// HealthRecords starts the name of each member's Health.
const HealthRecords = "health/"

// Health is how a member stands, for the others to show. No step depends on it.
type Health struct {
	Version int `json:"version"`
	// Run is that of the member's record in the ledger. With another, this is of an earlier process.
	Run string `json:"run"`
	// Conditions are those that are not true.
	Conditions []status.Condition `json:"conditions,omitempty"`
	// Unfit, if set, is why it could not finish a rotation.
	Unfit string `json:"unfit,omitempty"`
}

var healthFormat = record.Format[Health]{Version: 1}

// Healths reads every member's, and leaves out those that cannot be used.
func (s *Store) Healths(ctx context.Context) (map[string]Health, error) {
	stored, err := s.List(ctx, HealthRecords)
	healths := map[string]Health{}
	for _, r := range stored {
		if h, err := healthFormat.Decode(r.Data); err == nil {
			healths[strings.TrimPrefix(r.Name, HealthRecords)] = h
		}
	}
	return healths, err
}

// PutHealth stores a member's own, unless that is as it was.
func (s *Store) PutHealth(ctx context.Context, member string, h Health) error {
	h.Version = healthFormat.Version
	old, revision, err := healthFormat.Load(ctx, s, HealthRecords+member)
	if reflect.DeepEqual(old, h) || (err != nil && !errors.Is(err, record.ErrDamaged)) {
		return err
	}
	_, err = healthFormat.Swap(ctx, s, HealthRecords+member, h, revision)
	return err
}
