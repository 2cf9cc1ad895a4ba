package ledger

import (
	"testing"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestHealthRecords(t *testing.T) {
	const records = "/keyturn/records/registry#" + HealthRecords
	server := testenv.StartEtcd(t, testenv.EtcdOptions{})
	store, err := NewStore(server.Dial())
	fx.Must(t, err)
	want := Health{Version: 1, Run: "run", Unfit: "cannot write the state", Conditions: []status.Condition{
		{Type: status.Maintained, Status: status.False, Reason: "StateUnwritable", Message: "cannot write the state", Hint: "make room"},
	}}
	server.Put(records+"cp1", []byte("damaged"))
	fx.Must(t, store.PutHealth(t.Context(), "cp1", want))
	server.Put(records+"cp2", fx.JSONSample(t, "format1/health.json", server.Get(records+"cp1")))
	server.Put(records+"newer", []byte(`{"version": 2}`))

	got, err := store.Healths(t.Context())
	fx.Must(t, err)
	fx.Same(t, "the records", got, map[string]Health{"cp1": want, "cp2": want})
}
