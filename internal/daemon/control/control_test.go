package control

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/status"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

func serve(t *testing.T, d Daemon) (dir string, server *http.Server) {
	dir = filepath.Join(t.TempDir(), strings.Repeat("long", 30))
	fx.Must(t, os.Mkdir(dir, 0o700))
	l, err := Listen(t.Context(), dir)
	fx.Must(t, err)
	server = &http.Server{Handler: Handler(d)}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
	return dir, server
}

func TestHintsAndUnknownsCrossTheSocket(t *testing.T) {
	for _, sent := range []error{fault.Errorf("no").WithHint("do this"), fault.Unknown(errors.New("etcd is away"))} {
		dir, server := serve(t, Daemon{AskRewrite: func(context.Context, string) error { return sent }})
		got := NewClient(dir).AskRewrite(t.Context(), "")
		fx.Equal(t, "error", got.Error(), sent.Error())
		fx.Equal(t, "message", fault.Message(got), fault.Message(sent))
		fx.Equal(t, "could not tell", fault.IsUnknown(got), fault.IsUnknown(sent))

		fx.Must(t, server.Close())
		fx.Equal(t, "could not tell, with no daemon", fault.IsUnknown(NewClient(dir).AskRewrite(t.Context(), "")), true)
	}
}

func TestEachCallHasANameAndALimit(t *testing.T) {
	for call := range reflect.TypeFor[Daemon]().Fields() {
		limit, err := time.ParseDuration(call.Tag.Get("limit"))
		if err != nil || limit <= 0 || call.Tag.Get("call") == "" || call.Type.NumIn() > 2 || call.Type.NumOut() > 2 {
			t.Errorf("%s is not of the form that the socket needs", call.Name)
		}
	}
}

// The daemon's gate does not get as far as a source that is to be shared. The
// client runs out of time on its second look.
func TestAChoiceThatTimesOutNamesWhatHoldsIt(t *testing.T) {
	ctx, timeout := context.WithCancel(t.Context())
	defer timeout()
	var looks atomic.Int32
	dir, _ := serve(t, Daemon{
		Share: func(context.Context, share.Side) (share.Summary, error) {
			if looks.Add(1) == 2 {
				timeout()
			}
			return share.Summary{Standing: share.Edited, Taking: share.Local, SourceHash: "a"}, nil
		},
		Report: func(context.Context) (Report, error) {
			cause := status.Waiting.Because(status.DuplicateMember, "another daemon is cp1").WithHint("rename one")
			return Report{Status: status.Status{Cause: *cause, SourceHash: "a"}}, nil
		},
	})
	_, err := NewClient(dir).AwaitTaken(ctx)
	fx.Contains(t, fmt.Sprint(err), "not done yet", "another daemon is cp1", "hint: rename one")
}

func TestShort(t *testing.T) {
	self := status.Member{Name: "cp1"}
	for want, peer := range map[string]status.Member{
		"<nil>": {Name: "cp2", SameKeys: true, SourceHash: "b", PublishedHash: "b", LiveHash: "b"},
		"these machines have another source: cp2":               {Name: "cp2", SourceHash: "old"},
		`the source is not live on member "cp2": it is on fire`: {Name: "cp2", SameKeys: true, SourceHash: "a", PublishedHash: "a", Trouble: "it is on fire"},
	} {
		r := Report{HasEtcd: true, Status: status.Status{
			Member: "cp1", SourceHash: "a", PublishedHash: "a", LiveEvidence: status.ByHash, Members: []status.Member{self, peer},
		}}
		fx.Equal(t, "what falls short", fmt.Sprint(r.Short(Live)), want)
	}
	fx.Equal(t, "could not tell, with no members", fault.IsUnknown(Report{HasEtcd: true}.Short(Published)), true)
}
