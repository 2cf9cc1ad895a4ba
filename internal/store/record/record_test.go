package record_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

type part struct {
	ID   string `json:"id,omitempty"`
	Size int64  `json:"size,omitempty"`
}

type sample struct {
	Version int             `json:"version"`
	Note    string          `json:"note,omitempty"`
	Parts   map[string]part `json:"parts,omitempty"`
	List    []part          `json:"list,omitempty"`
}

var format = record.Format[sample]{Version: 1, Valid: func(s sample) bool { return s.Note != "invalid" }}

func TestDecode(t *testing.T) {
	for data, want := range map[string]error{
		`{"version": 1}`: nil, `{"version": 2, "note": 3}`: record.ErrNewer,
		``: record.ErrDamaged, `null`: record.ErrDamaged, `{}`: record.ErrDamaged, `{"version": "1"}`: record.ErrDamaged,
		`{"version": 1, "note": 3}`: record.ErrDamaged, `{"version": 1, "note": "invalid"}`: record.ErrDamaged,
	} {
		if _, err := format.Decode([]byte(data)); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", data, err, want)
		}
	}
}

func TestUnknownFields(t *testing.T) {
	const stored = `{"version": 1, "note": "n", "big": 9007199254740993, "parts": {"id": {"id": "x", "new": [1]}}, "list": [{"size": 1, "new": 2}]}`
	for want, change := range map[string]func(*sample){
		`{"big":9007199254740993,"list":[{"new":2,"size":1}],"parts":{"id":{"id":"x","new":[1],"size":5}},"version":1}`: func(s *sample) {
			s.Note, s.Parts["id"] = "", part{"x", 5}
		},
		`{"big":9007199254740993,"list":[{"size":7},{"new":2,"size":1}],"note":"n","parts":{"id":{"id":"another"}},"version":1}`: func(s *sample) {
			s.List, s.Parts["id"] = []part{{Size: 7}, s.List[0]}, part{ID: "another"}
		},
		`{"big":9007199254740993,"note":"n","parts":{"b":{}},"version":1}`: func(s *sample) {
			s.List, s.Parts = nil, map[string]part{"b": {}}
		},
	} {
		s, err := format.Decode([]byte(stored))
		fx.Must(t, err)
		change(&s)
		data, err := format.Encode(s, []byte(stored))
		fx.Must(t, err)
		fx.Equal(t, "written", string(data), want)
	}

	s := sample{Version: 1, Note: "<b>", List: []part{{"y", 1}}}
	plain, err := json.Marshal(s)
	fx.Must(t, err)
	for _, previous := range []string{"", "damaged", "{\n \"list\": [{\"size\": 1, \"id\": \"y\"}], \"version\": 1}"} {
		data, err := format.Encode(s, []byte(previous))
		fx.Must(t, err)
		fx.Equal(t, "with no unknown field", string(data), string(plain))
	}
}

func TestInEtcd(t *testing.T) { testenv.OnEachStore(t, testInEtcd) }

func testInEtcd(t *testing.T, e *testenv.Etcd) {
	store, err := ledger.NewStore(e.Dial())
	fx.Must(t, err)
	ctx := t.Context()
	const name = "r"
	_, revision, err := format.Load(ctx, store, name)
	fx.Must(t, err)
	fx.Equal(t, "revision of no record", revision, 0)
	first, err := store.Put(ctx, name, []byte(`{"version":1,"later":true}`), 0)
	fx.Must(t, err)
	second, err := format.Swap(ctx, store, name, sample{Version: 1, Note: "n"}, first)
	fx.Must(t, err)
	for _, stale := range []int64{0, first} {
		_, err = store.Put(ctx, name, nil, stale)
		fx.Equal(t, "a write at an old revision", err, record.ErrConflict)
	}
	stored, err := store.Get(ctx, name)
	fx.Must(t, err)
	fx.Equal(t, "stored", string(stored.Data), `{"later":true,"note":"n","version":1}`)

	newer, err := store.Put(ctx, name, []byte(`{"version":2}`), second)
	fx.Must(t, err)
	_, err = format.Swap(ctx, store, name, sample{Version: 1}, newer)
	fx.Contains(t, fmt.Sprint(err), name+" has format 2", "upgrade")

	const key = "/keyturn/ledger/registry"
	e.Put(key, []byte(`{"version":1,"epoch":3,"members":{"newer":{"id":"n","zone":"z"},"cp1":{"id":"c","zone":"y"}}}`))
	l, err := store.Load(ctx)
	fx.Must(t, err)
	l.Register("cp1", ledger.Member{ID: "c", Run: "again"}, nil)
	fx.Must(t, store.Swap(ctx, l))
	fx.Contains(t, string(e.Get(key)), `"epoch":3`, `"zone":"z"`, `"zone":"y"`, `"run":"again"`)
}

func TestOnDisk(t *testing.T) {
	path := testenv.WriteFile(t, "r.json", `{"version":1,"later":true}`)
	fx.Must(t, statedir.Store(format, path, sample{Version: 1, Note: "n"}))
	stored, err := os.ReadFile(path)
	fx.Must(t, err)
	fx.Equal(t, "stored", string(stored), `{"later":true,"note":"n","version":1}`)

	fx.Must(t, os.WriteFile(path, []byte(`{"version":2}`), 0o600))
	fx.Contains(t, fmt.Sprint(statedir.Store(format, path, sample{Version: 1})), path+" has format 2", "upgrade")
	_, found, err := statedir.Load(format, path+".absent", nil)
	fx.Must(t, err)
	fx.Equal(t, "whether a missing file is found", found, false)
}
