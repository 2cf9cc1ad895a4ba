package assess

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/rotation"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestAHooksOutputStaysOnItsMachine(t *testing.T) {
	s := Snapshot{
		Snapshot: &gate.Snapshot{At: time.Now()}, PostSwap: new("output of postSwap"),
		Schedule: &Schedule{
			Decision: &rotation.Decision{Due: time.Now(), Overdue: true},
			Failure:  status.Waiting.Because(status.HookFailed, "output of turnKey"),
		},
	}
	s.Failure = status.Waiting.Because(status.HookFailed, "output of preSwap")
	public, err := json.Marshal(ForCluster(s))
	fx.Must(t, err)
	fx.Equal(t, "output in "+string(public), strings.Contains(string(public), "output of"), false)
	fx.Contains(t, s.Conceal(s.Headline()).Message, "a hook has failed")
	local, err := json.Marshal(Status(s))
	fx.Must(t, err)
	fx.Contains(t, string(local), "output of preSwap", "output of postSwap", "output of turnKey")
}
