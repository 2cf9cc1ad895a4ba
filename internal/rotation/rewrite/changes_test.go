package rewrite

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const (
	admissionRoot = "/apis/admissionregistration.k8s.io/"
	crds          = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
)

// mutate installs a webhook that answers an update of a resource with the JSON
// patch for the object's name. It returns once the server calls it for sample.
func (h *harness) mutate(t *testing.T, plural, sample string, patchFor func(name string) string) {
	var called atomic.Bool
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if patch := patchFor(review.Request.Name); patch != "" {
			review.Response.Patch, review.Response.PatchType = []byte(patch), new(admissionv1.PatchTypeJSONPatch)
		}
		called.Store(true)
		_ = json.NewEncoder(w).Encode(review)
	}))
	t.Cleanup(webhook.Close)
	h.create(t, admissionRoot+"v1/mutatingwebhookconfigurations", fmt.Sprintf(`metadata: {name: meddler}
webhooks:
- name: meddler.example.com
  sideEffects: None
  failurePolicy: Ignore
  admissionReviewVersions: [v1]
  timeoutSeconds: 30
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [%s]}]
  clientConfig: {url: %q, caBundle: %q}`, plural, webhook.URL, base64.StdEncoding.EncodeToString(certPEM(webhook))))
	t.Cleanup(func() { h.MustDo(http.MethodDelete, admissionRoot+"v1/mutatingwebhookconfigurations/meddler", "") })
	testenv.Eventually(t, func() error {
		if _, err := h.Do(http.MethodPatch, sample+"?dryRun=All", "{}"); err != nil || !called.Load() {
			return errors.Join(errors.New("the webhook has not been called"), err)
		}
		return nil
	})
}

func (h *harness) testMutatingWebhook(t *testing.T) {
	h.namespace(t, "mutated")
	const secrets = "/api/v1/namespaces/mutated/secrets"
	patches := map[string]string{
		"edited":     `[{"op": "add", "path": "/data/extra", "value": "eA=="}]`,
		"unlabelled": `[{"op": "remove", "path": "/metadata/labels/team"}]`,
		"labelled":   `[{"op": "add", "path": "/metadata/labels/seen", "value": "yes"}]`,
		"untouched":  "",
	}
	for name := range patches {
		h.create(t, secrets, "metadata: {name: "+name+", labels: {team: a}}\nstringData: {a: b}")
		h.age(t, "secrets", "/registry/secrets/mutated/"+name)
	}
	const role = "/apis/rbac.authorization.k8s.io/v1/namespaces/mutated/roles"
	h.create(t, role, "metadata: {name: r}")
	h.age(t, "roles.rbac.authorization.k8s.io", "/registry/roles/mutated/r")
	h.mutate(t, "secrets", secrets+"/untouched", func(name string) string { return patches[name] })
	before := h.Etcd.Get("/registry/secrets/mutated/edited")

	tap := h.tap(t, nil)
	result := h.expect(t, Options{API: tap.api}, Counts{Stale: 5, Rewritten: 3, Labelled: 1, Remaining: 2, Held: 2})
	const cause = `changed by the admission webhook "meddler.example.com"`
	expectFailures(t, result, map[string]string{"edited": cause, "unlabelled": cause})
	fx.Equal(t, "the stored value", string(h.Etcd.Get("/registry/secrets/mutated/edited")), string(before))
	fx.Equal(t, "writes of what the webhook does not match", tap.count("PUT "+role), 1)

	// Credentials that may not list the webhooks.
	blind := h.tap(t, func(w http.ResponseWriter, r *http.Request) bool {
		refused := strings.HasSuffix(r.URL.Path, "webhookconfigurations")
		if refused {
			w.WriteHeader(http.StatusForbidden)
		}
		return refused
	})
	h.expect(t, Options{API: blind.api}, Counts{Stale: 2, Remaining: 2, Held: 2})

	command := append(h.Etcd.Flags(), "rewrite", "--config", h.livePath, "--kubeconfig", h.Kubeconfig)
	stdout, stderr, status := testenv.Run(t, command...)
	if status != 1 || !strings.Contains(stdout, "secrets/mutated/edited: it would be "+cause) || !strings.Contains(stdout, "--allow-changes") {
		t.Errorf("status %d\n%s%s", status, stdout, stderr)
	}
	stdout, stderr, status = testenv.Run(t, append(command, "--allow-changes")...)
	if status != 0 || !strings.Contains(stdout, "changed 2 objects") {
		t.Errorf("status %d\n%s%s", status, stdout, stderr)
	}

	// A webhook that could not be foreseen gets to change one object.
	h.staleSecrets(t, "surprise", 5, 10)
	for i := range 5 {
		patches[testenv.SecretName(i)] = patches["edited"]
	}
	hiding := h.tap(t, func(w http.ResponseWriter, r *http.Request) bool {
		hidden := strings.HasSuffix(r.URL.Path, "webhookconfigurations")
		if hidden {
			_, _ = fmt.Fprint(w, "{}")
		}
		return hidden
	})
	result = h.expect(t, Options{API: hiding.api}, Counts{Stale: 5, Rewritten: 1, Changed: 1, Remaining: 4, Held: 4})
	fx.Equal(t, "the changed object", result.Changes[0].Name, testenv.SecretName(0))
}

func (h *harness) testMutatingPolicy(t *testing.T) {
	h.staleSecrets(t, "policy", 2, 10)
	const root = admissionRoot + "v1beta1/"
	h.create(t, root+"mutatingadmissionpolicies", `metadata: {name: sealer}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: policy}}
  reinvocationPolicy: Never
  mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{immutable: true}"}}]`)
	defer h.MustDo(http.MethodDelete, root+"mutatingadmissionpolicies/sealer", "")
	h.create(t, root+"mutatingadmissionpolicybindings", "metadata: {name: sealer}\nspec: {policyName: sealer}")
	testenv.Eventually(t, func() error {
		body, err := h.Do(http.MethodPatch, "/api/v1/namespaces/policy/secrets/"+testenv.SecretName(0)+"?dryRun=All", "{}")
		if !strings.Contains(string(body), "immutable") {
			return errors.Join(errors.New("the policy is not in force"), err)
		}
		return nil
	})
	const cause = `MutatingAdmissionPolicy "sealer"`
	expectFailures(t, h.expect(t, Options{}, Counts{Stale: 2, Remaining: 2, Held: 2}), map[string]string{testenv.SecretName(0): cause, testenv.SecretName(1): cause})
}

func version(name string, served, storage bool, properties string) string {
	return fmt.Sprintf(`{"name": %q, "served": %v, "storage": %v, "schema": {"openAPIV3Schema": {"type": "object", "properties": {%s}}}}`, name, served, storage, properties)
}

const extraField = `"extra": {"type": "string"}`

// defineOld stores two stale custom resources as v1alpha1: "full", which has the
// field "extra", and "bare". Then it gives the definition a new spec, and waits
// until ready returns nil.
func (h *harness) defineOld(t *testing.T, plural, spec string, ready func() error) {
	h.create(t, crds, fmt.Sprintf(`{"metadata": {"name": "%[1]s.example.com"}, "spec": {"group": "example.com", "scope": "Cluster",
"names": {"plural": "%[1]s", "kind": "K%[1]s"}, "versions": [%s]}}`, plural, version("v1alpha1", true, true, extraField)))
	t.Cleanup(func() { h.Etcd.DeletePrefix("/registry/example.com/" + plural + "/") })
	for name, fields := range map[string]string{"full": `, "extra": "x"`, "bare": ""} {
		testenv.Eventually(t, func() error {
			_, err := h.Do(http.MethodPost, "/apis/example.com/v1alpha1/"+plural,
				fmt.Sprintf(`{"apiVersion": "example.com/v1alpha1", "kind": "K%s", "metadata": {"name": %q}%s}`, plural, name, fields))
			return err
		})
		h.age(t, plural+".example.com", "/registry/example.com/"+plural+"/"+name)
	}
	h.MustDo(http.MethodPatch, crds+"/"+plural+".example.com", `{"spec": `+spec+`}`)
	testenv.Eventually(t, ready)
}

func (h *harness) servesV1(plural string) func() error {
	return func() error {
		if body, _ := h.Do(http.MethodGet, "/apis/example.com/v1", ""); !strings.Contains(string(body), plural) {
			return errors.New("v1 is not served")
		}
		return nil
	}
}

func (h *harness) testPruning(t *testing.T) {
	for plural, versions := range map[string][]string{
		"pruned":   {version("v1alpha1", true, false, extraField), version("v1", true, true, "")},
		"unserved": {version("v1alpha1", true, false, extraField), version("v1", true, false, ""), version("v2", false, true, extraField)},
	} {
		t.Run(plural, func(t *testing.T) {
			h.defineOld(t, plural, `{"versions": [`+strings.Join(versions, ",")+`]}`, h.servesV1(plural))
			result := h.expect(t, Options{}, Counts{Stale: 2, Rewritten: 1, Remaining: 1, Held: 1})
			expectFailures(t, result, map[string]string{"full": "would lose a field that version v1alpha1 shows"})
			body, err := h.Do(http.MethodGet, "/apis/example.com/v1alpha1/"+plural+"/full", "")
			fx.Must(t, err)
			fx.Equal(t, "whether the field is left", strings.Contains(string(body), `"extra":"x"`), true)
			h.expect(t, Options{AllowChanges: true}, Counts{Stale: 1, Rewritten: 1})
		})
	}
}

func (h *harness) testConversionWebhook(t *testing.T) {
	broken := httptest.NewTLSServer(http.NotFoundHandler())
	defer broken.Close()
	h.defineOld(t, "converted", fmt.Sprintf(`{"versions": [%s, %s], "conversion": {"strategy": "Webhook",
"webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"url": %q, "caBundle": %q}}}}`,
		version("v1alpha1", true, false, extraField), version("v1", true, true, extraField), broken.URL, base64.StdEncoding.EncodeToString(certPEM(broken))),
		h.servesV1("converted"))
	const cause = "conversion webhook"
	expectFailures(t, h.expect(t, Options{}, Counts{Stale: 2, Remaining: 2}), map[string]string{"full": cause, "bare": cause})
}

func (h *harness) testManagedFields(t *testing.T) {
	h.namespace(t, "managed")
	h.create(t, "/apis/events.k8s.io/v1/namespaces/managed/events", `metadata: {name: e}
eventTime: "2030-01-01T00:00:00.000000Z"
regarding: {namespace: managed}
reportingController: example.com/c
reportingInstance: i
action: A
reason: R
type: Normal`)
	checkEvent := h.age(t, "events", "/registry/events/managed/e")
	coreOnly := h.tap(t, func(w http.ResponseWriter, r *http.Request) bool {
		refused := strings.HasPrefix(r.URL.Path, "/apis/"+eventsGroup)
		if refused {
			w.WriteHeader(http.StatusForbidden)
		}
		return refused
	})
	expectFailures(t, h.expect(t, Options{API: coreOnly.api}, Counts{Stale: 1, Remaining: 1, Held: 1}), map[string]string{"e": "managedFields"})
	h.expect(t, Options{}, Counts{Stale: 1, Rewritten: 1})
	checkEvent()

	// The largest object that etcd takes in plaintext, which encryption makes too large.
	h.define(t, "blobs", true, false)
	const path = "/registry/example.com/blobs/default/blobsa"
	plain := h.plaintext(t, "blobs.example.com", path)
	padded := func(size int) string {
		fields := `"metadata":{"finalizers":[` + strings.Repeat(`"example.com/0123456789012345678901234567890123456789",`, size/55) +
			`"example.com/` + strings.Repeat("x", 1+size%55) + `"],`
		return strings.Replace(string(plain), `"metadata":{`, fields, 1)
	}
	size := 1536<<10 - len(plain)
	for ; size > 0; size -= 16 {
		if _, err := h.Etcd.Client.Put(t.Context(), path, padded(size)); err == nil {
			break
		}
	}
	h.Etcd.Put(path, []byte(padded(size-120))) // the API server's transaction is larger than a Put
	expectFailures(t, h.expect(t, Options{}, Counts{Stale: 1, Remaining: 1, Held: 1}), map[string]string{"blobsa": "size limit"})
	h.expect(t, Options{AllowChanges: true}, Counts{Stale: 1, Rewritten: 1})
	fx.Equal(t, "managedFields of the object that was let through", strings.Contains(string(h.plaintext(t, "blobs.example.com", path)), "managedFields"), false)

	h.Etcd.Put(path, []byte(padded(size-1000)))
	h.expect(t, Options{}, Counts{Stale: 1, Rewritten: 1})
	fx.Equal(t, "managedFields of one that fits", strings.Contains(string(h.plaintext(t, "blobs.example.com", path)), "managedFields"), true)
}

func (h *harness) testRescue(t *testing.T) {
	const templates = "/api/v1/namespaces/default/podtemplates"
	h.MustDo(http.MethodDelete, templates, "")
	h.create(t, templates, "metadata: {name: rescued}\ntemplate: {spec: {containers: [{name: c, image: i}]}}")
	defer h.MustDo(http.MethodDelete, templates+"/rescued", "")
	h.mutate(t, "podtemplates", templates+"/rescued", func(string) string { return `[{"op": "add", "path": "/template/spec/hostname", "value": "h"}]` })
	only := func(resource string) bool { return resource == "podtemplates" }

	h.plugin.SetKeyID("id-9")
	h.expect(t, Options{Resources: only}, Counts{Stale: 1, Remaining: 1, Held: 1})
	h.plugin.SetMinKeyID("id-9")
	h.expect(t, Options{Resources: only, PeersLag: time.Hour}, Counts{Stale: 1, Rewritten: 1, Changed: 1})
}

// Two servers with no daemons. Each has a plugin of its own, so that one can lag.
func TestTwoServers(t *testing.T) {
	t.Parallel()
	first := newHarness(t, testenv.APIServerOptions{Hostname: "first"})
	second := newHarness(t, testenv.APIServerOptions{Hostname: "second", Etcd: first.Etcd})
	testenv.Eventually(t, func() error {
		body, err := first.Do(http.MethodGet, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", "")
		if !strings.Contains(string(body), `"first"`) || !strings.Contains(string(body), `"second"`) {
			return errors.Join(errors.New("a Lease is missing"), err)
		}
		return nil
	})
	first.staleSecrets(t, "two", 3, 10)
	command := append(first.Etcd.Flags(), "rewrite", "--config", first.livePath, "--kubeconfig", first.Kubeconfig, "--state-dir", filepath.Join(t.TempDir(), "none"))
	stdout, stderr, status := testenv.Run(t, command...)
	if status != 3 || !strings.Contains(stderr, "--servers-ready") {
		t.Errorf("status %d\n%s%s", status, stdout, stderr)
	}
	first.expect(t, Options{DryRun: true}, Counts{Stale: 3, Remaining: 3})
	if stdout, stderr, status := testenv.Run(t, append(command, "--servers-ready")...); status != 0 {
		t.Errorf("status %d\n%s%s", status, stdout, stderr)
	}

	const templates, spec = "/api/v1/namespaces/default/podtemplates", "\ntemplate: {spec: {containers: [{name: c, image: i}]}}"
	first.create(t, templates, "metadata: {name: early}"+spec)
	first.plugin.SetKeyID("id-2")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var notice string
	_, err := RunInTurn(ctx, Options{Etcd: first.etcd, API: connect(t, first.Kubeconfig), Config: first.live, Notice: func(message string) {
		notice = message
		interrupt()
	}}, survey.Request{}, true)
	if !errors.Is(err, context.Canceled) || !strings.Contains(notice, "waiting 4m") {
		t.Errorf("got %v after the notice %q", err, notice)
	}

	// What the other server writes under the old key during the wait is moved too.
	var late sync.Once
	first.expect(t, Options{PeersLag: time.Millisecond, Notice: func(string) {
		late.Do(func() { second.create(t, templates, "metadata: {name: late}"+spec) })
	}}, Counts{Stale: 2, Rewritten: 2})

	t.Run("rescue", first.testRescue)
}
