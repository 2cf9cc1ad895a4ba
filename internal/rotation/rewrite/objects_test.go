package rewrite

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// expectFailures checks each failure's reason, by the object's name.
func expectFailures(t *testing.T, result *Result, want map[string]string) {
	t.Helper()
	if len(result.Failures) != len(want) {
		t.Errorf("got failures %+v", result.Failures)
	}
	for _, f := range result.Failures {
		if reason, ok := want[f.Name]; !ok || !strings.Contains(f.Reason, reason) {
			t.Errorf("got %+v, want %q", f, reason)
		}
	}
}

// expectLeftovers checks each leftover's reason, by its etcd key.
func expectLeftovers(t *testing.T, result *Result, want map[string]string) {
	t.Helper()
	fx.Equal(t, "leftovers", len(result.Leftovers), len(want))
	for _, l := range result.Leftovers {
		if reason, ok := want[l.Path]; !ok || !strings.Contains(l.Reason, reason) || !strings.HasSuffix(l.Hint, "etcdctl del "+l.Path) {
			t.Errorf("got %+v, want %q", l, reason)
		}
	}
}

func (h *harness) testAwkwardObjects(t *testing.T) {
	h.namespace(t, "awkward")
	const core, event = "/api/v1/namespaces/awkward", "/registry/events/awkward/e"
	h.create(t, core+"/secrets", "metadata: {name: first}")
	h.create(t, core+"/secrets", "metadata: {name: immutable}\nimmutable: true\nstringData: {a: b}")
	h.create(t, core+"/secrets", "metadata: {name: terminating, finalizers: [example.com/hold]}")
	h.create(t, core+"/events", "metadata: {name: e}\ninvolvedObject: {namespace: awkward}")
	h.create(t, "/apis/rbac.authorization.k8s.io/v1/clusterroles", `metadata: {name: "a b?c#d:é+&"}`)
	h.MustDo(http.MethodDelete, core+"/secrets/terminating", "")
	h.MustDo(http.MethodDelete, core, "")
	checks := []func(){
		h.age(t, "secrets", "/registry/secrets/awkward/first"),
		h.age(t, "secrets", "/registry/secrets/awkward/immutable"),
		h.age(t, "secrets", "/registry/secrets/awkward/terminating"),
		h.age(t, "events", event),
		h.age(t, "clusterroles.rbac.authorization.k8s.io", "/registry/clusterroles/a b?c#d:é+&"),
	}
	h.expect(t, Options{}, Counts{Stale: 5, Rewritten: 5})
	for _, check := range checks {
		check()
	}
	if resp, err := h.Etcd.Client.Get(t.Context(), event); err != nil || resp.Kvs[0].Lease == 0 {
		t.Errorf("the event will never expire: %v", err)
	}
}

// define makes a custom resource that is stored as v1, which has the field
// "kept". The preferred version is v2, whose schema lacks it.
func (h *harness) define(t *testing.T, plural string, serveV1, serveV2 bool) {
	versions := func(v1, v2 bool) string {
		return fmt.Sprintf(`[
{"name": "v1", "served": %v, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "properties": {"kept": {"type": "integer"}}}}},
{"name": "v2", "served": %v, "storage": false, "schema": {"openAPIV3Schema": {"type": "object"}}}]`, v1, v2)
	}
	h.create(t, crds, fmt.Sprintf(`{"metadata": {"name": "%[1]s.example.com"}, "spec": {"group": "example.com", "scope": "Namespaced",
"names": {"plural": "%[1]s", "kind": "K%[1]s"}, "versions": %s}}`, plural, versions(true, true)))
	for _, name := range []string{"a", "b", "c"} {
		object := fmt.Sprintf(`{"apiVersion": "example.com/v1", "kind": "K%s", "metadata": {"name": %q}, "kept": 9007199254740993}`, plural, plural+name)
		testenv.Eventually(t, func() error {
			_, err := h.Do(http.MethodPost, "/apis/example.com/v1/namespaces/default/"+plural, object)
			return err
		})
	}
	h.MustDo(http.MethodPatch, crds+"/"+plural+".example.com", `{"spec": {"versions": `+versions(serveV1, serveV2)+`}}`)
	testenv.Eventually(t, func() error {
		for version, served := range map[string]bool{"v1": serveV1, "v2": serveV2} {
			if body, _ := h.Do(http.MethodGet, "/apis/example.com/"+version, ""); strings.Contains(string(body), plural) != served {
				return fmt.Errorf("discovery of %s: %s", version, body)
			}
		}
		return nil
	})
	t.Cleanup(func() { h.Etcd.DeletePrefix("/registry/example.com/" + plural + "/") })
}

func (h *harness) testCustomResources(t *testing.T) {
	h.define(t, "widgets", true, true)
	h.define(t, "gadgets", false, true)
	h.define(t, "relics", false, false)
	var checks []func()
	for _, name := range []string{"a", "b", "c"} {
		checks = append(checks, h.age(t, "widgets.example.com", "/registry/example.com/widgets/default/widgets"+name))
	}
	h.age(t, "gadgets.example.com", "/registry/example.com/gadgets/default/gadgetsa")
	h.age(t, "relics.example.com", "/registry/example.com/relics/default/relicsa")

	h.expect(t, Options{DryRun: true}, Counts{Stale: 5, Remaining: 5, Leftover: 1})
	result := h.expect(t, Options{}, Counts{Stale: 5, Rewritten: 4, Remaining: 1, Leftover: 1})
	expectLeftovers(t, result, map[string]string{"/registry/example.com/relics/default/relicsa": "serves no version"})
	for _, check := range checks {
		check()
	}
}

func (h *harness) testOutOfReach(t *testing.T) {
	h.staleSecrets(t, "reach", 4, 10)
	h.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: h.oldPath, Namespace: "no-such-namespace", First: 9, Count: 1})
	defer h.Etcd.DeletePrefix("/registry/secrets/no-such-namespace/")
	for _, path := range []string{"/registry/secrets/reach/undecryptable", "/registry/gone.example.com/things/orphan", "/registry/mystery/x"} {
		h.Etcd.Put(path, []byte("k8s:enc:aescbc:v1:lost:0123456789abcdef"))
		defer h.Etcd.DeletePrefix(path)
	}
	want := Counts{Stale: 8, Rewritten: 4, Remaining: 4, Leftover: 2}
	failures := map[string]string{testenv.SecretName(9): "no such namespace", "undecryptable": "whether it decrypts"}
	if testenv.Kubernetes() == "1.37" { // which takes an update in a missing namespace
		want = Counts{Stale: 8, Rewritten: 5, Remaining: 3, Leftover: 2}
		delete(failures, testenv.SecretName(9))
	}
	var done int64
	result := h.expect(t, Options{Progress: func(d, _ int64) { done = d }}, want)
	fx.Equal(t, "progress", done, want.Rewritten)
	expectFailures(t, result, failures)
	expectLeftovers(t, result, map[string]string{
		"/registry/gone.example.com/things/orphan": "serves no version",
		"/registry/mystery/x":                      "no resource that keyturn knows",
	})
	fx.Equal(t, "key", result.Leftovers[0].Key, "aescbc/lost")
}

// The tap plays an aggregated server, which takes an update and keeps its own key.
func (h *harness) testAggregated(t *testing.T) {
	const stored = "/registry/wardle.example.com/flunders/a"
	h.Etcd.Put(stored, []byte("k8s:enc:secretbox:v1:theirs:0123456789abcdef"))
	defer h.Etcd.DeletePrefix(stored)
	tap := h.tap(t, func(w http.ResponseWriter, _ *http.Request) bool {
		_, _ = fmt.Fprint(w, `{"versions": [{"version": "v1"}], "resources": [{"name": "flunders", "verbs": ["update"]}]}`)
		return true
	})
	result := h.expect(t, Options{API: tap.api}, Counts{Stale: 1, Remaining: 1, Leftover: 1})
	expectLeftovers(t, result, map[string]string{stored: "another API server"})
}

func (h *harness) testAdmissionPlugin(t *testing.T) {
	h.namespace(t, "limited")
	const core, claim = "/api/v1/namespaces/limited", "/registry/persistentvolumeclaims/limited/big"
	h.create(t, core+"/persistentvolumeclaims", "metadata: {name: big}\nspec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}")
	h.create(t, core+"/limitranges", "metadata: {name: small}\nspec: {limits: [{type: PersistentVolumeClaim, max: {storage: 1Gi}}]}")
	defer h.MustDo(http.MethodDelete, core+"/limitranges/small", "")
	defer h.Etcd.DeletePrefix(claim)
	testenv.Eventually(t, func() error {
		if _, err := h.Do(http.MethodPatch, core+"/persistentvolumeclaims/big?dryRun=All", "{}"); err == nil {
			return errors.New("the claim is still admitted")
		}
		return nil
	})
	h.age(t, "persistentvolumeclaims", claim)
	expectFailures(t, h.expect(t, Options{}, Counts{Stale: 1, Remaining: 1}), map[string]string{"big": "admission plugin LimitRanger"})
}

func (h *harness) testAdmission(t *testing.T) {
	const content = "xxxxxxxxxxxx"
	h.staleSecrets(t, "admission", 6, len(content))
	// It quotes the object, and picks codes that mean other things from the server.
	codes := map[string]int32{testenv.SecretName(0): 403, testenv.SecretName(2): 429, testenv.SecretName(3): 404}
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		code := codes[review.Request.Name]
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: code == 0, Result: &metav1.Status{Code: code, Message: content}}
		_ = json.NewEncoder(w).Encode(review)
	}))
	defer webhook.Close()

	const root = "/apis/admissionregistration.k8s.io/v1/"
	const rules = `[{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]`
	const selector = "{matchLabels: {kubernetes.io/metadata.name: admission}}"
	h.create(t, root+"validatingwebhookconfigurations", fmt.Sprintf(`metadata: {name: picky}
webhooks:
- {name: picky.example.com, sideEffects: None, admissionReviewVersions: [v1], timeoutSeconds: 30, rules: %s, namespaceSelector: %s, clientConfig: {url: %q, caBundle: %q}}`,
		rules, selector, webhook.URL, base64.StdEncoding.EncodeToString(certPEM(webhook))))
	// While they last, these refuse an object whose namespace is missing, since no selector can be matched against that.
	t.Cleanup(func() {
		h.MustDo(http.MethodDelete, root+"validatingwebhookconfigurations/picky", "")
		h.MustDo(http.MethodDelete, root+"validatingadmissionpolicybindings/strict", "")
		testenv.Eventually(t, func() error {
			_, err := h.Do(http.MethodPatch, "/api/v1/namespaces/admission/secrets/"+testenv.SecretName(4)+"?dryRun=All", "{}")
			return err
		})
	})
	h.create(t, root+"validatingadmissionpolicies", fmt.Sprintf(`metadata: {name: strict}
spec:
  matchConstraints: {resourceRules: %s, namespaceSelector: %s}
  validations: [{expression: "object.metadata.name != '%s'", message: %s}]`, rules, selector, testenv.SecretName(4), content))
	h.create(t, root+"validatingadmissionpolicybindings", "metadata: {name: strict}\nspec: {policyName: strict, validationActions: [Deny]}")
	for _, name := range []string{testenv.SecretName(0), testenv.SecretName(4)} {
		testenv.Eventually(t, func() error {
			if _, err := h.Do(http.MethodPatch, "/api/v1/namespaces/admission/secrets/"+name+"?dryRun=All", "{}"); err == nil {
				return fmt.Errorf("%s is still admitted", name)
			}
			return nil
		})
	}

	tap := h.tap(t, nil)
	result := h.expect(t, Options{API: tap.api}, Counts{Stale: 6, Rewritten: 2, Remaining: 4})
	const denied = `denied by the admission webhook "picky.example.com"`
	expectFailures(t, result, map[string]string{
		testenv.SecretName(0): denied, testenv.SecretName(2): denied, testenv.SecretName(3): denied,
		testenv.SecretName(4): "denied by ValidatingAdmissionPolicy 'strict'",
	})
	if strings.Contains(fmt.Sprint(result), content) || tap.count("PUT") != 6 {
		t.Errorf("got %+v after %d PUTs", result, tap.count("PUT"))
	}

	webhook.Close()
	const down = "could not call the admission webhook"
	expectFailures(t, h.expect(t, Options{}, Counts{Stale: 4, Remaining: 4}), map[string]string{
		testenv.SecretName(0): down, testenv.SecretName(2): down, testenv.SecretName(3): down, testenv.SecretName(4): "strict",
	})
}

func (h *harness) testPermissions(t *testing.T) {
	h.staleSecrets(t, "rbac", 3, 10)
	cert, key := h.CA.Issue("rewriter")
	kubeconfig := h.KubeconfigFor(clientcmdapi.AuthInfo{ClientCertificate: cert, ClientKey: key})
	api := connect(t, kubeconfig)
	result := h.expect(t, Options{API: api}, Counts{Stale: 3, Remaining: 3})
	if reason := result.Failures[0].Reason; !strings.Contains(reason, `resources: ["secrets"], verbs: ["get"]`) {
		t.Errorf("got %q", reason)
	}

	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	h.create(t, rbac+"clusterroles", `metadata: {name: rewriter}`+"\n"+`rules: [{apiGroups: [""], resources: [secrets], verbs: [get, update]}]`)
	h.create(t, rbac+"clusterrolebindings", "metadata: {name: rewriter}\nroleRef: {kind: ClusterRole, name: rewriter}\nsubjects: [{kind: User, name: rewriter}]")
	testenv.Eventually(t, func() error {
		return api.Get(t.Context(), "/api/v1/namespaces/rbac/secrets/"+testenv.SecretName(0), &struct{}{})
	})
	// With no right to list, nor to the metrics.
	stdout, stderr, status := testenv.Run(t, append(h.Etcd.Flags(), "rewrite", "--config", h.livePath, "--kubeconfig", kubeconfig, "-o", "json")...)
	if status != 0 || !strings.Contains(stdout, `"rewritten": 3`) {
		t.Errorf("status %d\n%s%s", status, stdout, stderr)
	}
}
