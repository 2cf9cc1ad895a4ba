package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/progress"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/statedir"
)

type scanFlags struct {
	config, snapshot, stateDir string
	resources                  resourceFlag
	noDecrypt                  bool
	timeout                    time.Duration
	cluster                    *clusterFlags
	output                     *format
}

func newScanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scan --config FILE",
		Short: "Count stored objects by key, and prove that a config reads them",
		Long: `Read etcd at one revision, or a snapshot of it, decrypt every value with the config
and check that it decodes. Nothing is changed, and no object's content is shown.

Exit status: 0 the config reads everything, 1 it does not, 3 could not tell.`,
		Example: "  keyturn scan --config encryption.yaml --apiserver-manifest /etc/kubernetes/manifests/kube-apiserver.yaml\n" +
			"  keyturn scan --config encryption.yaml --snapshot backup.db --state-dir /var/lib/keyturn",
		Args: cobra.NoArgs,
	}
	f := &scanFlags{cluster: addClusterFlags(cmd), output: addOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&f.config, "config", "", "the config that must read the objects (required unless --no-decrypt)")
	flags.StringVar(&f.snapshot, "snapshot", "", "read this etcd backup, not a running etcd")
	flags.StringVar(&f.stateDir, "state-dir", "", "the daemon's state directory, whose archived configs are tried on unreadable objects")
	flags.StringSliceVar((*[]string)(&f.resources), "resource", nil, "scan only these, as in secrets,deployments.apps (default: all)")
	flags.BoolVar(&f.noDecrypt, "no-decrypt", false, "only count which key each object names; calls no KMS, and proves nothing readable")
	flags.DurationVar(&f.timeout, "etcd-timeout", scan.DefaultTimeout, "how long etcd gets to answer one request")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := f.validate(); err != nil {
			return usage(err)
		}
		return f.run(cmd)
	}
	return cmd
}

func (f *scanFlags) validate() error {
	o := f.cluster.options
	switch live := len(o.EtcdServers) > 0 || o.Manifest != ""; {
	case f.config == "" && !f.noDecrypt:
		return fault.Errorf("--config is required").WithHint("to only count the objects under each key, pass --no-decrypt")
	case live == (f.snapshot != ""):
		return errors.New("give either --snapshot, or one of --etcd-servers and --apiserver-manifest")
	case f.timeout <= 0:
		return errors.New("--etcd-timeout must be positive")
	}
	return f.resources.validate()
}

func (f *scanFlags) run(cmd *cobra.Command) error {
	if f.snapshot != "" {
		snapshot, err := scan.OpenSnapshot(f.snapshot, f.cluster.options.EtcdPrefix)
		if err != nil {
			return err
		}
		defer func() { _ = snapshot.Close() }()
		return f.scan(cmd, snapshot)
	}
	c, err := f.cluster.open()
	if err != nil {
		return err
	}
	defer c.Close()
	return f.scan(cmd, scan.Etcd(c.Etcd))
}

func (f *scanFlags) scan(cmd *cobra.Command, src scan.Source) error {
	opts, err := f.options()
	if err != nil {
		return err
	}
	bar := progress.New(cmd.ErrOrStderr(), "scanning")
	opts.Progress = bar.Set
	summary, err := scan.Summarize(cmd.Context(), src, opts)
	bar.Done()
	if err != nil {
		return err
	}
	f.resources.warnOfEmpty(cmd, summary.Stored())
	report := &scanReport{Summary: summary, totals: summary.Totals(), config: opts.Config, stateDir: f.stateDir}
	if err := printResult(cmd, *f.output, report, printScan); err != nil {
		return err
	}
	return exitWith(report.status())
}

func (f *scanFlags) options() (opts scan.Options, err error) {
	opts.Timeout = f.timeout
	if f.noDecrypt {
		opts.Depth = scan.Prefixes
	}
	opts.Resources = f.resources.filter()
	if f.config != "" {
		if opts.Config, err = config.Open(f.config); err != nil {
			return opts, err
		}
	}
	if f.stateDir != "" {
		archive := statedir.OpenArchive(f.stateDir)
		if _, err := archive.Entries(); err != nil {
			return opts, fmt.Errorf("--state-dir: %w", err)
		}
		opts.Spares = archive.Files()
	}
	return opts, nil
}
