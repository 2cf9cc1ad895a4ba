package resource

import "testing"

func TestLocate(t *testing.T) {
	for path, want := range map[string]Object{
		"secrets/default/token":                              {"secrets", "default", "token"},
		"minions/node-1":                                     {"nodes", "", "node-1"},
		"services/specs/default/web":                         {"services", "default", "web"},
		"services/endpoints/default/web":                     {"endpoints", "default", "web"},
		"ingress/default/web":                                {"ingresses.networking.k8s.io", "default", "web"},
		"events/default/web.1":                               {"events", "default", "web.1"},
		"clusterroles/system:node":                           {"clusterroles.rbac.authorization.k8s.io", "", "system:node"},
		"apiregistration.k8s.io/apiservices/v1.apps":         {"apiservices.apiregistration.k8s.io", "", "v1.apps"},
		"shop.example/secrets/default/a":                     {"secrets.shop.example", "default", "a"},
		"shop.example/widgets/a":                             {"widgets.shop.example", "", "a"},
		"apiextensions.k8s.io/customresourcedefinitions/a.b": {"customresourcedefinitions.apiextensions.k8s.io", "", "a.b"},
	} {
		if got, ok := Locate(path); !ok || got != want {
			t.Errorf("Locate(%q) = %v, %v; want %v", path, got, ok, want)
		}
		if got, _ := want.Path(); got != path {
			t.Errorf("%v.Path() = %q; want %q", want, got, path)
		}
	}
}

func TestPathsOfNoResource(t *testing.T) {
	for path, internal := range map[string]bool{
		"masterleases/10.0.0.1": true, "peerserverleases/a": true, "ranges/serviceips": true,
		"": false, "secrets": false, "secrets/": false, "gadgets/default/a": false, "services/other/a": false, "shop.example/widgets": false,
	} {
		if got, ok := FromPath(path); ok {
			t.Errorf("FromPath(%q) = %q", path, got)
		}
		if got := NeverEncrypted(path); got != internal {
			t.Errorf("NeverEncrypted(%q) = %v", path, got)
		}
	}
}

func TestEveryBuiltinHasItsOwnDirectory(t *testing.T) {
	for _, name := range Builtin() {
		dir, _ := Dir(name)
		if got, _ := FromPath(dir + "a"); got != name {
			t.Errorf("%s is stored in %s, which maps to %q", name, dir, got)
		}
	}
}
