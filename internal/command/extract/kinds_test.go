package extract

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keyturn-project/keyturn/internal/config/resource"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// k8s.io/api has every version of every kind with all its fields set, in protobuf and in JSON.
func TestEveryVersionDecodesRightOrNotAtAll(t *testing.T) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/api").Output()
	fx.Must(t, err)
	samples, err := filepath.Glob(strings.TrimSpace(string(dir)) + "/testdata/HEAD/*.pb")
	fx.Must(t, err)
	scheme, printable := newScheme(), map[string]bool{}
	for _, path := range samples {
		stored, err := os.ReadFile(path)
		fx.Must(t, err)
		asJSON, err := os.ReadFile(strings.TrimSuffix(path, ".pb") + ".json")
		fx.Must(t, err)
		want := &unstructured.Unstructured{}
		if json.Unmarshal(asJSON, want) != nil {
			continue // no object
		}
		plural, _ := meta.UnsafeGuessKindToResource(want.GroupVersionKind())
		name := plural.GroupResource().String()
		if !resource.IsBuiltin(name) {
			continue
		}
		got, err := decode(scheme, stored)
		printable[name] = printable[name] || err == nil
		if err != nil {
			fx.Contains(t, err.Error(), "cannot print a "+want.GetKind())
			t.Log("not printed:", filepath.Base(path))
		} else if diff := cmp.Diff(want.Object, got.Object); diff != "" {
			t.Errorf("%s (-want +got):\n%s", filepath.Base(path), diff)
		}
	}
	for _, name := range resource.Builtin() {
		if ok, sampled := printable[name]; sampled && !ok {
			t.Errorf("no version of %s can be printed", name)
		}
	}
	fx.Equal(t, "most resources have a sample", len(printable) > 60, true)
}

func TestOldVersionsAreUpgraded(t *testing.T) {
	for _, c := range []struct{ resource, stored, want string }{
		{
			"customresourcedefinitions.apiextensions.k8s.io",
			`{"apiVersion":"apiextensions.k8s.io/v1beta1","kind":"CustomResourceDefinition","spec":{"preserveUnknownFields":true,"version":"v1","versions":[{"name":"v1"}]}}`,
			`{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","spec":{"versions":[{"name":"v1","schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}]}}`,
		},
		{
			"poddisruptionbudgets.policy",
			`{"apiVersion":"policy/v1beta1","kind":"PodDisruptionBudget","spec":{"selector":{}}}`,
			`{"apiVersion":"policy/v1","kind":"PodDisruptionBudget","spec":{}}`,
		},
		{
			"clustertrustbundles.certificates.k8s.io",
			`{"apiVersion":"certificates.k8s.io/v1beta1","kind":"ClusterTrustBundle","metadata":{"managedFields":[{"apiVersion":"certificates.k8s.io/v1"}]}}`,
			`{"apiVersion":"certificates.k8s.io/v1","kind":"ClusterTrustBundle","metadata":{"managedFields":[{"apiVersion":"certificates.k8s.io/v1"}]}}`,
		},
		{
			"clustertrustbundles.certificates.k8s.io",
			`{"apiVersion":"certificates.k8s.io/v1beta1","kind":"ClusterTrustBundle","metadata":{"managedFields":[{"apiVersion":"certificates.k8s.io/v1beta1"}]}}`,
			`{"apiVersion":"certificates.k8s.io/v1beta1","kind":"ClusterTrustBundle","metadata":{"managedFields":[{"apiVersion":"certificates.k8s.io/v1beta1"}]}}`,
		},
		{
			"podcertificaterequests.certificates.k8s.io",
			`{"apiVersion":"certificates.k8s.io/v1beta1","kind":"PodCertificateRequest","metadata":{"managedFields":[{"apiVersion":"certificates.k8s.io/v1"}]},"spec":{"pkixPublicKey":null}}`,
			`{"apiVersion":"certificates.k8s.io/v1","kind":"PodCertificateRequest","metadata":{"managedFields":[{"apiVersion":"certificates.k8s.io/v1"}]},"spec":{}}`,
		},
		{"cronjobs.shop.example", `{"apiVersion":"shop.example/v1beta1","kind":"CronJob"}`, `{"apiVersion":"shop.example/v1beta1","kind":"CronJob"}`},
	} {
		object, err := decode(nil, []byte(c.stored))
		fx.Must(t, err)
		upgrade(c.resource, object)
		got, err := json.Marshal(object.Object)
		fx.Must(t, err)
		fx.Equal(t, c.resource, string(got), c.want)
	}
	fx.Equal(t, "the order names only resources", slices.ContainsFunc(creationOrder, func(name string) bool { return name[0] != '*' && !resource.IsBuiltin(name) }), false)
}
