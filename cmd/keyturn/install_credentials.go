package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/command/install"
)

// newInstallCredentialsCommand is what the Pod of "install kubeadm --join" runs
// first, once kubeadm has brought the cluster's CA.
func newInstallCredentialsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "credentials", Short: "Issue keyturn's certificate and kubeconfig", Args: cobra.NoArgs, Hidden: true}
	dir := cmd.Flags().String("dir", defaults.Dir, "keyturn's directory")
	manifest := cmd.Flags().String("apiserver-manifest", defaults.Manifest, "kube-apiserver's static Pod")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		plan, err := install.Credentials(*dir, *manifest, time.Now())
		if err != nil {
			return planError(err)
		}
		return plan.Apply(cmd.Context())
	}
	return cmd
}
