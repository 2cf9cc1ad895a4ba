package install

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
)

// Record adds the change that puts the API server's flags and mounts in the
// cluster's ClusterConfiguration, if every other machine has them. It comes after
// the published file, and before the manifest takes the API server down.
func (p *KubeadmPlan) Record(ctx context.Context, admin *apiserver.Client, node string) error {
	edit, err := p.settings.Edit(ctx, admin)
	if errors.Is(err, kubeadm.ErrNoDocument) {
		p.Unrecorded(err.Error())
		return nil
	}
	if err != nil || edit.Before == edit.After {
		return err
	}
	lacking, err := p.settings.Lacking(ctx, admin, node, p.Manifest)
	if err != nil {
		return err
	}
	if len(lacking) > 0 {
		p.warn("Do not run \"kubeadm upgrade\" yet. The API server's flags go into kubeadm's ClusterConfiguration once every machine has them: "+
			"run this command on %s. If you have, run it here again.", strings.Join(lacking, ", "))
		return nil
	}
	path := "kube-system/" + kubeadm.ConfigMap
	p.Changes = slices.Insert(p.Changes, p.filesReady, Change{
		Action: Update, Path: path, Summary: "the ClusterConfiguration, so that upgrades keep the API server on the published file",
		Diff:  unified(path, []byte(edit.Before), path, []byte(edit.After)),
		apply: func(ctx context.Context) error { return edit.Apply(ctx, admin) },
	})
	p.next("From now on, the API server of a machine that joins starts only once that machine has %s.", p.settings.Config)
	return nil
}

// WarnIfUnrecorded is Record for a removal, which changes nothing in the cluster
// and has to work while that is down.
func (p *KubeadmPlan) WarnIfUnrecorded(ctx context.Context, admin *apiserver.Client) {
	if edit, err := p.settings.Edit(ctx, admin); err == nil && edit.Before != edit.After {
		p.Unrecorded("--remove does not change it")
	}
}

// Unrecorded stands in for Record where the cluster is out of reach, and prints
// the change for the operator to make.
func (p *KubeadmPlan) Unrecorded(why string) {
	p.warn("kubeadm's ClusterConfiguration is left as it is: %s.\n"+
		"Unless it has this, a plain \"kubeadm upgrade\" leaves encrypted objects unreadable. Once every machine is installed, add it with\n"+
		"\"kubectl -n kube-system edit configmap kubeadm-config\" (merge it into apiServer; in v1beta3, extraArgs is a map):\n%s", why, forPasting(p.settings.Snippet()))
}

// forPasting indents YAML that ends a message. Printing sets a message's further
// lines at two spaces unless they have more, which would flatten the first level.
// Four is also where "kubectl edit" has the ClusterConfiguration.
func forPasting(yaml string) string { return "    " + strings.ReplaceAll(yaml, "\n", "\n    ") }
