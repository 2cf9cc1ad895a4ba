package resource_test

import (
	"crypto/aes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/testenv"
)

// views are listed by the API server but have no storage of their own.
var views = map[string]string{"events.events.k8s.io": "events", "componentstatuses": ""}

// Each resource gets a key of its own name, with "*.*" for the rest. So a read
// succeeds only if we agree with the server on both where an object is stored
// and which rule governs it.
func TestTableAgainstAPIServer(t *testing.T) {
	for _, version := range []string{"1.34", "1.29"} {
		t.Run(version, func(t *testing.T) {
			text := "kind: EncryptionConfiguration\napiVersion: apiserver.config.k8s.io/v1\nresources:\n"
			for _, name := range append(resource.Builtin(), "secrets.shop.example", config.Everything) {
				text += fmt.Sprintf("- {resources: [%q], providers: [aesgcm: {keys: [{name: %[1]q, secret: %q}]}]}\n",
					name, base64.StdEncoding.EncodeToString(secretFor(name)))
			}
			file, err := config.Parse([]byte(text))
			if err != nil {
				t.Fatal(err)
			}
			server := testenv.StartAPIServer(t, testenv.APIServerOptions{
				Version:          version,
				EncryptionConfig: testenv.WriteFile(t, "config.yaml", text),
				Flags:            []string{"--runtime-config=api/all=true", "--feature-gates=AllAlpha=true,AllBeta=true", "--watch-cache=false"},
			})
			createCustom(t, server, "secrets", "Secret", "Namespaced", "/namespaces/default")
			createCustom(t, server, "widgets", "Widget", "Cluster", "")

			served := map[string]bool{}
			for _, api := range discover(t, server) {
				name := schema.GroupResource{Group: api.Group, Resource: api.Name}.String()
				if stored, ok := views[name]; ok {
					name = stored
				}
				if name != "" {
					served[name] = true
					checkResource(t, server, api, name, file.Shape().WriteKey(name).Name)
				}
			}
			if len(served) < 55 || !served["widgets.shop.example"] {
				t.Fatalf("found only %v", served)
			}

			// What the server wrote by itself has to map too.
			result, err := scan.Run(t.Context(), scan.Etcd(server.Etcd.Dial()), scan.Options{Config: file, Timeout: testenv.Patience})
			if err != nil || len(result.Unmapped)+len(result.Unreadable) > 0 || len(result.Usage) != len(served) {
				t.Fatalf("scan of %d resources: %+v, %v", len(served), result, err)
			}
			for _, u := range result.Usage {
				if want := file.Shape().WriteKey(u.Resource).Named(); u.Key != want || !served[u.Resource] {
					t.Errorf("%s is stored under %v, want %v", u.Resource, u.Key, want)
				}
			}
		})
	}
}

func secretFor(name string) []byte {
	sum := sha256.Sum256([]byte(name))
	return sum[:]
}

func createCustom(t *testing.T, server *testenv.APIServer, plural, kind, scope, namespacePath string) {
	post := func(path, body string) {
		testenv.Eventually(t, func() error {
			_, err := server.Do(http.MethodPost, path, body)
			return err
		})
	}
	post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`
metadata: {name: %s.shop.example}
spec:
  group: shop.example
  names: {plural: %[1]s, kind: %s}
  scope: %s
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`, plural, kind, scope))
	post("/apis/shop.example/v1"+namespacePath+"/"+plural, fmt.Sprintf(`{"apiVersion": "shop.example/v1", "kind": %q, "metadata": {"name": "a"}}`, kind))
	testenv.Eventually(t, func() error {
		if !slices.ContainsFunc(discover(t, server), func(r metav1.APIResource) bool { return r.Group == "shop.example" && r.Name == plural }) {
			return fmt.Errorf("%s is not in discovery", plural)
		}
		return nil
	})
}

func get[T any](t *testing.T, server *testenv.APIServer, path string) (out T) {
	t.Helper()
	testenv.Eventually(t, func() error {
		body, err := server.Do(http.MethodGet, path, "")
		if err != nil {
			return err
		}
		return json.Unmarshal(body, &out)
	})
	return out
}

func apiPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "/api/" + gv.Version
	}
	return "/apis/" + gv.String()
}

// discover returns every resource that can be listed, in one version each.
func discover(t *testing.T, server *testenv.APIServer) []metav1.APIResource {
	versions := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range get[metav1.APIGroupList](t, server, "/apis").Groups {
		for _, v := range group.Versions {
			versions = append(versions, schema.GroupVersion{Group: group.Name, Version: v.Version})
		}
	}
	var all []metav1.APIResource
	for _, gv := range versions {
		for _, r := range get[metav1.APIResourceList](t, server, apiPath(gv)).APIResources {
			r.Group, r.Version = gv.Group, gv.Version
			seen := slices.ContainsFunc(all, func(o metav1.APIResource) bool { return o.Group == r.Group && o.Name == r.Name })
			if !seen && slices.Contains(r.Verbs, "list") && !strings.Contains(r.Name, "/") {
				all = append(all, r)
			}
		}
	}
	return all
}

// checkResource finds one of the server's objects in etcd. If the server has
// none, it puts one in etcd for the server to find, which needs no valid spec.
func checkResource(t *testing.T, server *testenv.APIServer, api metav1.APIResource, name, key string) {
	gv := schema.GroupVersion{Group: api.Group, Version: api.Version}
	list := apiPath(gv) + "/" + api.Name
	items := get[metav1.PartialObjectMetadataList](t, server, list).Items
	object := resource.Object{Resource: name, Name: "planted"}
	if len(items) > 0 {
		object.Namespace, object.Name = items[0].Namespace, items[0].Name
	} else if api.Namespaced {
		object.Namespace = "default"
	}
	path, _ := object.Path()
	if got, _ := resource.Locate(path); got != object {
		t.Errorf("%+v is at %q, which maps back to %+v", object, path, got)
		return
	}
	path = "/registry/" + path
	if len(items) > 0 {
		if server.Etcd.Get(path) == nil {
			t.Errorf("%+v is not at %s", object, path)
		}
		return
	}

	plain := fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "metadata": {"namespace": %q, "name": "planted"}}`, gv, api.Kind, object.Namespace)
	block, _ := aes.NewCipher(secretFor(key))
	gcm, _ := aestransformer.NewGCMTransformer(block)
	sealed, err := gcm.TransformToStorage(t.Context(), []byte(plain), value.DefaultContext(path))
	if err != nil {
		t.Fatal(err)
	}
	server.Etcd.Put(path, append([]byte("k8s:enc:aesgcm:v1:"+key+":"), sealed...))
	if body, err := server.Do(http.MethodGet, list, ""); err != nil || !strings.Contains(string(body), `"planted"`) {
		t.Errorf("the server does not read %s at %s: %v", name, path, err)
	}
}
