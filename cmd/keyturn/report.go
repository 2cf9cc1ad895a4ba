package main

import (
	"cmp"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/report"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/progress"
)

func newReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Gather the evidence of encryption at rest, for an auditor",
		Long: `Show each API server's live config, the stored objects by resource and key, each
key's age and each rotation, with findings that pass or fail. Nothing is changed,
and no key or object's content is shown.

With no cluster flags, the cluster and the config are the daemon's. With them, it
needs no daemon.

Exit status: 0 no finding fails, 1 one does, 3 could not tell.`,
		Example: "  keyturn report --max-key-age 90d -o html > report.html\n" +
			"  keyturn report --apiserver-manifest /etc/kubernetes/manifests/kube-apiserver.yaml --kubeconfig /etc/kubernetes/admin.conf",
		Args: cobra.NoArgs,
	}
	var opts report.Options
	cmd.Flags().StringVar(&opts.ConfigPath, "config", "", "the config that the API server reads (default: the daemon's published file, else the manifest's)")
	cmd.Flags().Var((*age)(&opts.MaxKeyAge), "max-key-age", "fail if a key in use is older than this, as in 90d")
	addTimeoutFlag(cmd, &opts.Timeout, "etcd-timeout", scan.DefaultTimeout, "how long etcd gets to answer one request of the scan")
	clusterFlags, stateDir := addClusterFlags(cmd), addStateDirFlag(cmd)
	output := newFormatFlag(formatText, formatJSON, formatHTML).addTo(cmd, "output")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opts.StateDir = stateDir()
		opts.Keyturn, opts.Now = currentVersion(), time.Now()
		opts.Hostname, _ = os.Hostname()
		daemon, err := clusterFlags.requireEtcd(opts.StateDir)
		if err != nil {
			return err
		}
		opts.ConfigPath, opts.Member = cmp.Or(opts.ConfigPath, daemon.PublishedPath), daemon.Status.Member
		opts.Conditions = daemon.Status.Conditions
		if opts.Cluster, err = clusterFlags.open(); err != nil {
			return err
		}
		defer opts.Cluster.Close()
		if opts.ConfigPath == "" && opts.Cluster.Manifest != nil {
			if opts.ConfigPath, err = opts.Cluster.Manifest.EncryptionConfig(); err != nil {
				return usage(fault.Wrap(err).WithHint("pass --config with the file's path on this machine"))
			}
		}
		return runReport(cmd, opts, *output)
	}
	return cmd
}

func runReport(cmd *cobra.Command, opts report.Options, output format) error {
	bar := progress.New(cmd.ErrOrStderr(), "scanning")
	opts.Progress = bar.Set
	result, err := report.Gather(cmd.Context(), opts)
	bar.Done()
	if err != nil {
		return fault.Unknown(err)
	}
	if output == formatHTML {
		err = result.WriteHTML(cmd.OutOrStdout())
	} else {
		err = printResult(cmd, output, result, func(w io.Writer, r *report.Report) { r.WriteText(w) })
	}
	return cmp.Or(err, exitFor(result.Verdict()))
}
