package checks

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// stored is what a rotation would have to move.
type stored struct {
	movable, leftover []scan.Usage
	// places are the etcd keys of the leftovers, or their directories.
	places []string
}

func (s *subject) scanEncrypted(ctx context.Context) (found stored, err error) {
	if s.Etcd == nil {
		return found, errNoEtcd
	}
	file, err := s.needFile()
	if err != nil {
		return found, err
	}
	atStake := func(resource string, key config.Key) bool {
		if resource == "" {
			return key != config.Plaintext || file.Shape().Encrypts(config.Everything)
		}
		return file.Shape().Encrypts(resource)
	}
	result, err := scan.Run(ctx, scan.Etcd(s.Etcd), scan.Options{
		Config: file, Depth: scan.Prefixes, Resources: func(resource string) bool { return file.Shape().Encrypts(resource) },
		Visit: func(o scan.Object) error {
			if o.Resource == "" && atStake("", o.Key) && len(found.places) < maxPlaces {
				found.places = append(found.places, o.Path)
			}
			return nil
		},
	})
	if err != nil {
		return found, fault.Unknown(err)
	}
	if result.Empty {
		return found, fault.Errorf("etcd has nothing under %s", s.Etcd.Prefix()).WithHint("pass the API server's --etcd-servers and --etcd-prefix")
	}

	usage := slices.DeleteFunc(result.Usage, func(u scan.Usage) bool { return !atStake(u.Resource, u.Key) })
	var resources []string
	for _, u := range usage {
		resources = append(resources, u.Resource)
	}
	unserved := rewrite.Unserved(ctx, s.Etcd, s.API, slices.Compact(resources))
	for _, u := range usage {
		if !unserved[u.Resource] {
			found.movable = append(found.movable, u)
			continue
		}
		found.leftover = append(found.leftover, u)
		if dir, ok := resource.Dir(u.Resource); ok {
			found.places = append(found.places, s.Etcd.Prefix()+dir)
		}
	}
	return found, nil
}

// maxPlaces bounds the paths of no known resource that are named.
const maxPlaces = 10

// checkLeftovers only tells: a rotation ends in spite of them.
func (s *subject) checkLeftovers(context.Context) (string, error) {
	found, err := s.stored()
	if err != nil {
		return "", err
	}
	if len(found.leftover) == 0 {
		return "the API server serves all that is to be encrypted", nil
	}
	var objects int64
	var keys []string
	for _, u := range found.leftover {
		objects += u.Objects
		keys = append(keys, u.Key.String())
	}
	distinct := func(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
	return fmt.Sprintf("no rewrite can move %s that the API server does not serve, at %s; a rotation will end, but not retire %s while they need it\n"+
		`  hint: once the new key is live, "keyturn rewrite --dry-run" says what to do with each`,
		text.Count(objects, "value"), text.Safe(strings.Join(distinct(found.places), ", ")), plan.Abridge(distinct(keys))), nil
}
