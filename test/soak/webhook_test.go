//go:build soak

package soak

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const (
	webhooks    = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
	webhookName = "injector.soak.example"
	injected    = "injected by the webhook"
)

// webhook annotates each Secret that is updated, which must hold nothing up. It
// also replaces the value of its victim, so the client sees if that is rewritten.
type webhook struct {
	c      *campaign
	victim object
}

func (w *webhook) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		return // the API server was killed
	}
	w.c.counts.add("webhook: calls")
	patch := `{"op": "add", "path": "/metadata/annotations", "value": {"soak.example/seen": "yes"}}`
	if review.Request.Name == w.victim.name && !w.c.over() { // the last convergence has nobody to approve it
		patch += fmt.Sprintf(`, {"op": "replace", "path": "/data/value", "value": %q}`, encode(injected))
	}
	review.Response = &admissionv1.AdmissionResponse{
		UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte("[" + patch + "]"),
	}
	review.Request = nil
	_ = json.NewEncoder(out).Encode(review) // likewise
}

// installWebhook starts one that stays until the end of the round.
func installWebhook(c *campaign) {
	w := &webhook{c: c, victim: object{"secrets", "victim-" + c.newName()}}
	c.note("fault: a mutating webhook", w.victim)
	ca := testenv.NewCA(c.t)
	pair, err := tls.LoadX509KeyPair(ca.Issue("webhook"))
	fx.Must(c.t, err)
	bundle, err := os.ReadFile(ca.CertFile)
	fx.Must(c.t, err)
	server := httptest.NewUnstartedServer(w)
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{pair}}, log.New(io.Discard, "", 0)
	server.StartTLS()
	c.t.Cleanup(server.Close)

	api := c.members[0].API
	c.pursue("the webhook's victim", func() bool { return c.client.write(c.members[0], w.victim, "untouched") })
	c.pursue("the webhook to be installed", func() bool {
		_, err := api.Do(http.MethodPost, webhooks, fmt.Sprintf(`metadata: {name: soak}
webhooks:
- name: %s
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 5
  clientConfig: {url: %q, caBundle: %s}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]`, webhookName, server.URL, encode(string(bundle))))
		return err == nil || code(err) == http.StatusConflict
	})
	c.webhook = w
}

func (c *campaign) removeWebhook() {
	if c.webhook == nil {
		return
	}
	c.pursue("the webhook to be removed", func() bool {
		_, err := c.members[0].API.Do(http.MethodDelete, webhooks+"/soak", "")
		return err == nil || code(err) == http.StatusNotFound
	})
	c.webhook = nil
}

// awaitHold requires a rewrite to hold back the victim and nothing else. Then it
// approves the change, as the message says.
func (w *webhook) awaitHold() {
	c := w.c
	holds := func(m *member) bool {
		said := m.status.Message + strings.Join(m.status.Warnings, "\n")
		return !slices.ContainsFunc([]string{"1 object could not be rewritten", w.victim.name, webhookName, "--allow=changes"},
			func(words string) bool { return !strings.Contains(said, words) })
	}
	if !c.await("the rewrite to hold an object back", func() bool { return slices.ContainsFunc(c.members, holds) }) {
		return
	}
	m := c.members[slices.IndexFunc(c.members, holds)]
	c.client.readFromAll(w.victim, c.tend)
	c.note(heldForWebhook, m.Name)

	c.client.allow(w.victim, injected)
	m.obey("approve changes", "approve", m.SourceHash(), "--allow=changes")
	if c.await("the approved change", func() bool {
		value, _ := m.API.GetSecret("default", w.victim.name) // it is asked again
		return value == injected
	}) {
		c.note(approvedForWebhook)
	}
}
