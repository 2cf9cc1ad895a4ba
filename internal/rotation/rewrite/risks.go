package rewrite

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
)

const (
	mutatingWebhooks = "mutatingwebhookconfigurations.admissionregistration.k8s.io"
	mutatingPolicies = "mutatingadmissionpolicies.admissionregistration.k8s.io"
)

// risks are what could change the objects of one resource when they are written.
// A resource with none needs no dry run.
type risks struct {
	// causes complete the sentence "it would be changed by".
	causes []string
	// views are the other served versions of a custom resource, if one of them
	// may show a field that a write would lose.
	views []endpoint
	// viewsMustFit means that the write goes through a version that is not the
	// storage version, and so keeps only the fields that it has itself.
	viewsMustFit bool
}

// mutator is a mutating admission webhook or policy.
type mutator struct {
	name  string
	rules []admissionv1.RuleWithOperations
	// unread means that the rules are not known, so that it may match anything.
	unread bool
}

func (m mutator) mayChange(name string) bool {
	plural, group := resource.Split(name)
	groups := []string{"*", group}
	if name == "events" {
		groups = append(groups, eventsGroup)
	}
	return m.unread || slices.ContainsFunc(m.rules, func(rule admissionv1.RuleWithOperations) bool {
		return hasAny(rule.Operations, admissionv1.OperationAll, admissionv1.Update) &&
			hasAny(rule.APIGroups, groups...) && hasAny(rule.Resources, "*", "*/*", plural, plural+"/*")
	})
}

func hasAny[T comparable](list []T, wanted ...T) bool {
	return slices.ContainsFunc(wanted, func(w T) bool { return slices.Contains(list, w) })
}

// findMutators lists the cluster's webhooks and policies. Asking etcd first takes
// no RBAC rule, so a cluster that has none is known to be plain with any credentials.
func (r *run) findMutators(ctx context.Context) []mutator {
	var found []mutator
	for _, name := range []string{mutatingWebhooks, mutatingPolicies} {
		asking, cancel := context.WithTimeout(ctx, etcdTimeout)
		exist, err := r.Etcd.HasAny(asking, name)
		cancel()
		if err == nil && !exist {
			continue
		}
		listed, err := r.client.listMutators(ctx, name)
		if err != nil {
			listed = []mutator{{name: "one of the " + name, unread: true}}
		}
		found = append(found, listed...)
	}
	return found
}

func (c *client) listMutators(ctx context.Context, name string) ([]mutator, error) {
	served, err := c.discover(ctx, name)
	if err != nil {
		return nil, err
	}
	var list struct {
		Items []struct {
			Metadata struct{ Name string }
			Webhooks []admissionv1.MutatingWebhook
			Spec     struct{ MatchConstraints *admissionv1.MatchResources }
		}
	}
	if err := c.getJSON(ctx, served[0].collection(), &list); err != nil {
		return nil, err
	}
	var found []mutator
	for _, item := range list.Items {
		for _, webhook := range item.Webhooks {
			found = append(found, mutator{name: fmt.Sprintf("the admission webhook %q", webhook.Name), rules: webhook.Rules})
		}
		if match := item.Spec.MatchConstraints; match != nil {
			policy := mutator{name: fmt.Sprintf("the MutatingAdmissionPolicy %q", item.Metadata.Name)}
			for _, rule := range match.ResourceRules {
				policy.rules = append(policy.rules, rule.RuleWithOperations)
			}
			found = append(found, policy)
		}
	}
	return found, nil
}

// risksOf finds what could change the objects of a resource that is written through served[0].
func (r *run) risksOf(ctx context.Context, name string, served []endpoint) risks {
	var found risks
	for _, m := range r.mutators {
		if m.mayChange(name) {
			found.causes = append(found.causes, m.name)
		}
	}
	if name == "pods" { // DefaultTolerationSeconds and AlwaysPullImages act on updates too
		found.causes = append(found.causes, "one of the API server's admission plugins")
	}
	if resource.IsBuiltin(name) || (served[0].storage && len(served) == 1) {
		return found
	}
	var definition struct {
		Spec   struct{ Conversion struct{ Strategy string } }
		Status struct{ StoredVersions []string }
	}
	// Without the right to read it, the worst is assumed.
	_ = r.client.getJSON(ctx, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+url.PathEscape(name), &definition)
	if served[0].storage && len(definition.Status.StoredVersions) == 1 {
		return found // every object is in the storage version already
	}
	found.views = served[1:]
	if !served[0].storage {
		found.causes = append(found.causes, "its conversion to the storage version")
		found.viewsMustFit = definition.Spec.Conversion.Strategy != "Webhook"
	}
	return found
}

func (r risks) cause() string {
	if len(r.causes) == 0 {
		return "the API server's admission control"
	}
	return strings.Join(r.causes, " or ")
}

func (c *client) getJSON(ctx context.Context, path string, v any) error {
	a, err := c.do(ctx, apiserver.Request{Path: path})
	if err == nil && json.Unmarshal(a.body, v) != nil {
		return &failure{reason: "the API server's answer for " + path + " is not the JSON that was expected"}
	}
	return err
}
