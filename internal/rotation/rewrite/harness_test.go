package rewrite

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/kms/kmstest"
)

const (
	oldKey = "{name: old, secret: b2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xkb2w=}"
	newKey = "{name: new, secret: bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmU=}"
)

// harness is a server that writes the key "new" and also reads "old".
type harness struct {
	*testenv.APIServer
	etcd              *etcd.Client
	plugin            *kmstest.Plugin
	livePath, oldPath string
	live, old         *config.File
}

func newHarness(t *testing.T, opts testenv.APIServerOptions) *harness {
	plugin, err := kmstest.Start(kmstest.Config{Socket: filepath.Join(testenv.SocketDir(t), "kms.sock"), Key: []byte("shared"), KeyID: "id-1"})
	fx.Must(t, err)
	t.Cleanup(plugin.Stop)
	h := &harness{plugin: plugin}
	write := func(keys string) (string, *config.File) {
		path := testenv.WriteFile(t, "config.yaml", fmt.Sprintf(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets, events, persistentvolumeclaims, roles.rbac.authorization.k8s.io, clusterroles.rbac.authorization.k8s.io, "*.example.com"]
  providers: [{aescbc: {keys: [%s]}}, {identity: {}}]
- resources: [podtemplates, limitranges]
  providers: [{kms: {apiVersion: v2, name: vault, endpoint: %q, timeout: 30s}}]
`, keys, plugin.Endpoint()))
		file, err := config.Open(path)
		fx.Must(t, err)
		return path, file
	}
	h.livePath, h.live = write(newKey + "," + oldKey)
	h.oldPath, h.old = write(oldKey + "," + newKey)
	opts.EncryptionConfig, opts.RBAC = h.livePath, true
	opts.Flags = []string{
		"--feature-gates=ListFromCacheSnapshot=false", // or a LIST would not notice a compaction
		"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
	}
	h.APIServer = testenv.StartAPIServer(t, opts)
	h.etcd = h.Etcd.Dial()
	return h
}

// namespace makes one for a test, and empties it of Secrets afterwards.
func (h *harness) namespace(t *testing.T, name string) {
	h.create(t, "/api/v1/namespaces", "metadata: {name: "+name+"}")
	t.Cleanup(func() { h.Etcd.DeletePrefix("/registry/secrets/" + name + "/") })
}

func (h *harness) create(t *testing.T, collection, body string) {
	t.Helper()
	_, err := h.Do(http.MethodPost, collection, body)
	fx.Must(t, err)
}

// staleSecrets fills a new namespace with Secrets under the old key.
func (h *harness) staleSecrets(t *testing.T, namespace string, count, size int) {
	h.namespace(t, namespace)
	h.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: h.oldPath, Namespace: namespace, Count: count, Size: size})
}

// transformer reads both keys, and writes the old one.
func (h *harness) transformer(t *testing.T, resource string) value.Transformer {
	t.Helper()
	set, err := kms.Load(t.Context(), (*kms.Config)(h.old))
	fx.Must(t, err)
	t.Cleanup(set.Close)
	return set.TransformerForResource(schema.ParseGroupResource(resource))
}

func (h *harness) plaintext(t *testing.T, resource, path string) []byte {
	t.Helper()
	plain, _, err := h.transformer(t, resource).TransformFromStorage(t.Context(), h.Etcd.Get(path), value.DefaultContext(path))
	fx.Must(t, err)
	return plain
}

// age moves an object that the server wrote to the old key. It returns a check
// that the object is back under the new key, with the very same plaintext.
func (h *harness) age(t *testing.T, resource, path string) (check func()) {
	t.Helper()
	before := h.plaintext(t, resource, path)
	stored, err := h.transformer(t, resource).TransformToStorage(t.Context(), before, value.DefaultContext(path))
	fx.Must(t, err)
	h.Etcd.Put(path, stored)
	return func() {
		t.Helper()
		if !strings.HasPrefix(string(h.Etcd.Get(path)), "k8s:enc:aescbc:v1:new:") {
			t.Errorf("%s is not under the new key", path)
		}
		if after := h.plaintext(t, resource, path); string(after) != string(before) {
			t.Errorf("%s changed:\n%.600q\n%.600q", path, before, after)
		}
	}
}

// tap stands between a rewrite and the real server.
type tap struct {
	api *apiserver.Client

	mu       sync.Mutex
	requests []string
}

// tap calls before, if set, with each request. If that returns true, it has
// answered in the server's place.
func (h *harness) tap(t *testing.T, before func(http.ResponseWriter, *http.Request) bool) *tap {
	target, err := url.Parse(h.URL)
	fx.Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, proxy.ErrorLog = h.HTTPClient.Transport, log.New(io.Discard, "", 0)
	tap := &tap{}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tap.mu.Lock()
		tap.requests = append(tap.requests, r.Method+" "+r.URL.RequestURI())
		tap.mu.Unlock()
		if before == nil || !before(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	tap.api = connect(t, testenv.WriteFile(t, "kubeconfig", fmt.Sprintf(`current-context: c
contexts: [{name: c, context: {cluster: c}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority: %q}}]`, server.URL, testenv.WriteFile(t, "ca.crt", certPEM(server)))))
	return tap
}

func certPEM(server *httptest.Server) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

func connect(t *testing.T, kubeconfig string) *apiserver.Client {
	api, err := apiserver.New(apiserver.Config{Kubeconfig: kubeconfig})
	fx.Must(t, err)
	t.Cleanup(api.Close)
	return api
}

func (p *tap) count(prefix string) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, request := range p.requests {
		if strings.HasPrefix(request, prefix) {
			n++
		}
	}
	return n
}

func (h *harness) run(ctx context.Context, t *testing.T, opts Options) (*Result, error) {
	if opts.Etcd == nil {
		opts.Etcd = h.etcd
	}
	if opts.API == nil {
		opts.API = connect(t, h.Kubeconfig)
	}
	if opts.Config == nil {
		opts.Config = h.live
	}
	return Run(ctx, opts)
}

// expect runs a rewrite that has to end with these counts.
func (h *harness) expect(t *testing.T, opts Options, want Counts) *Result {
	t.Helper()
	result, err := h.run(t.Context(), t, opts)
	fx.Must(t, err)
	if result.Counts != want || result.Complete != (want.Remaining == 0) || result.Settled != (want.Remaining == want.Leftover) {
		t.Fatalf("got %+v, want %+v", *result, want)
	}
	return result
}
