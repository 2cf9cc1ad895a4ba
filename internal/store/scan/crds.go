package scan

import (
	"context"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
)

const crdResource = "customresourcedefinitions.apiextensions.k8s.io"

// crdNames lists the CustomResourceDefinitions in spans. Each is named after the
// resource that it defines, so none has to be read or decrypted.
func crdNames(ctx context.Context, v view, spans []span) ([]string, error) {
	names := []string{}
	for _, s := range spans {
		if s.resource != crdResource {
			continue
		}
		s.keysOnly = true
		err := readSpan(ctx, v, s, func(kvs []*mvccpb.KeyValue) error {
			for _, kv := range kvs {
				path := string(kv.Key)
				names = append(names, path[strings.LastIndex(path, "/")+1:])
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return names, nil
}

// Unmatched returns the patterns of shape that name no built-in resource, no
// CustomResourceDefinition and nothing that is stored. It returns none unless
// the scan was run with Options.ListCRDs.
func (r *Result) Unmatched(shape config.Shape) []string {
	if r.CRDs == nil {
		return nil
	}
	names := slices.Concat(resource.Builtin(), r.CRDs)
	for _, u := range r.Usage {
		names = append(names, u.Resource)
	}
	matched := map[string]bool{config.Everything: true}
	for _, name := range names {
		_, group := resource.Split(name)
		matched[name], matched["*."+group] = true, true
	}
	return slices.DeleteFunc(config.Patterns(shape), func(pattern string) bool { return matched[pattern] })
}
