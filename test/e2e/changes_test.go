package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// The daemon has the rights that the last release's installer gave, and so may not list the policy.
func TestTheDaemonChangesNoObjectUnapproved(t *testing.T) {
	t.Parallel()
	m := running(t, testenv.APIServerOptions{RBAC: true, Flags: []string{
		"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
	}}, aescbc("new", "old"), "--auto-rewrite")
	m.Daemon.Stop()
	const rbac, admission = "/apis/rbac.authorization.k8s.io/v1/", "/apis/admissionregistration.k8s.io/v1beta1/"
	m.API.MustDo(http.MethodPost, rbac+"clusterroles", `metadata: {name: keyturn}
rules:
- {nonResourceURLs: [/livez, /metrics, /readyz, /version], verbs: [get]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, update]}`)
	m.API.MustDo(http.MethodPost, rbac+"clusterrolebindings", "metadata: {name: keyturn}\nroleRef: {kind: ClusterRole, name: keyturn}\nsubjects: [{kind: User, name: keyturn}]")
	m.API.MustDo(http.MethodPost, admission+"mutatingadmissionpolicies", `metadata: {name: sealer}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets], resourceNames: [`+testenv.SecretName(0)+`]}]
  reinvocationPolicy: Never
  mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{immutable: true}"}}]`)
	m.API.MustDo(http.MethodPost, admission+"mutatingadmissionpolicybindings", "metadata: {name: sealer}\nspec: {policyName: sealer}")
	m.API.Etcd.LoadSecrets(testenv.Secrets{EncryptionConfig: testenv.WriteFile(t, "c.yaml", aescbc("old")), Count: 3, Size: 1})
	testenv.Eventually(t, func() error {
		body, err := m.API.Do(http.MethodPatch, "/api/v1/namespaces/default/secrets/"+testenv.SecretName(0)+"?dryRun=All", "{}")
		if !strings.Contains(string(body), "immutable") {
			return errors.Join(errors.New("the policy is not in force"), err)
		}
		return nil
	})

	cert, key := m.API.CA.Issue("keyturn")
	m.Flags = append(m.Flags, "--kubeconfig="+m.API.KubeconfigFor(clientcmdapi.AuthInfo{ClientCertificate: cert, ClientKey: key}))
	m.StartDaemon()
	warnings := func(s status.Status) string { return strings.Join(s.Warnings, "\n") }
	held := m.Await("the rewrite's end", func(s status.Status) bool { return strings.Contains(warnings(s), "could not be rewritten") })
	fx.Contains(t, warnings(held), "1 object could not be rewritten", "it would be changed by", "--allow=changes")
	storedAs(t, m, testenv.SecretName(0), "k8s:enc:aescbc:v1:old:")
	storedAs(t, m, testenv.SecretName(1), "k8s:enc:aescbc:v1:new:")

	m.Expect(0, "approve", m.SourceHash(), "--allow=changes")
	m.Expect(0, "wait", "--for=rewritten")
	storedAs(t, m, testenv.SecretName(0), "k8s:enc:aescbc:v1:new:")
}
