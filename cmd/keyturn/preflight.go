package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func newPreflightCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "preflight",
		Short: "Check that the cluster is fit for a key rotation",
		Long: `Check the API server, the control plane, etcd, each KMS and the credentials, and
follow a canary Secret into etcd and back. Every check is run and reported. One
that does not apply says so, and passes. If checks had to be left out for lack of a
flag, it exits 3.

With no cluster flags, the cluster and the published file are the daemon's.`,
		Example: "  keyturn preflight\n  keyturn preflight --apiserver-manifest /etc/kubernetes/manifests/kube-apiserver.yaml \\\n" +
			"    --kubeconfig /etc/kubernetes/admin.conf",
		Args: cobra.NoArgs,
	}
	opts := addPreflightFlags(cmd)
	clusterFlags, output := addClusterFlags(cmd), addOutputFlag(cmd)
	cmd.Flags().StringVar(&opts.Publish, "publish", "", "the file that the API server should be reading (default: the manifest's)")
	cmd.Flags().StringVar(&opts.Config, "config", "", "without --publish, the config that you expect the API server to be using")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "create nothing: leave out the canaries")
	stateDir := addStateDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if !clusterFlags.options.NamesEtcd() {
			daemon, _ := clusterFlags.inherit(stateDir()) // with no daemon, the flags are asked for below
			opts.Publish = cmp.Or(opts.Publish, daemon.PublishedPath)
		}
		if !clusterFlags.given() {
			return usage(fault.Errorf("there is no cluster to check").
				WithHint("pass --kubeconfig and the etcd flags, or the --state-dir of a daemon that has them"))
		}
		if opts.Cluster, err = clusterFlags.open(); err != nil {
			return err
		}
		defer opts.Cluster.Close()
		opts.StateDir = stateDir()
		report, err := runPreflight(cmd, *opts)
		if err != nil {
			return err
		}
		verdict := report.Verdict()
		if report.OK && report.Partial {
			verdict, report.OK = status.Unknown, false
		}
		return cmp.Or(printResult(cmd, *output, report, printPreflight), exitFor(verdict))
	}
	return cmd
}

// addPreflightFlags binds the flags of every command that runs the checks. The
// caller fills in Cluster, Publish and DryRun.
func addPreflightFlags(cmd *cobra.Command) *checks.Options {
	opts := &checks.Options{ManifestDir: defaults.ManifestDir}
	flags := cmd.Flags()
	flags.StringSliceVar(&opts.Ignore, "ignore-preflight-errors", nil, `checks whose failure does not count, by name, or "all"`)
	flags.StringVar(&opts.Namespace, "canary-namespace", checks.DefaultNamespace, "where to create the canaries")
	flags.StringVar(&opts.JobImage, "canary-job-image", "", `also run a Job to completion, with this image (such as the cluster's pause image) and the argument "-v"`)
	addTimeoutFlag(cmd, &opts.JobTimeout, "canary-job-timeout", checks.DefaultJobTimeout, "how long the Job may take")
	return opts
}

// runPreflight fails only on wrong usage.
func runPreflight(cmd *cobra.Command, opts checks.Options) (checks.Report, error) {
	if err := checks.ValidateIgnore(opts.Ignore); err != nil {
		return checks.Report{}, usage(fmt.Errorf("--ignore-preflight-errors: %w", err))
	}
	return checks.Preflight(cmd.Context(), opts), nil
}

func printPreflight(w io.Writer, report checks.Report) {
	for _, c := range report.Checks {
		message := strings.ReplaceAll(text.SafeLines(c.Message), "\n", "\n"+strings.Repeat(" ", 28))
		fmt.Fprintf(w, "%-8s %-18s %s\n", status.PreflightWords[c.Status], c.Name, message)
	}
	if len(report.Blocking()) == 0 {
		fmt.Fprintln(w, "\n"+report.Summary())
		return
	}
	var blocking []string
	for _, c := range report.Blocking() {
		blocking = append(blocking, c.Name)
	}
	fmt.Fprintf(w, "\nPreflight did not pass. To go on regardless: --ignore-preflight-errors=%s\n", strings.Join(blocking, ","))
}
