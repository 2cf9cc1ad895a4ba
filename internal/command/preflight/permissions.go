package preflight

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
	var denied []string
	for _, name := range resources {
		for _, verb := range []string{"get", "update"} {
			allowed, err := s.may(ctx, verb, name)
			if err != nil {
				return "", apiError(err)
			}
			if !allowed {
				denied = append(denied, verb+" "+name)
			}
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

// may asks the authorizer. A review is not stored, so this suits a dry run.
func (s *subject) may(ctx context.Context, verb, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	plural, group := resource.Split(name)
	return s.API.May(ctx, authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: plural})
}
