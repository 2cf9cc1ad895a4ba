package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/install"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/readiness"
)

type installKubeadm struct {
	*installFlags
	options    install.Kubeadm
	node       *nodeFlags
	kubeconfig string
	wait       bool
	timeout    time.Duration
}

func newInstallKubeadmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kubeadm [flags] [-- FLAGS FOR RUN]",
		Short: "Add keyturn to kube-apiserver's static Pod",
		Long: `Add keyturn as a sidecar of this machine's kube-apiserver, and write the same change
as a patch for "kubeadm upgrade". The API server's encryption config is adopted
unchanged; if it has none, one is made. It shows a diff, and writes only with --apply,
which restarts the API server: do one machine at a time.

Run it again to upgrade the sidecar, to renew its certificate, or after adding a
resource or a KMS to the source. It keeps the choices of the earlier run.`,
		Example: `  keyturn install kubeadm
  keyturn install kubeadm --apply --wait -- --auto-rewrite`,
		Args: runFlagsAfterDash("config", "publish", "state-dir", "listen", "apiserver-manifest", "kubeconfig"),
	}
	i := &installKubeadm{installFlags: addInstallFlags(cmd), node: addNodeFlags(cmd)}
	flags, o := cmd.Flags(), &i.options
	flags.StringVar(&o.Manifest, "apiserver-manifest", install.DefaultManifest, "kube-apiserver's static Pod")
	flags.StringVar(&o.Patches, "patches", install.DefaultPatches, "kubeadm's directory of patches")
	flags.StringVar(&o.Dir, "dir", "", "where to keep the published file, credentials and backups (default "+install.DefaultDir+")")
	flags.StringVar(&o.Source, "config", "", "the source (default: the API server's config, else DIR/source/encryption.yaml)")
	flags.StringVar(&o.StateDir, "state-dir", "", "the daemon's state directory (default "+install.DefaultStateDir+")")
	flags.StringVar(&o.Listen, "listen", "", "the sidecar's address for probes and metrics (default "+install.DefaultListen+")")
	flags.StringVar(&o.Image, "image", "", "the sidecar's image (default: this version's, as imported from its tarball)")
	flags.StringVar((*string)(&o.Provider), "provider", string(config.DefaultProvider), "provider of the first key, if there is no config yet: aescbc, aesgcm or secretbox")
	flags.StringSliceVar(&o.Resources, "resources", []string{"secrets"}, "what to encrypt, if there is no config yet")
	flags.BoolVar(&o.Remove, "remove", false, "take the sidecar out; the API server stays on the published file")
	flags.StringVar(&i.kubeconfig, "kubeconfig", "/etc/kubernetes/admin.conf", "an administrator's credentials, for the RBAC and --wait; empty, or left out with --root, leaves the RBAC to you")
	flags.BoolVar(&i.wait, "wait", false, "with --apply, wait until the API server has restarted and the control plane is healthy")
	flags.DurationVar(&i.timeout, "timeout", 5*time.Minute, "how long to wait")
	cmd.RunE = i.run
	return cmd
}

func (i *installKubeadm) run(cmd *cobra.Command, args []string) error {
	if i.root != "" && !cmd.Flags().Changed("kubeconfig") {
		i.kubeconfig = "" // this machine's cluster is not that one's
	}
	if i.wait && (!i.apply || i.kubeconfig == "") {
		return usage(errors.New("--wait needs --apply and --kubeconfig"))
	}
	o := i.options
	o.Root, o.Version, o.Now = i.root, currentVersion(), time.Now()
	if cmd.ArgsLenAtDash() == 0 { // a bare "--" clears the earlier flags
		o.Args = append([]string{}, args...)
	}
	plan, err := o.Plan()
	if err != nil {
		return planError(err)
	}
	i.showChanges(cmd, plan.Plan)
	report := installReport{Plan: plan.Plan, Applied: i.apply}
	if !i.apply {
		return i.showOutcome(cmd, report)
	}

	ctx, cancel := context.WithTimeout(cmd.Context(), i.timeout)
	defer cancel()
	stages, err := i.prepare(ctx, cmd, plan)
	if err != nil {
		return err
	}
	if err := plan.Apply(); err != nil {
		return err
	}
	for _, checks := range stages {
		results, ok := waitForChecks(ctx, cmd, *i.output, checks)
		if report.Components = append(report.Components, results...); !ok {
			err = fault.Errorf("the changes were made, but the control plane has not come back").
				WithHint(`"keyturn install kubeadm --remove --apply" takes the sidecar out and keeps the keys`)
			break
		}
	}
	return errors.Join(i.showOutcome(cmd, report), err)
}

// prepare does what needs the API server, before the manifest takes it down.
// It returns what to wait for afterwards, in stages.
func (i *installKubeadm) prepare(ctx context.Context, cmd *cobra.Command, plan *install.KubeadmPlan) (stages [][]readiness.Check, err error) {
	if i.kubeconfig == "" && plan.RBAC != nil {
		plan.Next = append([]string{"Give the sidecar its rights: kubectl apply -f " + plan.RBAC.Path}, plan.Next...)
	}
	if i.kubeconfig == "" || plan.RBAC == nil && !i.wait {
		return nil, nil
	}
	admin, err := localAPIServer(plan.Manifest, i.kubeconfig, "")
	if err != nil {
		return nil, usage(err)
	}
	if i.wait {
		if stages, err = i.stages(ctx, plan, admin); err != nil {
			return nil, fault.Unknown(fmt.Errorf("nothing was changed, because --wait could not be honoured: %w", err))
		}
	}
	if plan.RBAC == nil {
		return stages, nil
	}
	if err := plan.RBAC.Apply(ctx, admin); err != nil {
		return nil, fault.Unknown(fault.Errorf("no file was changed, because the RBAC could not be applied: %w", err).
			WithHint(`to install while the API server is down, pass --kubeconfig=""`))
	}
	cmd.PrintErrf("The RBAC for the user %q is applied.\n", install.User)
	return stages, nil
}

func (i *installKubeadm) stages(ctx context.Context, plan *install.KubeadmPlan, admin *apiserver.Client) ([][]readiness.Check, error) {
	healthy, err := readiness.Machine{APIServer: plan.Manifest, API: admin, Kubelet: i.node.kubelet()}.Checks()
	if err != nil {
		return nil, err
	}
	if plan.Probe != "" {
		healthy = append(healthy, readiness.Sidecar(plan.Probe))
	}
	if !plan.Restarts {
		return [][]readiness.Check{healthy}, nil
	}
	pod := i.node.mirrorPod(admin, plan.Manifest.Pod.Name)
	previous, err := pod.Hash(ctx)
	return [][]readiness.Check{{pod.Restarted(previous)}, healthy}, err
}
