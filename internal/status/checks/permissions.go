package checks

import (
	"context"
	"maps"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func (s *subject) checkPermissions(ctx context.Context) (string, error) {
	if s.API == nil {
		return "", errNoAPI
	}
	file, err := s.needFile()
	if err != nil {
		return "", err
	}
	resources := s.encryptedResources(file.Shape())
	verbs, err := s.denied(ctx, resources)
	if err != nil {
		return "", apiError(err)
	}
	var denied []string
	for _, name := range resources {
		for _, verb := range verbs[name] {
			denied = append(denied, verb+" "+name)
		}
	}
	if len(denied) > 0 {
		return "", fault.Errorf("the credentials may not %s in every namespace", strings.Join(denied, ", ")).
			WithHint("bind the kubeconfig's user to a ClusterRole that allows it")
	}
	return "the credentials may get and update " + text.Count(len(resources), "encrypted resource"), nil
}

// encryptedResources returns what a rewrite would touch. Where etcd can tell,
// a wildcard becomes the resources that have objects, so that a role need not
// have a wildcard of its own.
func (s *subject) encryptedResources(shape config.Shape) []string {
	found, err := s.stored()
	set := map[string]bool{}
	for pattern := range shape.Rules {
		if shape.Encrypts(pattern) && (err != nil || !config.IsWildcard(pattern)) {
			set[pattern] = true
		}
	}
	for _, u := range found.movable {
		set[u.Resource] = true
	}
	return slices.Sorted(maps.Keys(set))
}

// denied returns, by resource, the verbs of a rewrite that the authorizer refuses. A
// review is not stored, so this suits a dry run.
func (s *subject) denied(ctx context.Context, resources []string) (map[string][]string, error) {
	verbs := map[string][]string{}
	for _, name := range resources {
		plural, group := resource.Split(name)
		for _, verb := range []string{"get", "update"} {
			limited, cancel := context.WithTimeout(ctx, askTimeout)
			allowed, err := s.API.May(limited, authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: plural})
			cancel()
			if err != nil {
				return nil, err
			}
			if !allowed {
				verbs[name] = append(verbs[name], verb)
			}
		}
	}
	return verbs, nil
}
