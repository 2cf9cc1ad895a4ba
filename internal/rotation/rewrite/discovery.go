package rewrite

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
)

// endpoint is where the server offers one version of a resource.
type endpoint struct {
	root   string // "/api/v1" or "/apis/GROUP/VERSION"
	plural string
}

func (e endpoint) collection() string { return e.root + "/" + url.PathEscape(e.plural) }

func (e endpoint) object(o *object) string {
	path := e.root
	namespace, name := o.names()
	if namespace != "" {
		path += "/namespaces/" + url.PathEscape(namespace)
	}
	return path + "/" + url.PathEscape(e.plural) + "/" + url.PathEscape(name)
}

// discover picks the version that a resource is stored in, if that is served,
// and otherwise the server's favourite. The choice matters for a custom
// resource: a version whose schema lacks a field would prune it. Where the
// stored version is not served, such a field goes as with any client's update.
func (c *client) discover(ctx context.Context, resource string) (endpoint, error) {
	plural, group, _ := strings.Cut(resource, ".")
	root, versions := "/api", []metav1.GroupVersionForDiscovery{{Version: "v1"}}
	if group != "" {
		root = "/apis/" + url.PathEscape(group)
		var g metav1.APIGroup
		if err := c.getDiscovery(ctx, root, &g); err != nil {
			return endpoint{}, err
		}
		versions = g.Versions // the preferred one is first
	}
	var offers []endpoint
	for _, v := range versions {
		e := endpoint{root + "/" + url.PathEscape(v.Version), plural}
		var list metav1.APIResourceList
		if err := c.getDiscovery(ctx, e.root, &list); err != nil {
			return endpoint{}, err
		}
		for _, r := range list.APIResources {
			if r.Name != plural || !slices.Contains(r.Verbs, "update") {
				continue
			}
			if r.StorageVersionHash == storageVersionHash(group, v.Version, r.Kind) {
				return e, nil
			}
			offers = append(offers, e)
		}
	}
	if len(offers) == 0 {
		return endpoint{}, errNotServed
	}
	return offers[0], nil
}

// storageVersionHash is how discovery names a storage version. Reading it from
// there needs no right to the CustomResourceDefinition.
func storageVersionHash(group, version, kind string) string {
	sum := sha256.Sum256([]byte(group + "/" + version + "/" + kind))
	return base64.StdEncoding.EncodeToString(sum[:8])
}

// getDiscovery leaves v empty if the server has nothing at path.
func (c *client) getDiscovery(ctx context.Context, path string, v any) error {
	a, err := c.do(ctx, apiserver.Request{Path: path})
	switch {
	case errors.Is(err, errNotFound):
		return nil
	case err != nil:
		return err
	case json.Unmarshal(a.body, v) != nil:
		return &failure{reason: "the API server's answer for " + path + " is not a discovery document"}
	}
	return nil
}
