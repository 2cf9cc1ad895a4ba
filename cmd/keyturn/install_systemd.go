package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/command/install"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
)

type installSystemd struct {
	*installFlags
	options    install.Systemd
	kubeconfig string
}

func newInstallSystemdCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "systemd [flags] [-- FLAGS FOR RUN]",
		Short: "Write a systemd unit for keyturn",
		Long: `Write a hardened unit that runs keyturn, for a kube-apiserver that is not kubeadm's.
Pointed at the API server's unit or manifest, it also takes the etcd flags from there,
adopts the encryption config or makes one, and makes keyturn's kubeconfig and RBAC.
It shows a diff, and writes only with --apply. It starts nothing.

Run it again after adding a resource to the source, or after changing the API server's
etcd flags. It keeps the choices of the earlier run, and merges the flags after -- with
the earlier ones. To drop the earlier flags, write -- twice before the new ones, or
once with nothing after it.`,
		Example: `  keyturn install systemd --apiserver-unit kube-apiserver --kubeconfig /root/admin.kubeconfig --recovery-key recovery.key.pub --apply`,
		Args:    runFlagsAfterDash("config", "publish", "state-dir", "recovery-key"),
	}
	i := &installSystemd{}
	flags, o := cmd.Flags(), &i.options
	i.installFlags = addInstallFlags(cmd, &o.Common)
	flags.StringVar(&o.ServerUnit, "apiserver-unit", "", "the systemd unit of kube-apiserver, k3s or k0s, by name or path")
	flags.StringVar(&o.ServerManifest, "apiserver-manifest", "", "kube-apiserver's static Pod")
	flags.StringVar(&i.kubeconfig, "kubeconfig", "", "an administrator's credentials, for the RBAC; without them it is left to you")
	flags.StringVar(&o.Binary, "binary", install.Binary, "the keyturn binary that the service runs")
	flags.StringVar(&o.Dir, "dir", defaults.Dir, "where to keep the credentials, and the configs that no flag names")
	flags.StringVar(&o.Source, "config", "", "the source (default "+defaults.Dir+"/source/encryption.yaml)")
	flags.StringVar(&o.Published, "publish", "", "the file that the API server reads (default "+defaults.Dir+"/live/encryption.yaml)")
	flags.StringVar(&o.StateDir, "state-dir", defaults.StateDir, "the daemon's state directory")
	cmd.RunE = i.run
	return cmd
}

func (i *installSystemd) run(cmd *cobra.Command, args []string) (err error) {
	o := i.options
	if o.Share, err = i.complete(cmd, &o.Common); err != nil {
		return err
	}
	o.Args, o.Offline = afterDash(cmd, args), !i.apply
	for name, path := range map[string]*string{"binary": &o.Binary, "dir": &o.Dir, "state-dir": &o.StateDir} {
		if !cmd.Flags().Changed(name) {
			*path = "" // an earlier run's choice comes before the default
		}
	}
	plan, err := o.Plan(cmd.Context())
	if err != nil {
		return planError(err)
	}
	if isTyped(cmd.Flags(), "kubeconfig") && !plan.MakesCredentials {
		return usage(errors.New("--kubeconfig has no effect: it grants rights to the credentials that the installer makes, " +
			"which takes --apiserver-unit or --apiserver-manifest, and no --kubeconfig after --"))
	}
	if err := checkRunFlags(plan.Plan, plan.ServerFlags...); err != nil {
		return err
	}
	i.showChanges(cmd, plan.Plan)
	if i.apply {
		if err := i.applyPlan(cmd, plan); err != nil {
			return err
		}
	}
	return i.showOutcome(cmd, installReport{Plan: plan.Plan, Applied: i.apply})
}

func (i *installSystemd) applyPlan(cmd *cobra.Command, plan *install.SystemdPlan) (err error) {
	var admin *apiserver.Client
	if i.kubeconfig != "" && plan.RBAC != nil {
		if admin, err = connect.APIServer(plan.Server, i.kubeconfig, ""); err != nil {
			return usage(err)
		}
		defer admin.Close()
	}
	if err := grant(cmd.Context(), cmd, plan.Plan, plan.RBAC, admin); err != nil {
		return err
	}
	return plan.Apply(cmd.Context())
}
