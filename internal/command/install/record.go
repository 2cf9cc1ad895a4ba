package install

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// WhileServerIsDown is the hint for a request to the API server that has failed.
const WhileServerIsDown = `to install while the API server is down, pass --kubeconfig=""`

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
		p.warn("Do not run \"kubeadm upgrade\" until keyturn is on %s too. If it is there already, run this command here again.", strings.Join(lacking, ", "))
		p.Next = slices.Insert(p.Next, 0, "Install on "+strings.Join(lacking, ", then on ")+".")
		return nil
	}
	path := "kube-system/" + kubeadm.ConfigMap
	p.Changes = slices.Insert(p.Changes, p.filesReady, Change{
		Action: Update, Path: path, Summary: "the ClusterConfiguration, so that upgrades keep the API server on the published file",
		Diff:  unified(path, []byte(edit.Before), path, []byte(edit.After)),
		apply: func(ctx context.Context) error { return edit.Apply(ctx, admin) },
	})
	p.next(`Before another control-plane machine joins, run "keyturn install kubeadm --join" there.`)
	return nil
}

// RequireFirstKey fails if the plan makes a key although another API server has a config.
// etcd shows neither a config that has written nothing yet, nor a keyturn that is still starting.
func (p *KubeadmPlan) RequireFirstKey(ctx context.Context, admin *apiserver.Client, node string) error {
	if p.newSource == "" {
		return nil
	}
	others, err := kubeadm.Encrypting(ctx, admin, node, p.Manifest)
	if err != nil {
		return fault.Unknown(fault.Errorf("no key was made, because another API server may have one already: %w", err).
			WithHint(WhileServerIsDown))
	}
	if len(others) > 0 {
		return errSecondKey("the API server on "+text.Safe(strings.Join(others, ", "))+" has an encryption config", p.newSource)
	}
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
