package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/progress"
)

type scanFlags struct {
	config, snapshot   string
	keys               *keyFlags
	resources          resourceFlag
	noDecrypt, residue bool
	timeout            time.Duration
	cluster            *clusterFlags
	output             *format
}

func newScanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scan [--config FILE]",
		Short: "Count stored objects by key, and prove that a config reads them",
		Long: `Read etcd at one revision, or a snapshot of it, decrypt every value with the config
and check that it decodes. Nothing is changed, and no object's content is shown.
With no snapshot or etcd named, it scans the daemon's etcd with its published file.

The configs found by --keys-from and --state-dir are tried on what --config cannot
read. Without --config, the one of them that reads the most is named and used.

Exit status: 0 the config reads everything, 1 it does not or there is residue,
3 could not tell.`,
		Example: "  keyturn scan\n  keyturn scan --config encryption.yaml --apiserver-manifest /etc/kubernetes/manifests/kube-apiserver.yaml\n" +
			"  keyturn scan --config encryption.yaml --snapshot backup.db --state-dir /var/lib/keyturn\n" +
			"  keyturn scan --snapshot backup.db --keys-from /mnt/old-disk/etc/kubernetes",
		Args: cobra.NoArgs,
	}
	f := &scanFlags{keys: addKeyFlags(cmd), cluster: addClusterFlags(cmd), output: addOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&f.config, "config", "", "the config that must read the objects (default: the published file, or the best one found)")
	flags.StringVar(&f.snapshot, "snapshot", "", "read this etcd backup, not a running etcd")
	flags.BoolVar(&f.residue, "residue", false, "also search the snapshot's old revisions and free pages for plaintext, and for values under keys that the config lacks")
	flags.StringSliceVar((*[]string)(&f.resources), "resource", nil, "scan only these, as in secrets,deployments.apps (default: all)")
	flags.BoolVar(&f.noDecrypt, "no-decrypt", false, "only count which key each object names; calls no KMS, and proves nothing readable")
	addTimeoutFlag(cmd, &f.timeout, "etcd-timeout", scan.DefaultTimeout, "how long etcd gets to answer one request")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f.inheritFromDaemon(cmd.Context())
		if err := f.validate(); err != nil {
			return usage(err)
		}
		return f.run(cmd)
	}
	return cmd
}

// inheritFromDaemon applies if the flags name nothing to scan. With no daemon, validate asks for them.
func (f *scanFlags) inheritFromDaemon(ctx context.Context) {
	if f.snapshot != "" || f.cluster.options.NamesEtcd() {
		return
	}
	report, err := control.NewClient(cmp.Or(f.keys.stateDir, statedir.DefaultDir())).Report(ctx)
	if err == nil && report.Cluster.NamesEtcd() {
		f.cluster.inherit(report.Cluster)
		f.config = cmp.Or(f.config, report.PublishedPath)
	}
}

func (f *scanFlags) validate() error {
	switch {
	case f.residue && (f.config == "" || f.snapshot == ""):
		return errors.New("--residue needs --snapshot, and the --config that is now in use")
	case f.config == "" && !f.noDecrypt && !f.keys.given():
		return fault.Errorf("--config is required").
			WithHint("to search for one, pass --keys-from; to only count the objects under each key, pass --no-decrypt")
	case f.cluster.options.NamesEtcd() == (f.snapshot != ""):
		return errors.New("give either --snapshot, or one of --etcd-servers and --apiserver-manifest")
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

func (f *scanFlags) scan(cmd *cobra.Command, src scan.Source) (err error) {
	opts := scan.Options{Timeout: f.timeout, Resources: f.resources.filter(), Residue: f.residue}
	if f.noDecrypt {
		opts.Depth = scan.Prefixes
	}
	if f.config != "" {
		if opts.Config, err = config.Open(f.config); err != nil {
			return err
		}
	}
	report := &scanReport{keys: f.keys, Paths: map[string]string{}}
	if err := f.keys.search(cmd, &report.found); err != nil {
		return err
	}
	opts.Spares = report.found.Files
	bar := progress.New(cmd.ErrOrStderr(), "scanning")
	defer bar.Done()
	opts.Progress = bar.Set
	if opts.Config == nil && !f.noDecrypt {
		if len(opts.Spares) == 0 {
			return fault.Unknown(errors.New("found no config to try"))
		}
		if opts.Config, err = scan.Choose(cmd.Context(), src, opts); err != nil {
			return err
		}
		report.Chosen = report.found.Place(opts.Config.Hash()).Path
	}
	if report.Summary, err = scan.Summarize(cmd.Context(), src, opts); err != nil {
		return err
	}
	bar.Done()
	f.resources.warnOfEmpty(cmd, report.Stored())
	report.totals, report.config = report.Totals(), opts.Config
	for _, rescue := range report.Rescues {
		report.Paths[rescue.Hash] = report.found.Place(rescue.Hash).Path
	}
	if err := printResult(cmd, *f.output, report, printScan); err != nil {
		return err
	}
	return exitWith(report.status())
}
