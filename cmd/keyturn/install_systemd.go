package main

import (
	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/install"
)

func newInstallSystemdCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "systemd [flags] [-- FLAGS FOR RUN]",
		Short: "Write a systemd unit for keyturn",
		Long: `Write a hardened unit that runs keyturn, for a kube-apiserver that is not a static
Pod. It shows a diff, and writes only with --apply. It starts nothing.`,
		Example: `  keyturn install systemd --apply -- --kubeconfig=/etc/kubernetes/keyturn.conf \
    --etcd-servers=https://127.0.0.1:2379 --etcd-cafile=/etc/etcd/ca.crt \
    --etcd-certfile=/etc/etcd/client.crt --etcd-keyfile=/etc/etcd/client.key`,
		Args: runFlagsAfterDash("config", "publish", "state-dir"),
	}
	var o install.Systemd
	common, flags := addInstallFlags(cmd), cmd.Flags()
	flags.StringVar(&o.Binary, "binary", install.Binary, "the keyturn binary that the service runs")
	flags.StringVar(&o.Source, "config", "", "the source (default "+install.DefaultDir+"/source/encryption.yaml)")
	flags.StringVar(&o.Live, "publish", "", "the file that the API server reads (default "+install.DefaultDir+"/live/encryption.yaml)")
	flags.StringVar(&o.StateDir, "state-dir", install.DefaultStateDir, "the daemon's state directory")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.Root, o.Args = common.root, args
		plan, err := o.Plan()
		if err != nil {
			return planError(err)
		}
		common.showChanges(cmd, plan)
		if common.apply {
			if err := plan.Apply(); err != nil {
				return err
			}
		}
		return common.showOutcome(cmd, installReport{Plan: plan, Applied: common.apply})
	}
	return cmd
}
