package revoke

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const needsApproval = "Waiting ApprovalNeeded"

// afterPublishing returns the list of a member with no etcd that has published these files, a day apart.
func afterPublishing(t *testing.T, files ...*config.File) *List {
	l, err := Open(Config{StateDir: t.TempDir(), Member: "cp1"})
	fx.Must(t, err)
	archive := statedir.OpenArchive(l.StateDir)
	for i, f := range files {
		fx.Must(t, archive.Put(f.Bytes()))
		fx.Must(t, archive.Log(statedir.Event{Time: time.Date(2026, 1, i+1, 0, 0, 0, 0, time.UTC), Kind: statedir.Published, Hash: f.Hash()}))
	}
	return l
}

func TestAReplacedKeyNeedsAnApproval(t *testing.T) {
	old, current := parse(t, fx.Static("aescbc", "old")), parse(t, fx.Static("aescbc", "new", "old", "staged"))
	l := afterPublishing(t, old, current)
	fx.Equal(t, "in the middle of the change", verdict(t, l, current, old), "free")
	lagging := plan.Member{Server: plan.Server{Running: []config.Shape{old.Shape(), current.Shape()}}}
	fx.Must(t, l.NoteFinished(t.Context(), plan.Input{Published: current, Peers: []plan.Member{lagging}}))
	fx.Equal(t, "while a peer lags", verdict(t, l, current, old), "free")

	fx.Must(t, l.NoteFinished(t.Context(), plan.Input{Published: current}))
	written, err := os.ReadFile(l.path())
	fx.Must(t, err)
	l, err = Open(Config{StateDir: filepath.Dir(testenv.WriteFile(t, fileName, fx.JSONSample(t, "format1/replaced.json", written)))})
	fx.Must(t, err)
	fx.Equal(t, "after the change", verdict(t, l, current, old), needsApproval)
	renamed := parse(t, strings.Replace(fx.Static("secretbox", "old"), `"old"`, "fresh", 1))
	fx.Equal(t, "under another name", verdict(t, l, current, renamed), needsApproval)
	fx.Equal(t, "a reader that has never written", verdict(t, l, current, parse(t, fx.Static("aescbc", "staged", "new"))), "free")

	fx.Must(t, l.NoteFinished(t.Context(), plan.Input{Published: old}))
	fx.Equal(t, "once a finished change has brought it back", verdict(t, l, current, old), "free")
}

func TestAKeyRetiredByAnEarlierRelease(t *testing.T) {
	old, current := parse(t, fx.Static("aescbc", "old")), parse(t, fx.Static("aescbc", "new"))
	l := afterPublishing(t, old, current)
	fx.Equal(t, "with only the history", verdict(t, l, current, old), needsApproval)
	overwritten := plan.Input{Source: old, Published: current, Overwritten: []*config.File{old}}
	fx.Equal(t, "if someone else took it out", l.Hold(t.Context(), overwritten, nil), nil)
}

func TestAKMSProviderIsKnownByItsName(t *testing.T) {
	vault := func() *config.File { return parse(t, fx.KMS("v2", "vault", fx.Plugin(t), time.Second)) }
	old := vault()
	current := parse(t, fx.KMS("v2", "next", fx.Plugin(t), time.Second))
	l := afterPublishing(t, old, current)
	fx.Must(t, l.NoteFinished(t.Context(), plan.Input{Published: current}))
	fx.Equal(t, "at another endpoint", verdict(t, l, current, vault()), needsApproval)

	moved := vault()
	l = afterPublishing(t, old, moved)
	fx.Must(t, l.NoteFinished(t.Context(), plan.Input{Published: moved}))
	fx.Equal(t, "back to its first endpoint", verdict(t, l, moved, old), "free")
}
