package install

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/daemon/announce"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
)

// RBAC is the roles and bindings of User.
type RBAC struct {
	// Path is the file that holds them, for an operator to apply.
	Path    string
	objects []rbacObject
}

// rbacObject is a role or a binding, of either scope.
type rbacObject struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta   `json:"metadata"`
	Rules    []rbacv1.PolicyRule `json:"rules,omitempty"`
	RoleRef  *rbacv1.RoleRef     `json:"roleRef,omitempty"`
	Subjects []rbacv1.Subject    `json:"subjects,omitempty"`
}

// newRBAC allows what it takes to confirm a publish, to rewrite the resources
// that the shapes name, to pass preflight, and to show a member's status in the
// cluster. Discovery and access reviews are open to every authenticated user.
func newRBAC(member string, shapes ...config.Shape) *RBAC {
	rules := []rbacv1.PolicyRule{
		{NonResourceURLs: []string{"/livez", "/metrics", "/readyz", "/version"}, Verbs: []string{"get"}},
		{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"list"}},
		// These tell a rewrite which objects nothing could change, and so need no dry run.
		{APIGroups: []string{"admissionregistration.k8s.io"}, Resources: []string{"mutatingadmissionpolicies", "mutatingwebhookconfigurations"}, Verbs: []string{"list"}},
		{APIGroups: []string{"apiextensions.k8s.io"}, Resources: []string{"customresourcedefinitions"}, Verbs: []string{"get"}},
	}
	groups := map[string][]string{}
	for _, shape := range shapes {
		for pattern := range shape.Rules {
			plural, group := resource.Split(pattern)
			groups[group] = append(groups[group], plural)
			if pattern == "events" || pattern == "*." { // an Event is rewritten through the group that wrote it
				groups["events.k8s.io"] = append(groups["events.k8s.io"], "events")
			}
		}
	}
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		slices.Sort(groups[group])
		rules = append(rules, rbacv1.PolicyRule{
			APIGroups: []string{group}, Resources: slices.Compact(groups[group]), Verbs: []string{"get", "list", "update"},
		})
	}
	r := &RBAC{}
	r.grant("ClusterRole", metav1.ObjectMeta{Name: User}, rules...)
	r.grantInKubeSystem(User+"-canary", coreRule("secrets", nil, "create", "delete", "get"))
	r.grantInKubeSystem(User,
		coreRule("configmaps", []string{kubeadm.ConfigMap}, "get"),
		coreRule("configmaps", nil, "create"), // RBAC cannot confine this verb to a name
		coreRule("events", nil, "create"))
	if member != "" {
		// A Role for each member, so that installing one takes nothing from another.
		name := announce.ConfigMapName(member)
		r.grantInKubeSystem(name, coreRule("configmaps", []string{name}, "get", "update"))
	}
	return r
}

func coreRule(plural string, names []string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{plural}, ResourceNames: names, Verbs: verbs}
}

func (r *RBAC) grantInKubeSystem(name string, rules ...rbacv1.PolicyRule) {
	r.grant("Role", metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem}, rules...)
}

func (r *RBAC) grant(kind string, meta metav1.ObjectMeta, rules ...rbacv1.PolicyRule) {
	version := rbacv1.SchemeGroupVersion.String()
	r.objects = append(r.objects,
		rbacObject{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind}, Metadata: meta, Rules: rules},
		rbacObject{
			TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind + "Binding"}, Metadata: meta,
			RoleRef:  &rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: meta.Name},
			Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: User}},
		})
}

func (r *RBAC) yaml() ([]byte, error) {
	out := []byte("# Written by \"keyturn install\". Run that again when the source gains a resource.\n")
	for _, o := range r.objects {
		data, err := yaml.Marshal(o)
		if err != nil {
			return nil, err
		}
		out = append(append(out, "---\n"...), data...)
	}
	return out, nil
}

// Apply creates or updates the objects, by server-side apply.
func (r *RBAC) Apply(ctx context.Context, admin *apiserver.Client) error {
	for _, o := range r.objects {
		body, err := yaml.Marshal(o)
		if err != nil {
			return err
		}
		path := "/apis/" + o.APIVersion
		if o.Metadata.Namespace != "" {
			path += "/namespaces/" + o.Metadata.Namespace
		}
		path += "/" + strings.ToLower(o.Kind) + "s/" + url.PathEscape(o.Metadata.Name) + "?fieldManager=keyturn&force=true"
		if _, err := admin.Bytes(ctx, apiserver.Request{
			Method: http.MethodPatch, Path: path, ContentType: "application/apply-patch+yaml", Body: body,
		}); err != nil {
			return err
		}
	}
	return nil
}
