package report

import (
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestASilentMembersLastRecordProvesNothing(t *testing.T) {
	withKey := func(name string) *config.File {
		file, err := config.Parse([]byte(fx.File(fx.Static("aescbc", name))))
		fx.Must(t, err)
		return file
	}
	f := &facts{Options: Options{Now: time.Now()}, file: withKey("new"), survey: &survey.Survey{}}
	for key, want := range map[string]string{"new": "was not seen", "retired": "runs other keys"} {
		live := withKey(key).Shape()
		var silent ledger.Member
		silent.LiveHash, silent.Running, silent.LastSeen = live.Hash, []config.Shape{live}, f.Now.Add(-24*time.Hour)
		report := &Report{Servers: []Server{f.memberServer("cp2", silent)}}
		fx.Equal(t, "LiveConfig, last seen with the key "+key, f.liveConfig(report).Verdict, status.Unknown)
		fx.Contains(t, f.liveConfig(report).Message, want)
	}
}
