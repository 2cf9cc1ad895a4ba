package rewrite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// foresightTimeout keeps a dry run from waiting out an outage of the API server.
const foresightTimeout = 15 * time.Second

// Leftover is a stale value that this API server does not serve, so that no
// rewrite can move it. It holds up the retirement of its key, and nothing else.
type Leftover struct {
	// Path is the whole etcd key.
	Path string `json:"path"`
	// Resource is empty if the path belongs to none that keyturn knows.
	Resource string `json:"resource,omitempty"`
	// Key is what it is stored under, as in "aescbc/key1".
	Key    string `json:"key"`
	Reason string `json:"reason"`
	// Hint says how to be rid of it.
	Hint string `json:"hint"`
}

// The failures that make a Leftover. Each remedy takes the command that deletes it.
var (
	errUnmapped = &failure{
		final: true, reason: "this etcd path belongs to no resource that keyturn knows",
		remedy: "if another program owns it, leave it; if Kubernetes is newer than keyturn, upgrade keyturn; otherwise back etcd up and run: %s",
	}
	errNotServed = &failure{
		final: true, reason: "the API server serves no version of this resource that can be updated",
		remedy: "serve the resource again and repeat the rewrite; or, if it is gone for good, back etcd up and run: %s",
	}
	errUndefined = &failure{
		final: true, reason: "no CustomResourceDefinition defines this resource: that was deleted, or another API server has it under a config of its own",
		remedy: "define it again and repeat the rewrite, or leave it to its server; if it is gone for good, back etcd up and run: %s",
	}
)

func newLeftover(resource string, o object, f *failure) Leftover {
	return Leftover{o.path, resource, o.key.Value().String(), f.reason, fmt.Sprintf(f.remedy, "etcdctl del "+text.ShellWord(o.path))}
}

// foreseeLeftovers is for a dry run.
func (r *run) foreseeLeftovers(ctx context.Context, found *inventory) {
	ctx, cancel := context.WithTimeout(ctx, foresightTimeout)
	defer cancel()
	for name, b := range found.batches {
		if f := unserved(ctx, r.Etcd, r.client, name); f != nil {
			r.fail(b, f)
		}
	}
}

// Unserved returns those of the resources whose objects no rewrite can move.
// One that it cannot tell about counts as served. api may be nil.
func Unserved(ctx context.Context, store *etcd.Client, api *apiserver.Client, resources []string) map[string]bool {
	ctx, cancel := context.WithTimeout(ctx, foresightTimeout)
	defer cancel()
	found, c := map[string]bool{}, newClient(api, 0, 1)
	for _, name := range resources {
		found[name] = unserved(ctx, store, c, name) != nil
	}
	return found
}

func unserved(ctx context.Context, store *etcd.Client, c *client, name string) *failure {
	switch {
	case name == "":
		return errUnmapped
	case isUndefined(ctx, store, name):
		return errUndefined
	case c.api == nil:
		return nil
	}
	if _, err := c.discover(ctx, name); errors.Is(err, errNotServed) {
		return errNotServed
	}
	return nil
}

// isUndefined reports whether a resource is neither built in nor has a
// CustomResourceDefinition. etcd is asked, since that takes no RBAC rule.
func isUndefined(ctx context.Context, client *etcd.Client, name string) bool {
	if resource.IsBuiltin(name) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	definition := resource.Object{Resource: "customresourcedefinitions.apiextensions.k8s.io", Name: name}
	path, _ := definition.Path()
	stored, err := client.Stored(ctx, definition.Resource, client.Prefix()+path)
	return err == nil && stored == nil
}
