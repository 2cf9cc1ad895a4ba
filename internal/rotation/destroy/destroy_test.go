package destroy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func aescbc(names ...string) string { return fx.File(fx.Static("aescbc", names...)) }

func day(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.UTC) }

// machine is a state directory that is open, as under a running daemon.
type machine struct {
	*statedir.Dir
	opts   Options
	record statedir.Record
}

// published makes a machine that has published these configs, a day apart.
func published(t *testing.T, configs ...string) *machine {
	t.Helper()
	last := configs[len(configs)-1]
	m := &machine{opts: Options{StateDir: t.TempDir(), Source: testenv.WriteFile(t, "source.yaml", last), Published: testenv.WriteFile(t, "live.yaml", last)}}
	var err error
	m.Dir, err = statedir.Open(m.opts.StateDir, m.opts.Published)
	fx.Must(t, err)
	t.Cleanup(m.Close)
	for i, data := range configs {
		m.record = statedir.Record{Version: statedir.Version, Published: config.Hash([]byte(data))}
		fx.Must(t, m.Put([]byte(data)))
		fx.Must(t, m.Log(statedir.Event{Time: day(i + 1), Kind: statedir.Published, Hash: m.record.Published}))
	}
	fx.Must(t, m.Save(m.record))
	return m
}

func filesWith(t *testing.T, dir, key string) (n int) {
	t.Helper()
	fx.Must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		if strings.Contains(string(data), fx.Secret(key)[:30]) {
			n++
		}
		return err
	}))
	return n
}

func (m *machine) refuses(t *testing.T, name string, wants ...string) {
	t.Helper()
	_, err := Prepare(t.Context(), name, m.opts)
	fx.Contains(t, fmt.Sprint(err), wants...)
}

func TestDestroyLosesOneKeyAndNoOther(t *testing.T) {
	alias := fx.File(strings.Replace(fx.Static("secretbox", "leaked"), `"leaked"`, "alias", 1))
	only := aescbc("leaked", "nowhere-else")
	m := published(t, aescbc("first"), aescbc("first", "leaked"), only, alias, aescbc("new", "leaked"), aescbc("new"))
	fx.Must(t, m.Put([]byte("broken: [\n"+aescbc("leaked", "in-a-broken-file"))))
	fx.Must(t, m.Put([]byte(aescbc("new")+"# was: "+fx.Secret("leaked")+"\n")))
	fx.Must(t, os.WriteFile(filepath.Join(m.opts.StateDir, "stray.yaml"), []byte(aescbc("leaked", "in-a-stray-file")), 0o600))
	fx.Must(t, statedir.OpenSources(m.opts.StateDir).Put([]byte(aescbc("leaked", "never-published"))))
	beside := m.opts.Source + ".bak"
	fx.Must(t, os.WriteFile(beside, []byte(only), 0o600))
	files := m.Files() // which fills the daemon's cache

	plan, err := Prepare(t.Context(), "aescbc/leaked", m.opts)
	fx.Must(t, err)
	fx.Equal(t, "backups from", plan.NeededFrom, day(2))
	fx.Equal(t, "backups until", plan.NeededUntil, day(6))
	fx.Equal(t, "other files", fmt.Sprint(plan.Others), "["+beside+"]")
	fx.Equal(t, "files to change", len(plan.Files), 8)
	fx.Equal(t, "files with the key, before", filesWith(t, m.opts.StateDir, "leaked"), 8)

	fx.Must(t, plan.Apply(day(9)))
	fx.Equal(t, "files with the key", filesWith(t, m.opts.StateDir, "leaked"), 0)
	for _, key := range []string{"first", "nowhere-else", "new", "in-a-broken-file", "in-a-stray-file", "never-published"} {
		fx.Equal(t, "files with "+key, filesWith(t, m.opts.StateDir, key), 1)
	}
	hash := config.Hash([]byte(only))
	if _, cached := m.Get(hash); cached {
		t.Error("the daemon still has the file")
	}
	for _, f := range files {
		shape, _ := m.Shape(f.Hash())
		fx.Equal(t, "the record of a file", fmt.Sprint(shape), fmt.Sprint(f.Shape()))
	}
	entry, err := m.Find(hash)
	fx.Must(t, err)
	fx.Equal(t, "its entry", fmt.Sprint(entry.Destroyed, entry.Keys), "true map[secrets:[aescbc/leaked aescbc/nowhere-else]]")
	fx.Contains(t, fmt.Sprint(m.Export(hash, filepath.Join(t.TempDir(), "out"))), "was destroyed")
	life := m.Lives()[1]
	fx.Same(t, "its life", life, statedir.Life{Key: life.Key, Past: life.Past, Added: day(2), Promoted: day(3), Demoted: day(4), Retired: day(6), Destroyed: day(9)})

	// Sharing keeps a stale delivery, here behind a link, and the operator a backup.
	sources := filepath.Join(m.opts.StateDir, "sources")
	fx.Must(t, errors.Join(os.RemoveAll(sources), os.Symlink(t.TempDir(), sources), statedir.OpenSources(m.opts.StateDir).Put([]byte(only))))
	backup := filepath.Join(m.opts.Source, "..", "..", "backup", "source.yaml")
	fx.Must(t, errors.Join(os.Mkdir(filepath.Dir(backup), 0o700), os.Rename(beside, backup)))
	m.opts.Shared = backup
	m.refuses(t, "leaked", "shared source has it")
	m.opts.Shared = ""
	plan, err = Prepare(t.Context(), "leaked", m.opts)
	fx.Must(t, err)
	fx.Equal(t, "other files", fmt.Sprint(plan.Others), "["+backup+"]")
	fx.Must(t, plan.Apply(day(10)))
	fx.Equal(t, "shared sources", len(statedir.OpenSources(m.opts.StateDir).Files()), 0)
	fx.Must(t, os.Remove(backup))
	plan, err = Prepare(t.Context(), "leaked", m.opts)
	fx.Must(t, err)
	fx.Equal(t, "destroyed already", plan.Destroyed, true)

	tombstone := strings.TrimSuffix(m.Path(hash), ".yaml") + ".destroyed.json"
	fx.Must(t, os.WriteFile(tombstone, []byte(`{"version": 2, "shape": []}`), 0o600))
	m.refuses(t, "first", "has format 2")
}

func TestOnlyARetiredKeyIsDestroyed(t *testing.T) {
	both := aescbc("new", "old")
	other := strings.ReplaceAll(aescbc("twice"), fx.Secret("twice"), fx.Secret("again"))
	m := published(t, aescbc("twice"), other, fx.File(fx.KMS("v2", "vault", fx.Plugin(t), time.Second)), both, aescbc("new"))
	file, _ := m.Get(config.Hash([]byte(both)))
	m.refuses(t, "new", "the source has it")
	m.refuses(t, "missing", "no archived config has")
	m.refuses(t, "", "no archived config has")
	m.refuses(t, "vault", "is in the KMS")
	m.refuses(t, "twice", "names 2 different keys")
	fingerprint := m.Lives()[0].Key.Fingerprint
	plan, err := Prepare(t.Context(), fingerprint[:8], m.opts)
	fx.Must(t, err)
	fx.Equal(t, "the key that was named by fingerprint", plan.Fingerprint, fingerprint)

	for want, change := range map[string]func(*statedir.Record){
		"is about to":  func(r *statedir.Record) { r.Pending = &statedir.Pending{Hash: file.Hash()} },
		"has it, or":   func(r *statedir.Record) { r.Overwritten = []string{file.Hash()} },
		"may still be": func(r *statedir.Record) { r.Tracked.Running = []config.Shape{file.Shape()} },
		"drain":        func(r *statedir.Record) { r.Tracked.Draining = []config.Shape{file.Shape()} },
		"newer":        func(r *statedir.Record) { r.Version++ },
	} {
		record := m.record
		change(&record)
		fx.Must(t, m.Save(record))
		m.refuses(t, "old", want)
		fx.Must(t, os.Remove(m.File("state.json"))) // a newer format is not overwritten
	}
	fx.Must(t, m.Save(m.record))

	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	m.opts.Etcd = e.Dial()
	m.refuses(t, "old", "etcd holds nothing")
	e.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", aescbc("old")), Count: 3})
	m.refuses(t, "old", "etcd holds 3 objects")
	e.LoadSecrets(testenv.Secrets{EncryptionConfig: m.opts.Source, Count: 3})
	e.Put("/registry/gadgets/1", []byte("k8s:enc:aescbc:v1:old:0123456789abcdef"))
	m.refuses(t, "old", "etcd holds 1 object")
	e.Put("/registry/gadgets/1", []byte("k8s:enc:aescbc:v1:new:0123456789abcdef"))
	plan, err = Prepare(t.Context(), "old", m.opts)
	fx.Must(t, err)

	// It comes back while the operator reads the plan.
	fx.Must(t, os.WriteFile(m.opts.Published, []byte(both), 0o600))
	fx.Contains(t, fmt.Sprint(plan.Apply(day(9))), "the published file has it")
	fx.Equal(t, "files with the key", filesWith(t, m.opts.StateDir, "old"), 1)
}

func TestAKeyInACommentOutlivesItsFile(t *testing.T) {
	secret := fx.Secret("leaked")
	folded := strings.Replace(aescbc("new", "leaked"), secret, `"`+secret[:32]+`\n`+secret[32:]+`"`, 1)
	m := published(t,
		aescbc("leaked")+"# - {name: older, secret: "+fx.Secret("commented out")+"}\n# again: "+secret+"\n",
		folded+"---\n"+aescbc("in a second document"),
		aescbc("new")+"# "+secret+" "+fx.Secret("beside it")+"\n",
		aescbc("new"))
	fx.Equal(t, "files that were changed", len(m.destroy(t, "leaked").Files), 3)
	fx.Equal(t, "files with the key", filesWith(t, m.opts.StateDir, "leaked"), 0)
	for _, key := range []string{"commented out", "in a second document", "beside it"} {
		fx.Equal(t, "files with the key "+key, filesWith(t, m.opts.StateDir, key), 1)
	}
}

// slowEtcd stops a sealing pass at its first request, when it has read the archive.
type slowEtcd struct {
	record.DeleteKV
	reached, proceed chan struct{}
}

func (s slowEtcd) List(ctx context.Context, dir string) ([]record.Stored, error) {
	close(s.reached)
	<-s.proceed
	return s.DeleteKV.List(ctx, dir)
}

func TestASealingPassDoesNotBringADestroyedKeyBack(t *testing.T) {
	m := published(t, aescbc("leaked"), aescbc("new"))
	server := testenv.StartEtcd(t, testenv.EtcdOptions{})
	store, err := ledger.NewStore(server.Dial())
	fx.Must(t, err)
	recipient, err := recovery.Generate(filepath.Join(t.TempDir(), "recovery-key"))
	fx.Must(t, err)
	live, err := config.Open(m.opts.Published)
	fx.Must(t, err)
	plan, err := Prepare(t.Context(), "leaked", m.opts)
	fx.Must(t, err)
	plan.opts.Etcd = server.Dial() // it holds no cluster, which Prepare would object to

	slow := slowEtcd{store, make(chan struct{}), make(chan struct{})}
	var state recovery.State
	var pass sync.WaitGroup
	pass.Go(func() {
		state.SealArchive(t.Context(), recovery.Sealer{Recipients: []recovery.Recipient{recipient}, Etcds: []ledger.Place{{DeleteKV: slow}}}, m.Archive, live)
	})
	<-slow.reached
	fx.Must(t, plan.Apply(day(9)))
	time.AfterFunc(500*time.Millisecond, func() { close(slow.proceed) })
	fx.Must(t, plan.Unseal(t.Context()))
	pass.Wait()

	fx.Equal(t, "keys that the pass sealed", len(state.Sealed), 2)
	left, err := store.List(t.Context(), recovery.RecordsOf(plan.Fingerprint))
	fx.Must(t, err)
	fx.Equal(t, "records of the destroyed key", len(left), 0)
}
