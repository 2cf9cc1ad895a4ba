package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/command/keysearch"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/progress"
)

type scanFlags struct {
	config             string
	backup             *backupFlags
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

The keys found by --keys-from and --state-dir, and in a backup's own archive, are tried
on what --config cannot read. Without --config, keyturn uses the config found there
that reads the most, and names it. With the private recovery key, it uses all the keys
that it has found together.

Exit status: 0 the config reads everything, 1 it does not, or the snapshot has residue
or damage, 3 could not tell.`,
		Example: "  keyturn scan\n  keyturn scan --config encryption.yaml --apiserver-manifest /etc/kubernetes/manifests/kube-apiserver.yaml\n" +
			"  keyturn scan --config encryption.yaml --snapshot backup.db --state-dir /var/lib/keyturn\n" +
			"  keyturn scan --snapshot backup.db --keys-from recovery.key\n" +
			"  keyturn scan --snapshot backup.db --keys-from /mnt/old-disk/etc/kubernetes",
		Args: cobra.NoArgs,
	}
	f := &scanFlags{backup: addBackupFlags(cmd), cluster: addClusterFlags(cmd), output: addOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&f.config, "config", "", "the config that must read the objects (default: the published file, or the best one found)")
	flags.BoolVar(&f.residue, "residue", false, "also search the snapshot's old revisions and free pages for plaintext, and for values under keys that the config lacks")
	flags.StringSliceVar((*[]string)(&f.resources), "resource", nil, "scan only these, as in secrets,deployments.apps (default: all)")
	flags.BoolVar(&f.noDecrypt, "no-decrypt", false, "only count which key each object names; calls no KMS, and proves nothing readable")
	addTimeoutFlag(cmd, &f.timeout, "etcd-timeout", scan.DefaultTimeout, "how long etcd gets to answer one request")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if f.backup.snapshot == "" {
			// With no daemon to give an etcd, validate asks for the flags.
			if daemon, err := f.cluster.requireEtcd(cmp.Or(f.backup.stateDir, defaults.UserStateDir())); err == nil {
				f.config = cmp.Or(f.config, daemon.PublishedPath)
			}
		}
		if err := f.validate(); err != nil {
			return usage(err)
		}
		return f.run(cmd)
	}
	return cmd
}

func (f *scanFlags) validate() error {
	switch {
	case f.residue && (f.config == "" || f.backup.snapshot == ""):
		return errors.New("--residue needs --snapshot, and the --config that is now in use")
	case f.config == "" && !f.noDecrypt && !f.backup.namesKeys() && f.backup.snapshot == "":
		return fault.Errorf("--config is required").
			WithHint("to search for one, pass --keys-from; to only count the objects under each key, pass --no-decrypt")
	case f.cluster.options.NamesEtcd() == (f.backup.snapshot != ""):
		return errors.New("give either --snapshot, or one of --etcd-servers and --apiserver-manifest")
	}
	return cmp.Or(f.backup.validate(), f.resources.validate())
}

func (f *scanFlags) run(cmd *cobra.Command) (err error) {
	report := &scanReport{backup: f.backup, Paths: map[string]string{}, prefixGiven: f.cluster.options.EtcdPrefix != ""}
	defer report.found.Close()
	var cluster *connect.Cluster
	var live *etcd.Client
	if f.backup.snapshot == "" {
		cluster, err = f.cluster.open()
		if err != nil {
			return err
		}
		defer cluster.Close()
		live = cluster.Etcd
	}
	if f.config != "" {
		report.config, err = config.Open(f.config)
		if err != nil {
			return err
		}
	}
	snapshot, err := f.backup.open(cmd, &report.found, f.config != "" || f.noDecrypt, f.cluster.options.EtcdPrefix, live)
	if err != nil {
		return err
	}
	var src scan.Source = snapshot
	if snapshot == nil {
		src = scan.Etcd(live)
	} else {
		defer func() { _ = snapshot.Close() }()
	}
	if err := f.scan(cmd, src, report); err != nil {
		return err
	}
	if cluster != nil {
		report.Removals = removals(cmd.Context(), cluster, report.Result)
	}
	if err := printResult(cmd, *f.output, report, printScan); err != nil {
		return err
	}
	return exitFor(report.verdict())
}

// choose sets the config to scan with, when none was given.
func (r *scanReport) choose(ctx context.Context, src scan.Source, opts scan.Options) (err error) {
	sealed := slices.ContainsFunc(r.found.Openings, func(o keysearch.Opening) bool { return len(o.Keys) > 0 })
	switch {
	case sealed, len(r.found.Identities) > 0 && len(opts.Spares)+len(opts.Secrets) == 0:
		needs, err := scan.FindNeeds(ctx, src, opts)
		if err != nil {
			return err
		}
		r.pooled = true
		r.config, err = needs.Reader()
		return err
	case len(opts.Spares) > 0:
		r.config, err = scan.Choose(ctx, src, opts)
		if err == nil {
			r.Chosen = r.found.Place(r.config.Hash()).Path
		}
	case len(opts.Secrets) > 0: // the scan then says what a config needs
		r.config = config.IdentityOnly()
	default:
		err = fault.Unknown(fault.Errorf("found no config to try").
			WithHint("name one with --config, or a place to search with --keys-from; to only count the objects under each key, pass --no-decrypt"))
	}
	return err
}

// scan fills in the report.
func (f *scanFlags) scan(cmd *cobra.Command, src scan.Source, report *scanReport) (err error) {
	bar := progress.New(cmd.ErrOrStderr(), "scanning")
	defer bar.Done()
	opts := scan.Options{
		Timeout: f.timeout, Resources: f.resources.filter(), Residue: f.residue, Progress: bar.Set,
		Spares: report.found.Files, Secrets: report.found.Secrets, AnyName: true,
	}
	if f.noDecrypt {
		opts.Depth = scan.Prefixes
	} else if report.config == nil {
		if err := report.choose(cmd.Context(), src, opts); err != nil {
			return err
		}
	}
	opts.Config = report.config
	report.Summary, err = scan.Summarize(cmd.Context(), src, opts)
	if err != nil {
		return err
	}
	bar.Done()
	if report.pooled {
		report.Unused = nil
	}
	f.resources.warnOfEmpty(cmd, report.Stored())
	report.totals = report.Totals()
	for _, rescue := range report.Rescues {
		report.Paths[rescue.Hash] = cmp.Or(report.found.Place(rescue.Hash).Path, f.config)
	}
	return nil
}
