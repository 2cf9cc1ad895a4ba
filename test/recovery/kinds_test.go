package recovery

import (
	stdcmp "cmp"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

const definitions = "customresourcedefinitions.apiextensions.k8s.io"

// mine returns the labelled objects of these resources by kind and name, without
// what each cluster fills in for itself.
func mine(t *testing.T, api *testenv.APIServer, resources []string) map[string]map[string]any {
	var list unstructured.UnstructuredList
	out := kubectl(t, api, "", "get", strings.Join(resources, ","), "--all-namespaces", "--selector=mine", "-o", "json")
	fx.Must(t, list.UnmarshalJSON([]byte(out[strings.Index(out, "{"):]))) // after any warnings
	objects := map[string]map[string]any{}
	for _, o := range list.Items {
		if len(o.GetOwnerReferences()) > 0 || (o.GetKind() == "Endpoints" && o.GetName() == "mine") {
			continue // a controller has copied the label
		}
		for _, field := range []string{
			"metadata uid", "metadata resourceVersion", "metadata creationTimestamp", "metadata generation", "metadata annotations kubectl.kubernetes.io/last-applied-configuration",
			"spec claimRef uid", "spec claimRef resourceVersion", "metadata annotations pv.kubernetes.io/bound-by-controller",
		} {
			unstructured.RemoveNestedField(o.Object, strings.Fields(field)...)
		}
		switch o.GetKind() {
		case "Service":
			if o.GetName() == "mine" {
				unstructured.RemoveNestedField(o.Object, "spec", "clusterIP")
				unstructured.RemoveNestedField(o.Object, "spec", "clusterIPs")
			}
		case "Job":
			unstructured.RemoveNestedField(o.Object, "spec", "selector")
			unstructured.RemoveNestedField(o.Object, "spec", "template", "metadata", "labels")
		case "Node":
			unstructured.RemoveNestedField(o.Object, "spec", "taints")
		}
		if o.GetKind() != "Gadget" {
			delete(o.Object, "status")
		}
		if len(o.GetAnnotations()) == 0 {
			o.SetAnnotations(nil)
		}
		objects[o.GetKind()+"/"+o.GetName()] = o.Object
	}
	return objects
}

func TestEveryKindComesBack(t *testing.T) {
	t.Parallel()
	config := testenv.WriteFile(t, "config.yaml", fx.Header+fx.Block("*.*", fx.Static("secretbox", "k")))
	old := testenv.StartAPIServer(t, testenv.APIServerOptions{EncryptionConfig: config})
	controllers := startControllers(t, old)
	established := func(api *testenv.APIServer) {
		kubectl(t, api, "", "wait", "--for=condition=Established", "crd", "--all")
	}
	kubectl(t, old, "", "apply", "-f", "testdata/definitions.yaml")
	established(old)
	kubectl(t, old, "", "apply", "-f", "testdata/kinds.yaml")
	// These are asked for by name, since a namespace's objects leave them out.
	rest := []string{"events/shop/mine", "leases.coordination.k8s.io/shop/mine", "csistoragecapacities.storage.k8s.io/shop/mine"}
	if testenv.Kubernetes() == "1.37" {
		kubectl(t, old, "", "apply", "-f", "testdata/kinds-1.37.yaml")
		rest = append(rest, "podcertificaterequests.certificates.k8s.io/shop/mine")
	}
	await(t, old, "/api/v1/namespaces/shop/resourcequotas/mine", `"used"`)
	old.MustDo(http.MethodPost, "/api/v1/namespaces/shop/secrets", `{"metadata": {"name": "large", "labels": {"mine": "yes"}}, "stringData": {"v": "`+strings.Repeat("x", 300<<10)+`"}}`)
	await(t, old, "/api/v1/namespaces/shop/persistentvolumeclaims/mine", `"phase":"Bound"`)
	await(t, old, "/apis/apps/v1/namespaces/shop/deployments/mine", `"updatedReplicas":1`)

	stored := func(flags ...string) []string {
		names := strings.Fields(kubectl(t, old, "", append([]string{"api-resources", "--verbs=create,list", "-o", "name"}, flags...)...))
		return slices.DeleteFunc(names, func(name string) bool { return name == "events.events.k8s.io" }) // another view of events
	}
	resources := stored()
	want := mine(t, old, resources)
	kinds := map[any]bool{}
	for _, o := range want {
		kinds[o["kind"]] = true
	}
	fx.Equal(t, fmt.Sprintf("kinds in the test's data, of %q", resources), len(kinds), len(resources))
	backup := []string{"--config", config, "--snapshot", snapshot(t, old.Etcd)}
	clusterScoped := stored("--namespaced=false")
	controllers.Kill()
	old.Kill()

	fresh := testenv.StartAPIServer(t, testenv.APIServerOptions{Flags: []string{"--service-cluster-ip-range=10.111.0.0/16"}})
	startControllers(t, fresh)
	extract := func(selection string) string {
		stdout, _ := keyturn(t, 0, append([]string{"extract", selection}, backup...)...)
		return stdout
	}
	kubectl(t, fresh, extract(definitions), "create", "-f", "-")
	established(fresh)
	namespace := extract("all/shop")
	kubectl(t, fresh, namespace, "create", "-f", "-")
	fx.Equal(t, "Pods in the namespace's output", strings.Count(namespace, "\nkind: Pod\n"), 1)

	// What has no namespace is asked for by name too, since a new cluster has its own of many.
	names := map[string]string{"ipaddresses.networking.k8s.io": "192.0.2.9", "apiservices.apiregistration.k8s.io": "v1.mine.example"}
	for _, name := range clusterScoped {
		if !slices.Contains([]string{definitions, "namespaces", "persistentvolumes"}, name) {
			rest = append(rest, name+"/"+stdcmp.Or(names[name], "mine"))
		}
	}
	for i, selection := range rest {
		rest[i] = extract(selection)
	}
	kubectl(t, fresh, strings.Join(rest, "---\n"), "create", "-f", "-")
	await(t, fresh, "/api/v1/namespaces/shop/persistentvolumeclaims/mine", `"phase":"Bound"`)
	await(t, fresh, "/apis/apps/v1/namespaces/shop/deployments/mine", `"updatedReplicas":1`)

	got := mine(t, fresh, resources)
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if diff := cmp.Diff(want[name], got[name]); diff != "" {
			t.Errorf("%s (-old +new):\n%.2000s", name, diff)
		}
	}
	annotations := kubectl(t, fresh, "", "get", "secrets", "-n", "shop", "-o", "jsonpath={..annotations}")
	fx.Equal(t, "the Secrets' annotations", annotations, "")

	manual, err := os.ReadFile("../../docs/extract.md")
	fx.Must(t, err)
	fx.Contains(t, string(manual), "keyturn extract "+definitions+" --snapshot backup.db | kubectl create -f -",
		"kubectl wait --for=condition=Established crd --all", "keyturn extract all/shop --snapshot backup.db | kubectl create -f -")
}
