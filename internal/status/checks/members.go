package checks

import (
	"context"

	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// checkMembers fails where the daemons would promote no key.
func (s *subject) checkMembers(ctx context.Context) (string, error) {
	if s.Etcd == nil {
		return "", errNoEtcd
	}
	file, err := s.needFile()
	if err != nil {
		return "", err
	}
	cluster := survey.Request{Etcd: s.Etcd, API: s.API, Flags: &survey.Flags{Cluster: &s.Cluster, Published: s.Publish}, Source: file, Published: file, StateDir: s.StateDir}.Take(ctx)
	switch {
	case cluster.Ledger == nil:
		return "", fault.Unknown(cluster.MembersUnknown)
	case len(cluster.Ledger.Members) == 0:
		return "", notApplicable("no daemon has registered in this etcd")
	}
	if cause := plan.Doubt(cluster.Input); cause != nil {
		return "", cause
	}
	return text.Count(len(cluster.Ledger.Members), "member") + ", and no API server without one", nil
}
