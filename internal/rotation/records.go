package rotation

import (
	"context"
	"errors"

	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/record"
)

const (
	// agesFile is in the state directory.
	agesFile = "ages.json"
	// AgesRecord is the same in etcd.
	AgesRecord = "ages"
)

// Store is where the members share their records. See ledger.Store.
type Store interface {
	LoadRotations(context.Context) (ledger.Rotations, error)
	SwapRotations(context.Context, *ledger.Rotations) error
	record.KV
}

// storedAges is the format of the ages, on disk and in etcd.
type storedAges struct {
	Version int  `json:"version"`
	Ages    Ages `json:"ages"`
}

var agesFormat = record.Format[storedAges]{Version: statedir.Version}

// Records is what etcd has about turning keys. A value is never changed once made.
type Records struct {
	ledger.Rotations
	// Ages are those that any member has learnt.
	Ages         Ages
	agesRevision int64
	// newerAges means that a later release wrote them, so they are not to be replaced.
	newerAges bool
}

// Load reads the records. Damaged ages count as none, and the members write them again.
func Load(ctx context.Context, store Store) (r Records, err error) {
	if r.Rotations, err = store.LoadRotations(ctx); err != nil {
		return r, err
	}
	stored, revision, err := agesFormat.Load(ctx, store, AgesRecord)
	r.Ages, r.agesRevision = stored.Ages, revision
	r.newerAges = errors.Is(err, record.ErrNewer)
	if r.newerAges || errors.Is(err, record.ErrDamaged) {
		return r, nil
	}
	return r, err
}

func readAges(dir *statedir.Dir) (Ages, error) {
	stored, _, err := statedir.Load(agesFormat, dir.File(agesFile), &dir.Damage)
	return stored.Ages, err
}

func writeAges(dir *statedir.Dir, ages Ages) error {
	return statedir.Store(agesFormat, dir.File(agesFile), storedAges{statedir.Version, ages})
}
