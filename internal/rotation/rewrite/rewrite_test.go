package rewrite

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

func TestRewrite(t *testing.T) {
	t.Parallel()
	h := newHarness(t, testenv.APIServerOptions{})
	t.Run("only stale objects", h.testOnlyStale)
	t.Run("awkward objects", h.testAwkwardObjects)
	t.Run("large objects", h.testLargeObjects)
	t.Run("custom resources", h.testCustomResources)
	t.Run("edits and deletes", h.testEditsAndDeletes)
	t.Run("compaction", h.testCompaction)
	t.Run("throttling", h.testThrottling)
	t.Run("admission", h.testAdmission)
	t.Run("admission plugin", h.testAdmissionPlugin)
	t.Run("aggregated server", h.testAggregated)
	t.Run("permissions", h.testPermissions)
	t.Run("server writes another key", h.testNotWriting)
	t.Run("interruption", h.testInterruption)
	t.Run("no evidence", h.testNoEvidence)
	t.Run("objects out of reach", h.testOutOfReach)
	t.Run("command", h.testCommand)
	t.Run("mutating webhook", h.testMutatingWebhook)
	t.Run("mutating policy", h.testMutatingPolicy)
	t.Run("pruning", h.testPruning)
	t.Run("managedFields", h.testManagedFields)
	t.Run("conversion webhook", h.testConversionWebhook)
	t.Run("new key ID", h.testNewKeyID) // last, as it stops the plugin
}

func (h *harness) testOnlyStale(t *testing.T) {
	h.staleSecrets(t, "bulk", 40, 10)
	tap := h.tap(t, nil)
	h.expect(t, Options{API: tap.api, DryRun: true}, Counts{Stale: 40, Remaining: 40})
	h.expect(t, Options{API: tap.api, Resources: func(r string) bool { return r == "events" }}, Counts{})
	if n := tap.count(""); n != 1 {
		t.Errorf("%d requests with nothing to do, want the dry run's for discovery", n)
	}

	var done, total int64
	h.expect(t, Options{API: tap.api, Progress: func(d, n int64) { done, total = d, n }}, Counts{Stale: 40, Rewritten: 40})
	if puts, gets := tap.count("PUT"), tap.count("GET /api/v1/namespaces/"); puts != 40 || gets != 1 || done != 40 || total != 40 {
		t.Errorf("%d PUTs, %d GETs beside the list, progress %d of %d", puts, gets, done, total)
	}

	h.Etcd.LoadSecrets(testenv.Secrets{Namespace: "bulk", First: 7, Count: 3}) // in plaintext
	tap = h.tap(t, nil)
	h.expect(t, Options{API: tap.api}, Counts{Stale: 3, Rewritten: 3})
	if puts, lists := tap.count("PUT"), tap.count("GET /api/v1/secrets"); puts != 3 || lists != 0 {
		t.Errorf("%d PUTs and %d lists for a few stale objects", puts, lists)
	}
}

func (h *harness) testLargeObjects(t *testing.T) {
	h.staleSecrets(t, "large", 8, 1<<20)
	tap := h.tap(t, nil)
	h.expect(t, Options{API: tap.api, Concurrency: 32}, Counts{Stale: 8, Rewritten: 8})
	if pages := tap.count("GET /api/v1/secrets?"); pages != 8 {
		t.Errorf("8 MiB came in %d pages", pages)
	}
	if value, err := h.GetSecret("large", testenv.SecretName(7)); err != nil || value != strings.Repeat("x", 1<<20) {
		t.Errorf("read back %d bytes, %v", len(value), err)
	}
}

// The rewrite is made to lose every race: the object changes after it was read
// and before the PUT arrives.
func (h *harness) testEditsAndDeletes(t *testing.T) {
	h.staleSecrets(t, "races", 6, 10)
	// A Role, unlike a Secret, is created by a PUT if it does not exist.
	const roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/races/roles"
	h.create(t, roles, "metadata: {name: deleted}")
	h.age(t, "roles.rbac.authorization.k8s.io", "/registry/roles/races/deleted")

	edited, deleted, replaced := testenv.SecretName(2), testenv.SecretName(3), testenv.SecretName(4)
	var seen sync.Map
	tap := h.tap(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if _, again := seen.LoadOrStore(r.Method+r.URL.Path, true); again || r.Method != http.MethodPut {
			return false
		}
		var errs [2]error
		name := path.Base(r.URL.Path)
		if name == deleted || name == replaced || name == "deleted" {
			_, errs[0] = h.Do(http.MethodDelete, r.URL.Path, "")
		}
		if name == edited || name == replaced {
			errs[1] = h.PutSecret("races", name, "theirs")
		}
		if err := errors.Join(errs[:]...); err != nil {
			t.Error(err)
		}
		return false
	})
	h.expect(t, Options{API: tap.api}, Counts{Stale: 7, Rewritten: 5, Skipped: 2})
	for _, name := range []string{edited, replaced} {
		if value, err := h.GetSecret("races", name); value != "theirs" {
			t.Errorf("the edit of %s was undone: %q, %v", name, value, err)
		}
	}
	if h.Etcd.Get("/registry/secrets/races/"+deleted) != nil || h.Etcd.Get("/registry/roles/races/deleted") != nil {
		t.Error("a deleted object was brought back")
	}
}

func (h *harness) testCompaction(t *testing.T) {
	h.staleSecrets(t, "compacted", 12, 300<<10)
	tap := h.tap(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("continue") {
			h.Etcd.Compact()
		}
		return false
	})
	h.expect(t, Options{API: tap.api}, Counts{Stale: 12, Rewritten: 12})
	if gets := tap.count("GET /api/v1/namespaces/"); gets != 7 {
		t.Errorf("%d GETs, want the probe's and one for each object of the lost page", gets)
	}
}

func (h *harness) testThrottling(t *testing.T) {
	h.staleSecrets(t, "throttled", 5, 10)
	var puts atomic.Int64
	var refusedAt time.Time
	tap := h.tap(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodPut {
			return false
		}
		switch puts.Add(1) {
		case 1:
			refusedAt = time.Now()
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return true
		case 2:
			if waited := time.Since(refusedAt); waited < time.Second {
				t.Errorf("came back after %v", waited)
			}
		case 4:
			panic(http.ErrAbortHandler) // drops the connection
		}
		return false
	})
	var notices string
	h.expect(t, Options{API: tap.api, Notice: func(s string) { notices += s }}, Counts{Stale: 5, Rewritten: 5})
	fx.Contains(t, notices, "backing off", "429")

	h.Etcd.LoadSecrets(testenv.Secrets{Namespace: "throttled", Count: 5})
	tap, start := h.tap(t, nil), time.Now()
	h.expect(t, Options{API: tap.api, QPS: 20}, Counts{Stale: 5, Rewritten: 5})
	if n, took := tap.count(""), time.Since(start); took < time.Duration(n-1)*time.Second/20 {
		t.Errorf("%d requests in %v", n, took)
	}
}

func (h *harness) testNotWriting(t *testing.T) {
	tap := h.tap(t, nil)
	result, err := h.run(t.Context(), t, Options{API: tap.api, Config: h.old})
	refusal, ok := errors.AsType[*NotWritingError](err)
	if !ok || refusal.Want != "aescbc/old" || refusal.Got != "aescbc/new" {
		t.Fatalf("got %v", err)
	}
	if result.Complete || result.Rewritten != 0 || result.Stale < 10 || tap.count("PUT") > len(result.Resources) {
		t.Errorf("got %+v after %d PUTs", result, tap.count("PUT"))
	}

	h.staleSecrets(t, "partly", 5, 10)
	partly, err := config.Parse([]byte(strings.Replace(string(h.live.Bytes()), "[secrets,", "[secrets, namespaces,", 1)))
	fx.Must(t, err)
	result, err = h.run(t.Context(), t, Options{Config: partly})
	if refusal, ok = errors.AsType[*NotWritingError](err); !ok || refusal.Resource != "namespaces" || result.Complete || result.Rewritten != 5 {
		t.Errorf("with one resource written under another key: %+v, %v", result, err)
	}
}

func (h *harness) testInterruption(t *testing.T) {
	h.staleSecrets(t, "interrupted", 30, 10)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result, err := h.run(ctx, t, Options{Concurrency: 1, Progress: func(done, _ int64) {
		if done == 10 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) || result.Complete || result.Rewritten != 10 {
		t.Fatalf("got %+v, %v", result, err)
	}
	h.expect(t, Options{}, Counts{Stale: 20, Rewritten: 20})
}

func (h *harness) testNoEvidence(t *testing.T) {
	wrong, err := etcd.Dial(etcd.Config{Servers: h.Etcd.Endpoints, Prefix: "/wrong"})
	fx.Must(t, err)
	defer func() { _ = wrong.Close() }()
	if result, err := h.run(t.Context(), t, Options{Etcd: wrong}); !fault.IsUnknown(err) {
		t.Errorf("with a wrong prefix: %+v, %v", result, err)
	}

	h.staleSecrets(t, "cut-off", 2, 10)
	lost := h.Etcd.Dial()
	result, err := h.run(t.Context(), t, Options{Etcd: lost, Progress: func(done, total int64) {
		if done == total {
			_ = lost.Close()
		}
	}})
	if !fault.IsUnknown(err) || result.Complete || result.Rewritten != 2 {
		t.Errorf("with no final scan: %+v, %v", result, err)
	}
}

func (h *harness) testCommand(t *testing.T) {
	h.staleSecrets(t, "command", 3, 10)
	run := func(wantStatus int, want string, args ...string) string {
		t.Helper()
		stdout, stderr, status := testenv.Run(t, append(append([]string{"rewrite"}, h.Flags()...), args...)...)
		if status != wantStatus || !strings.Contains(stdout+stderr, want) {
			t.Errorf("%q: status %d, want %d and %q\n%s%s", args, status, wantStatus, want, stdout, stderr)
		}
		return stdout
	}
	run(2, `no resource "secret"`, "--config", h.livePath, "--resource=secret")
	run(2, `did you mean "roles.rbac.authorization.k8s.io"`, "--config", h.livePath, "--resource=role.rbac.authorization.k8s.io")
	run(0, "etcd holds no wigdets.example.com", "--config", h.livePath, "--resource=wigdets.example.com")
	run(3, "connection refused", "--config", h.livePath, "--apiserver-url=https://"+testenv.Addr(t))
	run(1, "under aescbc/new, not under aescbc/old", "--config", h.oldPath)
	if table := run(1, "refused", "--config", h.oldPath, "--publish", h.livePath); table != "" {
		t.Errorf("it started although the published file says not to:\n%s", table)
	}
	run(0, "3 objects would be rewritten", "--config", h.livePath, "--dry-run")

	sameKeys, err := h.live.Unique(1)
	fx.Must(t, err)
	var result Result
	fx.Must(t, json.Unmarshal([]byte(run(0, "the first write will show", "--config", testenv.WriteFile(t, "copy", sameKeys.Bytes()), "-o", "json")), &result))
	if !result.Complete || result.Rewritten != 3 {
		t.Errorf("got %+v", result)
	}
	run(0, "Nothing is stale", "--config", h.livePath)

	h.Etcd.LoadSecrets(testenv.Secrets{Namespace: "command", Count: 1})
	h.Etcd.Put("/registry/secrets/command/a\x1b[2J", []byte("k8s:enc:aescbc:v1:lost:"))
	run(1, `secrets/command/a\x1b[2J: `, "--config", h.livePath)
}

func (h *harness) testNewKeyID(t *testing.T) {
	for _, name := range []string{"a", "b"} {
		h.create(t, "/api/v1/namespaces/default/podtemplates", "metadata: {name: "+name+"}\ntemplate: {spec: {containers: [{name: c, image: i}]}}")
	}
	h.expect(t, Options{}, Counts{})

	h.plugin.SetKeyID("id-2")
	var notices []string
	result := h.expect(t, Options{Notice: func(s string) { notices = append(notices, s) }}, Counts{Stale: 2, Rewritten: 2})
	if result.Resources[0].KeyID != "id-2" || len(notices) > 1 {
		t.Errorf("got %+v after %q", result, notices)
	}

	// The server will never learn the key ID of a plugin that it does not use. Two resources wait for it once.
	h.create(t, "/api/v1/namespaces/default/limitranges", "metadata: {name: a}")
	other, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(t), "kms.sock"), KeyID: "id-3"})
	fx.Must(t, err)
	defer other.Stop()
	moved, err := config.Parse([]byte(strings.Replace(string(h.live.Bytes()), h.plugin.Endpoint(), other.Endpoint(), 1)))
	fx.Must(t, err)
	notices = nil
	_, err = h.run(t.Context(), t, Options{Config: moved, KeyIDWait: time.Millisecond, Notice: func(s string) { notices = append(notices, s) }})
	if refusal, ok := errors.AsType[*NotWritingError](err); !ok || !strings.Contains(refusal.Got, "id-2") || len(notices) != 1 {
		t.Errorf("got %v after %q", err, notices)
	}

	h.plugin.Stop()
	if _, err := h.run(t.Context(), t, Options{}); !fault.IsUnknown(err) {
		t.Errorf("with the plugin down: %v", err)
	}
}
