package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/html"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const (
	day     = 24 * time.Hour
	oddName = `</td><script>alert("x")</script>'&amp;{{.}}` + "\u202e"
)

var now = time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC)

func daysAgo(n int) time.Time { return now.Add(-time.Duration(n) * day) }

func aescbc(names ...string) string { return fx.File(fx.Static("aescbc", names...)) }

// results lists the findings that do not pass, and then whether the report does. With
// no server to be seen, it says whether it would pass but for that.
func results(r *Report) string {
	var parts []string
	passes := true
	for _, f := range r.Findings {
		if f.Result != status.True && (f.Name != "LiveConfig" || len(r.Servers) > 0) {
			parts = append(parts, f.Name+"="+f.Word())
			passes = passes && f.Result == status.Note
		}
	}
	if len(r.Servers) > 0 {
		passes = r.Passed
	}
	return strings.Join(append(parts, fmt.Sprint(passes)), " ")
}

func TestReport(t *testing.T) {
	e := testenv.StartEtcd(t, testenv.EtcdOptions{})
	cluster := &connect.Cluster{Etcd: e.Dial()}
	store, err := ledger.NewStore(cluster.Etcd)
	fx.Must(t, err)
	var opts Options
	run := func(name string, test func(*testing.T)) {
		e.DeletePrefix("/")
		e.Put("/registry/pods/a/1", []byte(`{"kind": "Pod"}`))
		e.Put("/registry/namespaces/a", []byte(`{"kind": "Namespace"}`))
		opts = Options{Cluster: cluster, StateDir: t.TempDir(), Now: now, Timeout: testenv.Patience, Keyturn: "v1"}
		t.Run(name, test)
	}
	storeUnder := func(file string, first, count int) {
		e.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", file), First: first, Count: count, Size: 40})
	}
	gather := func(t *testing.T, file string) *Report {
		t.Helper()
		if opts.ConfigPath = ""; file != "" {
			opts.ConfigPath = testenv.WriteFile(t, "config.yaml", file)
			fx.Must(t, os.Chtimes(opts.ConfigPath, daysAgo(30), daysAgo(30)))
		}
		r, err := Gather(t.Context(), opts)
		fx.Must(t, err)
		return r
	}
	publish := func(t *testing.T, kind statedir.EventKind, days int, file string, revision int64) {
		archive := statedir.OpenArchive(opts.StateDir)
		fx.Must(t, archive.Put([]byte(file)))
		fx.Must(t, archive.Log(statedir.Event{Time: daysAgo(days), Kind: kind, Hash: config.Hash([]byte(file)), Revision: revision}))
	}
	parse := func(t *testing.T, file string) config.Shape {
		f, err := config.Parse([]byte(file))
		fx.Must(t, err)
		return f.Shape()
	}

	run("findings", func(t *testing.T) {
		good := aescbc("a")
		storeUnder(good, 0, 2)
		fx.Equal(t, "all well", results(gather(t, good)), "true")
		fx.Equal(t, "passed, with no server seen", gather(t, good).Passed, false)
		fx.Equal(t, "no config", results(gather(t, "")), "SecretsEncrypted=unknown Readable=unknown false")
		fx.Equal(t, "another key", results(gather(t, aescbc("b"))), "Readable=fail StaleObjects=note false")
		fx.Equal(t, "identity first", results(gather(t, fx.File(fx.Identity, fx.Static("aescbc", "a")))), "SecretsEncrypted=fail StaleObjects=note false")
		fx.Equal(t, "Pods are listed", results(gather(t, good+fx.Block("pods", fx.Static("secretbox", "p"), fx.Identity))), "NoPlaintext=fail IdentityReader=note StaleObjects=note false")
		e.Put("/registry/gadgets/1", []byte("k8s:enc:aescbc:v1:x:y"))
		notes := fx.File(fx.Static("aesgcm", "g"), fx.Static("aescbc", "a"), fx.Identity) + fx.Block("widget.shop.example", fx.Static("aescbc", "w"))
		fx.Equal(t, "notes", results(gather(t, notes)), "IdentityReader=note AESGCM=note StaleObjects=note UnmatchedResources=fail UnknownPaths=unknown false")
		e.DeletePrefix("/registry/gadgets/")
		e.Put("/registry/secrets/a/cut", []byte("\x01\x02"))
		fx.Equal(t, "corrupt, with no config", results(gather(t, "")), "SecretsEncrypted=unknown Readable=fail false")
		e.LoadSecrets(testenv.Secrets{Count: 1})
		fx.Equal(t, "plaintext", gather(t, "").Objects.Plaintext, 1)
		e.DeletePrefix("/")
		fx.Equal(t, "an empty etcd", results(gather(t, good)), "NoPlaintext=unknown Readable=unknown false")
	})

	run("members", func(t *testing.T) {
		good := aescbc("a")
		register := func(name, file string, lastSeen time.Time) {
			l, err := store.Load(t.Context())
			fx.Must(t, err)
			shape := parse(t, file)
			l.Register(name, ledger.Member{Server: plan.Server{Running: []config.Shape{shape}}, LiveHash: shape.Hash, LastSeen: lastSeen}, nil)
			fx.Must(t, store.Swap(t.Context(), l))
			fx.Must(t, store.PutHealth(t.Context(), name, ledger.Health{}))
		}
		register("cp1", good, now)
		register("cp2", "# the same keys\n"+good, now)
		fx.Equal(t, "alike", results(gather(t, good)), "true")
		register("cp2", good, daysAgo(1))
		fx.Equal(t, "one is silent", results(gather(t, good)), "LiveConfig=unknown Daemons=fail false")
		register("cp2", aescbc("b", "a"), now)
		fx.Equal(t, "one differs", results(gather(t, good)), "LiveConfig=unknown false")
		register("cp2", fx.File(fx.Identity), now)
		fx.Equal(t, "one does not encrypt", results(gather(t, good)), "SecretsEncrypted=fail LiveConfig=unknown false")
	})

	run("ages", func(t *testing.T) {
		age := func(limit int, file string) string {
			opts.MaxKeyAge = time.Duration(limit) * day
			return results(gather(t, file))
		}
		fx.Equal(t, "a file older than the limit", age(20, aescbc("a")), "KeyAge=fail false")
		fx.Equal(t, "a younger file", age(40, aescbc("a")), "KeyAge=unknown false")
		publish(t, statedir.Adopted, 100, aescbc("a"), 0)
		fx.Equal(t, "adopted", age(101, aescbc("a")), "KeyAge=unknown false")
		publish(t, statedir.Published, 10, aescbc("b", "a"), 0)
		fx.Equal(t, "an old key that protects nothing", age(90, aescbc("b", "a")), "true")
		storeUnder(aescbc("a"), 0, 1)
		fx.Equal(t, "an old key with an object", age(90, aescbc("b", "a")), "KeyAge=fail StaleObjects=note false")
		e.DeletePrefix("/registry/secrets/")
		renamed := strings.Replace(aescbc("a"), `"a"`, "fresh", 1)
		publish(t, statedir.Published, 1, renamed, 0)
		fx.Equal(t, "an old key under a new name", age(90, renamed), "KeyAge=fail false")

		opts.StateDir = t.TempDir()
		publish(t, statedir.Published, 1, aescbc("b"), 0)
		fx.Equal(t, "on a machine that has just joined", age(90, aescbc("b")), "KeyAge=unknown false")
		made := &ledger.Rotation{Keys: parse(t, aescbc("b")).Keys("secrets"), Started: daysAgo(700)}
		fx.Must(t, store.SwapRotations(t.Context(), &ledger.Rotations{Last: made}))
		fx.Equal(t, "there, with the rotation on record", age(90, aescbc("b")), "Recoverable=fail KeyAge=fail false")
		e.DeletePrefix("/keyturn/")

		plugin := fx.Plugin(t)
		kms := fx.File(fx.KMS("v2", "vault", plugin, time.Minute))
		storeUnder(kms, 0, 1)
		fx.Equal(t, "a KMS that nobody watched", age(90, kms), "KeyAge=unknown false")
		fx.Must(t, store.SwapRotations(t.Context(), &ledger.Rotations{KeyIDs: []status.KeyID{
			{Provider: "kms-v2/vault", ID: "key-1", Since: daysAgo(100)}, {Provider: "kms-v2/vault", ID: "key-2", Since: daysAgo(1)},
		}}))
		fx.Equal(t, "a turned key, not rewritten", age(90, kms), "KeyAge=fail false")
		plugin.SetKeyID("key-2")
		storeUnder(kms, 0, 1)
		fx.Equal(t, "rewritten", age(90, kms), "true")
	})

	run("rotations, in every format", func(t *testing.T) {
		archive, last := statedir.OpenArchive(opts.StateDir), aescbc("key3", oddName)
		publish(t, statedir.Adopted, 300, aescbc("key1"), 0)
		publish(t, statedir.Published, 210, aescbc("key1", oddName), 0)
		publish(t, statedir.Published, 200, aescbc(oddName, "key1"), 0)
		publish(t, statedir.Published, 170, aescbc(oddName), 41)
		rotation := &ledger.Rotation{Member: "cp1", By: "alice", Keys: parse(t, last).Keys("secrets")[:1], Started: daysAgo(61)}
		fx.Must(t, archive.Log(statedir.Unrecorded(nil, ledger.Rotations{Current: rotation})[0]))
		fx.Equal(t, "events left to record", len(statedir.Unrecorded(archive.History(), ledger.Rotations{Current: rotation})), 0)
		publish(t, statedir.Published, 60, last, 0)
		fx.Must(t, archive.Log(statedir.RewriteEvent(daysAgo(59), 1204, 0, 77)))
		rotation.Completed, rotation.ScanRevision = daysAgo(59), 77
		fx.Must(t, store.SwapRotations(t.Context(), &ledger.Rotations{Last: rotation}))
		storeUnder(last, 0, 3)
		storeUnder(aescbc(oddName), 3, 1)
		opts.MaxKeyAge = 90 * day

		r := gather(t, last)
		var plain, page bytes.Buffer
		r.WriteText(&plain)
		fx.Must(t, r.WriteHTML(&page))
		data, err := json.Marshal(r)
		fx.Must(t, err)
		fx.Equal(t, "rotations", len(r.Rotations), 2)
		shown := strings.Replace(oddName, "\u202e", `\u202e`, 1)
		for _, text := range []string{plain.String(), textOf(t, page.String())} {
			fx.Contains(t, strings.Join(strings.Fields(text), " "), "Failed", "V-274882",
				"2026-05-15 00:00:00 an edit of the source aescbc/"+shown+" 0 - aescbc/key1, by the scan at revision 41",
				"alice on cp1 aescbc/key3 1,204 2026-10-03 00:00:00; nothing stale at revision 77")
		}
		fx.Contains(t, page.String(), `class="writes" title="writes from 2026-10-02 00:00:00 to 2026-12-01 00:00:00" style="left: 80.00%; width: 20.00%"`)
		for _, hidden := range []string{fx.Secret("key1")[:16], fx.Secret("key3")[:16], fx.Secret(oddName)[:16], "xxxxxxxx", "eHh4eHh4"} {
			fx.Equal(t, "shown: "+hidden, strings.Contains(plain.String()+page.String()+string(data), hidden), false)
		}
	})
}

// textOf returns what a browser would show, and fails on anything that could run or load.
func textOf(t *testing.T, page string) string {
	root, err := html.Parse(strings.NewReader(page))
	fx.Must(t, err)
	var text strings.Builder
	for node := range root.Descendants() {
		loads := slices.ContainsFunc(node.Attr, func(a html.Attribute) bool {
			return a.Key == "src" || a.Key == "href" || strings.HasPrefix(a.Key, "on")
		})
		if node.Type == html.TextNode {
			text.WriteString(node.Data + " ")
		} else if node.Data == "script" || loads {
			t.Fatalf("the page has <%s %v>", node.Data, node.Attr)
		}
	}
	return text.String()
}
