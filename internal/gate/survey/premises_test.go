package survey

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// leased is an etcd with one Lease, last renewed at the given time.
type leased struct {
	Etcd
	renewed time.Time
}

func (e leased) Leases(context.Context) ([]ledger.Lease, bool, error) {
	return []ledger.Lease{{Name: "own", Revision: e.renewed.Unix(), Renewed: e.renewed}}, false, nil
}

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func machine(t *testing.T) *Machine {
	f, err := config.Parse([]byte(fx.File(fx.Static("aescbc", "a"))))
	fx.Must(t, err)
	m := &Machine{Name: "cp1", Source: f, Published: f, Setup: Setup{Etcd: "one"}, OwnLease: func([]ledger.Lease) string { return "own" }}
	m.Server.Answers, m.Server.ReportsHash, m.Server.Started = true, true, start
	return m
}

// held surveys at a second, with the Lease renewed at another, and returns the reason for any hold.
func held(t *testing.T, m *Machine, now, renewed time.Duration) status.Reason {
	m.Server.AskedAt = start.Add(now * time.Second)
	s := Take(t.Context(), *m, leased{renewed: start.Add(renewed * time.Second)}, ledger.New(), nil, m.Server.AskedAt)
	if m.Renewals, m.Record.Etcd = s.Renewals, s.Etcd; s.FailedPremise == nil {
		return ""
	}
	return s.FailedPremise.Reason
}

func TestOnlyARenewalByThisProcessProvesAnEtcd(t *testing.T) {
	m := machine(t)
	fx.Equal(t, "a fresh Lease, as a new copy has too", held(t, m, 100, 99), status.Verifying)
	fx.Equal(t, "once it has advanced", held(t, m, 110, 109), "")

	m.Server.Started = start.Add(120 * time.Second)
	fx.Equal(t, "an advance from before a restart", held(t, m, 121, 119), status.Verifying)
	fx.Equal(t, "none since", held(t, m, 150, 119), status.EtcdElsewhere)
	m.Server.Answers = false
	fx.Equal(t, "with the server down after that", held(t, m, 160, 119), status.EtcdElsewhere)
}

func TestAServerThatCannotRenewKeepsItsVerdict(t *testing.T) {
	m := machine(t)
	held(t, m, 100, 99)
	held(t, m, 110, 109)
	m.Server.CannotRenew = true
	held(t, m, 500, 109)
	fx.Equal(t, "with the Leases' KMS out", held(t, m, 600, 109), "")
	m.Setup.Etcd = "another"
	fx.Equal(t, "and keyturn pointed elsewhere", held(t, m, 610, 109), status.EtcdElsewhere)
}

func TestAnOverrideThatOnlyOneSideHas(t *testing.T) {
	for _, counts := range [][2]int{{1, 0}, {0, 1}} {
		m := machine(t)
		m.Server.EtcdOverrides, m.Setup.Overrides = counts[0], counts[1]
		fx.Equal(t, fmt.Sprint(counts), held(t, m, 100, 99), status.EtcdOverrideMissing)
	}
}

func TestLostFlagsProveNoFirstPublish(t *testing.T) {
	m := machine(t)
	m.Published, m.Record.Seen = nil, ledger.Serials{"cp1": 1, "cp2": 1}
	fx.Equal(t, "reason", plan.Next(Alone(t.Context(), *m).Input).Wait.Reason, status.PeersUnseen)
}

func TestAnotherEtcdProvesNoFirstPublish(t *testing.T) {
	m := machine(t)
	m.Published, m.Setup.OtherEtcd = nil, errors.New("the manifest has another prefix")
	s := Take(t.Context(), *m, leased{renewed: start}, ledger.New(), nil, start)
	fx.Equal(t, "reason", plan.Next(s.Input).Wait.Reason, status.EtcdElsewhere)
}

func TestAnotherEtcdIsNotTakenForARestoredOne(t *testing.T) {
	m := machine(t)
	m.Record.Seen = ledger.Serials{"cp1": 1, "cp2": 1}
	held(t, m, 100, 99)
	fx.Equal(t, "with a Lease that stands still", held(t, m, 130, 99), status.EtcdElsewhere)
	s := Take(t.Context(), *m, leased{renewed: start.Add(99 * time.Second)}, ledger.New(), nil, m.Server.AskedAt)
	fx.Equal(t, "the doubt of the ledger", s.MembersUnknown.Reason, status.LedgerRestored)
	fx.Equal(t, "its hint", s.MembersUnknown.Hint, etcdHint)
	fx.Equal(t, "with a Lease that advances, as after a restore", held(t, m, 140, 139), "")
}
