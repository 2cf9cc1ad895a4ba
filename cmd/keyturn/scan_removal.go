package main

import (
	"bytes"
	"context"
	"net/url"
	"path"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// maxRemovals keeps a missing key, which strands many objects, from being taken for a few damaged ones.
const maxRemovals = 5

// removals returns a command to delete each unreadable object, which "kubectl delete"
// cannot do. It returns none while there is a sign that the objects can be saved.
func removals(ctx context.Context, c *connect.Cluster, result *scan.Result) (commands []string) {
	if len(result.Unreadable) == 0 || len(result.Unreadable) > maxRemovals || len(result.Rescues)+len(result.Lost) > 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	throughAPI := c.API != nil && deletesUnreadable(ctx, c.API)
	for _, o := range result.Unreadable {
		if o.Key == config.Plaintext && !o.Corrupt {
			continue // it only needs identity in the config
		}
		if throughAPI {
			if target, err := objectURL(ctx, c.API, o); err == nil {
				const options = `{"apiVersion":"v1","kind":"DeleteOptions","ignoreStoreReadErrorWithClusterBreakingPotential":true}`
				commands = append(commands, "echo '"+options+"' | kubectl delete --raw "+text.ShellWord(target)+" -f -")
				continue
			}
		}
		words := []string{"etcdctl", "--endpoints", strings.Join(c.Etcd.For(o.Resource).Endpoints(), ",")}
		for _, flag := range [][2]string{{"--cacert", c.EtcdConfig.CAFile}, {"--cert", c.EtcdConfig.CertFile}, {"--key", c.EtcdConfig.KeyFile}} {
			if flag[1] != "" {
				words = append(words, flag[0], flag[1])
			}
		}
		commands = append(commands, text.ShellLine(append(words, "del", o.Path)...))
	}
	return commands
}

// deletesUnreadable reports whether the server can do it. That takes 1.32 and a
// feature gate, which is on from 1.37.
func deletesUnreadable(ctx context.Context, api *apiserver.Client) bool {
	metrics, _ := api.Bytes(ctx, apiserver.Request{Path: "/metrics", Accept: "text/plain"}) // without them, etcdctl will do
	_, rest, _ := bytes.Cut(metrics, []byte(`kubernetes_feature_enabled{name="AllowUnsafeMalformedObjectDeletion"`))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return bytes.HasSuffix(line, []byte(" 1"))
}

func objectURL(ctx context.Context, api *apiserver.Client, o scan.Object) (string, error) {
	plural, group := resource.Split(o.Resource)
	base := "/api/v1"
	if group != "" {
		var served metav1.APIGroup
		if err := api.Get(ctx, "/apis/"+url.PathEscape(group), &served); err != nil {
			return "", err
		}
		base = "/apis/" + served.PreferredVersion.GroupVersion
	}
	if o.Namespace != "" {
		base += "/namespaces/" + url.PathEscape(o.Namespace)
	}
	return path.Join(base, plural) + "/" + url.PathEscape(o.Name), nil
}
