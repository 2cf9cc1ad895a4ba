package daemon

import (
	"testing"

	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestAnEditIsNotSharedOnAVerdictMadeWithoutEtcd(t *testing.T) {
	var s gate.Snapshot
	s.Published, s.SourceHash, s.Accepted, s.Survey = parse(t, "a"), "edit", true, &survey.Survey{}
	fx.Equal(t, "accepted", verdictOf(&s).Accepted, "edit")
	s.Survey.MembersUnknown = status.Waiting.Because(status.EtcdUnavailable, "down")
	fx.Equal(t, "accepted without etcd", verdictOf(&s).Accepted, "")
}
