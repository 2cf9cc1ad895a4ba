package share

import (
	"context"
	"errors"
	"strings"

	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// Records starts the name of each of sharing's records in etcd.
const Records = "share/"

// Store is the place of one cluster's records in etcd.
type Store interface {
	// List returns them all by key, as they were at one moment.
	List(context.Context) (map[string]Stored, error)
	// Put returns ledger.ErrConflict unless the key is at revision, which is 0 for none.
	Put(ctx context.Context, key string, data []byte, revision int64) error
	// Members returns the names in the ledger.
	Members(context.Context) ([]string, error)
}

// Stored is a record whose MAC has not been checked.
type Stored struct {
	Data     []byte
	Revision int64
}

func keyOf(kind recordKind, name string) string {
	if name == "" {
		return string(kind)
	}
	return string(kind) + "/" + name
}

// Etcd is the Store of a real cluster.
type Etcd struct{ Store *ledger.Store }

// List implements Store.
func (e Etcd) List(ctx context.Context) (map[string]Stored, error) {
	records, err := e.Store.List(ctx, Records)
	stored := map[string]Stored{}
	for _, r := range records {
		stored[strings.TrimPrefix(r.Name, Records)] = Stored{r.Data, r.Revision}
	}
	return stored, err
}

// Put implements Store.
func (e Etcd) Put(ctx context.Context, key string, data []byte, revision int64) error {
	_, err := e.Store.Put(ctx, Records+key, data, revision)
	return err
}

// Members implements Store.
func (e Etcd) Members(ctx context.Context) ([]string, error) {
	l, err := e.Store.Load(ctx)
	if err != nil {
		return nil, err
	}
	return l.Names(), nil
}

// put signs a record, and stores it if its key is still as it was found. To lose
// that race is no error: the winner's write brings on another pass.
func put[T any](ctx context.Context, store Store, signer Signer, kind recordKind, name string, v T, found *records) (won bool, err error) {
	data, err := sign(signer, kind, name, v)
	if err != nil {
		return false, err
	}
	key := keyOf(kind, name)
	err = store.Put(ctx, key, data, found.stored[key].Revision)
	if errors.Is(err, ledger.ErrConflict) {
		return false, nil
	}
	return err == nil, err
}
