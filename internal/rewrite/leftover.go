package rewrite

import (
	"context"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/etcd"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/resource"
	"github.com/keyturn-project/keyturn/internal/text"
)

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
	errAggregated = &failure{
		final: true, reason: "another API server serves this resource, and is down or has a config of its own",
		remedy: "change its key through that server; or, if that is gone for good, back etcd up and run: %s",
	}
)

func newLeftover(resource string, o object, f *failure) Leftover {
	return Leftover{o.path, resource, o.key.Value().String(), f.reason, fmt.Sprintf(f.remedy, "etcdctl del "+text.ShellWord(o.path))}
}

// Serves reports whether a rewrite can reach a resource's objects through the API server.
func Serves(ctx context.Context, api *apiserver.Client, resource string) (bool, error) {
	_, err := newClient(api, 0, 1).discover(ctx, resource)
	if errors.Is(err, errNotServed) {
		return false, nil
	}
	return err == nil, err
}

// isAggregated reports whether a served resource is neither built in nor
// defined by a CustomResourceDefinition. etcd is asked, since that takes no
// RBAC rule.
func isAggregated(ctx context.Context, client *etcd.Client, name string) bool {
	if resource.IsBuiltin(name) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	definition := resource.Object{Resource: "customresourcedefinitions.apiextensions.k8s.io", Name: name}
	path, _ := definition.Path()
	resp, err := client.For(definition.Resource).Get(ctx, client.Prefix()+path, clientv3.WithCountOnly())
	return err == nil && resp.Count == 0
}
