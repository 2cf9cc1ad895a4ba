package assess

import (
	"testing"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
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
