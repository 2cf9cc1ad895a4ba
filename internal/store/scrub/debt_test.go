package scrub

import (
	"testing"

	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func scrubbedAt(revision int64) *Result { return &Result{Clusters: []*Cluster{{Revision: revision}}} }

func TestWhenAScrubIsOwed(t *testing.T) {
	exposed := Debt{}.AfterScan(10, true)
	moved := exposed.AfterRewrite(20, true, true)
	for name, c := range map[string]struct {
		debt Debt
		owed bool
	}{
		"nothing was ever exposed":           {Debt{}.AfterScan(10, false).AfterRewrite(20, false, true), false},
		"a scrub before the objects move":    {exposed.AfterScrub(scrubbedAt(15)), true},
		"a scrub that began before they did": {moved.AfterScrub(scrubbedAt(19)), true},
		"a scrub after they have":            {moved.AfterScrub(scrubbedAt(20)), false},
		"a rewrite that leaves some":         {exposed.AfterRewrite(20, true, false).AfterScrub(scrubbedAt(25)), true},
		"another program moved them":         {exposed.AfterScan(30, false).AfterScrub(scrubbedAt(25)), true},
		"a rewrite that no scan preceded":    {Debt{}.AfterRewrite(20, true, true), true},
		"a slow member's earlier scan":       {moved.AfterScrub(scrubbedAt(20)).AfterScan(12, true), false},
		"an ordinary rotation afterwards":    {moved.AfterScrub(scrubbedAt(20)).AfterRewrite(40, false, true), false},
	} {
		fx.Equal(t, name, c.debt.Owed(), c.owed)
	}
}

func TestTheRecordOfScrubs(t *testing.T) {
	const key = "/keyturn/records/registry#" + DebtRecord
	server := testenv.StartEtcd(t, testenv.EtcdOptions{})
	store, err := ledger.NewStore(server.Dial())
	fx.Must(t, err)
	want := Debt{Version: 1, Until: 20, Exposed: true, Scrubbed: 7, Revoked: 2}
	_, err = AmendDebt(t.Context(), store, func(Debt) Debt { return want })
	fx.Must(t, err)
	server.Put(key, fx.JSONSample(t, "format1/scrub.json", server.Get(key)))
	got, err := LoadDebt(t.Context(), store)
	fx.Must(t, err)
	fx.Equal(t, "the sample", got, want)

	want.Renewing = true
	_, err = AmendDebt(t.Context(), store, func(Debt) Debt { return want })
	fx.Must(t, err)
	server.Put(key, fx.JSONSample(t, "format1/scrub-renewing.json", server.Get(key)))
	got, err = LoadDebt(t.Context(), store)
	fx.Must(t, err)
	fx.Equal(t, "the sample of a scrub that was cut short", got, want)

	server.Put(key, []byte("{"))
	got, err = LoadDebt(t.Context(), store)
	fx.Must(t, err)
	fx.Equal(t, "whether a damaged record counts as owed", got.Owed(), true)
}

func TestWhatIsNotScrubbedUnattended(t *testing.T) {
	for want, cluster := range map[string]*Cluster{
		"crashes if its disk fills": {Members: []Member{{Version: "3.4.23"}}},
		"too long a pause":          {Members: []Member{{SurvivesFullDisk: true, Bytes: MaxUnattended + 1}}},
		"over its quota":            {NoSpace: true},
	} {
		err := (&Result{Clusters: []*Cluster{cluster}}).CheckUnattended()
		if err == nil {
			t.Fatalf("no error, want %q", want)
		}
		fx.Contains(t, err.Error(), want)
	}
}
