package rewrite

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// endpoint is where the server offers one version of a resource.
type endpoint struct {
	root    string // "/api" or "/apis/GROUP"
	version string
	plural  string
	// storage means that new writes are stored in this version.
	storage bool
}

func (e endpoint) groupVersion() string { return e.root + "/" + url.PathEscape(e.version) }

func (e endpoint) collection() string { return e.groupVersion() + "/" + url.PathEscape(e.plural) }

func (e endpoint) object(o *object) string {
	path := e.groupVersion()
	namespace, name := o.names()
	if namespace != "" {
		path += "/namespaces/" + url.PathEscape(namespace)
	}
	return path + "/" + url.PathEscape(e.plural) + "/" + url.PathEscape(name)
}

// discover returns the served versions of a resource. The first is the one to
// write through: the storage version if that is served, since any other would
// prune the fields that it lacks, and otherwise the server's favourite.
func (c *client) discover(ctx context.Context, resource string) ([]endpoint, error) {
	plural, group, _ := strings.Cut(resource, ".")
	root, versions := "/api", []metav1.GroupVersionForDiscovery{{Version: "v1"}}
	if group != "" {
		root = "/apis/" + url.PathEscape(group)
		var g metav1.APIGroup
		if err := c.getDiscovery(ctx, root, &g); err != nil {
			return nil, err
		}
		versions = g.Versions // the preferred one is first
	}
	var offers []endpoint
	for _, v := range versions {
		e := endpoint{root: root, version: v.Version, plural: plural}
		var list metav1.APIResourceList
		if err := c.getDiscovery(ctx, e.groupVersion(), &list); err != nil {
			return nil, err
		}
		for _, r := range list.APIResources {
			if r.Name != plural || !slices.Contains(r.Verbs, "update") {
				continue
			}
			e.storage = r.StorageVersionHash == storageVersionHash(group, v.Version, r.Kind)
			if e.storage {
				offers = slices.Insert(offers, 0, e)
			} else {
				offers = append(offers, e)
			}
		}
	}
	if len(offers) == 0 {
		return nil, errNotServed
	}
	return offers, nil
}

// storageVersionHash is how discovery names a storage version. Reading it from
// there needs no right to the CustomResourceDefinition.
func storageVersionHash(group, version, kind string) string {
	sum := sha256.Sum256([]byte(group + "/" + version + "/" + kind))
	return base64.StdEncoding.EncodeToString(sum[:8])
}

// getDiscovery leaves v empty if the server has nothing at path.
func (c *client) getDiscovery(ctx context.Context, path string, v any) error {
	if err := c.getJSON(ctx, path, v); !errors.Is(err, errNotFound) {
		return err
	}
	return nil
}
