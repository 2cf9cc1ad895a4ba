package rotation

import (
	"context"
	"encoding/json"
	"path/filepath"

	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

const (
	// agesFile is in the state directory, and AgesRecord in etcd.
	agesFile   = "ages.json"
	AgesRecord = "ages"
)

// Store is where the members share their records. See ledger.Store.
type Store interface {
	LoadRotations(context.Context) (ledger.Rotations, error)
	SwapRotations(context.Context, *ledger.Rotations) error
	Get(ctx context.Context, name string) (ledger.Record, error)
	Put(ctx context.Context, name string, data []byte, revision int64) (int64, error)
}

// storedAges is the format of both.
type storedAges struct {
	Version int  `json:"version"`
	Ages    Ages `json:"ages"`
}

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
	record, err := store.Get(ctx, AgesRecord)
	var stored storedAges
	if json.Unmarshal(record.Data, &stored) == nil && stored.Version == statedir.Version {
		r.Ages = stored.Ages
	}
	r.agesRevision, r.newerAges = record.Revision, stored.Version > statedir.Version
	return r, err
}

func encodeAges(ages Ages) []byte {
	data, _ := json.Marshal(storedAges{statedir.Version, ages}) // it has only strings and times that were parsed or measured
	return data
}

func readAges(dir *statedir.Dir) (Ages, error) {
	var stored storedAges
	found, err := statedir.ReadVersioned(dir, agesFile, &stored, func() bool { return stored.Version == statedir.Version })
	if !found {
		return nil, err
	}
	return stored.Ages, nil
}

func writeAges(stateDir string, ages Ages) error {
	return statedir.WriteFile(filepath.Join(stateDir, agesFile), encodeAges(ages))
}
