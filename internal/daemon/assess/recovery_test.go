package assess

import (
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestAnArchivedKeyVouchesOnlyForItsOwnObjects(t *testing.T) {
	s := Snapshot{Snapshot: &gate.Snapshot{}, Sealed: &recovery.State{}}
	s.Survey = &survey.Survey{}
	verdict := func(unreadable ...string) status.Verdict {
		result := &scan.Result{Unreadable: make([]scan.Object, 1), Rescues: []scan.Rescue{{Key: "aescbc/archived", Objects: 2}}}
		for _, name := range unreadable {
			result.Usage = append(result.Usage, scan.Usage{Resource: "secrets", Key: config.Key{Provider: config.AESCBC, Name: name}, Objects: 2, Unreadable: 2})
		}
		return s.allSealed(&checks.Facts{Scan: result, Found: map[string]status.Finding{"Verified": {Verdict: status.True}}}).Verdict
	}
	fx.Equal(t, "with every key in the archive", verdict("archived"), status.True)
	fx.Equal(t, "with one that is nowhere", verdict("archived", "foreign"), status.Unknown)
}

func TestNoBackupIsVouchedForWithoutACurrentScan(t *testing.T) {
	published, err := config.Parse([]byte(fx.File(fx.Static("aescbc", "key1"))))
	fx.Must(t, err)
	current := &Audit{Result: &scan.Result{}, Hash: published.Hash()}
	for name, c := range map[string]struct {
		change func(*Snapshot)
		want   status.Verdict
	}{
		"a current scan":          {func(*Snapshot) {}, status.True},
		"no scan":                 {func(s *Snapshot) { s.Audit = nil }, status.Unknown},
		"a scan of another file":  {func(s *Snapshot) { s.Audit = &Audit{Result: current.Result, Hash: "earlier"} }, status.Unknown},
		"a later scan has failed": {func(s *Snapshot) { s.AuditFailing = true }, status.Unknown},
		"a restore since":         {func(s *Snapshot) { s.Restores, s.Sealed.Restores = 1, 1 }, status.Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			s := Snapshot{
				Snapshot: &gate.Snapshot{Facts: gate.Facts{HasEtcd: true, Published: published, Survey: &survey.Survey{}}},
				Audit:    current, Recovery: recovery.Choice{Recipients: make([]recovery.Recipient, 1)}, Sealed: &recovery.State{Published: published.Hash()},
			}
			s.Tracker.Observe(apiserver.Observation{}, nil, time.Now(), nil)
			c.change(&s)
			fx.Equal(t, "Recoverable", s.facts().Found["Recoverable"].Verdict, c.want)
		})
	}
}
