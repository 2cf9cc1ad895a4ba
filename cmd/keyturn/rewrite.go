package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/progress"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

type rewriteFlags struct {
	config, publish string
	resources       resourceFlag
	options         rewrite.Options
	serversReady    bool
	cluster         *clusterFlags
	output          *format
}

func newRewriteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rewrite [--config FILE]",
		Short: "Move stale objects to the write key",
		Long: `Find the objects in etcd that are not under the config's write key, and send each
back through the API server unchanged, so that it is stored afresh. For KMS v2, an
old key ID is stale too. Success means that a final scan found nothing stale;
leftovers that no rewrite can move are named apart. It pauses rather than fill
etcd. To resume after an interruption, run it again.

An object that a webhook, a policy or a schema would change is named and left as it
is, unless its KMS has lost its key.

With no --config, the source and the cluster flags are the daemon's.`,
		Example: "  keyturn rewrite\n  keyturn rewrite --config encryption.yaml --kubeconfig /etc/kubernetes/admin.conf \\\n" +
			"    --apiserver-manifest /etc/kubernetes/manifests/kube-apiserver.yaml",
		Args: cobra.NoArgs,
	}
	f := &rewriteFlags{cluster: addClusterFlags(cmd), output: addOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&f.config, "config", "", "the config whose write keys to move to (default: the daemon's source)")
	flags.StringVar(&f.publish, "publish", "", "the file that the API server reads, if that is not --config (default: the manifest's)")
	flags.StringSliceVar((*[]string)(&f.resources), "resource", nil, "rewrite only these, as in secrets,deployments.apps (default: all)")
	flags.IntVar(&f.options.Concurrency, "concurrency", 0, "most objects in flight (default: as many as the API server takes without slowing)")
	flags.Float64Var(&f.options.QPS, "qps", 0, "most requests a second (default: no limit)")
	flags.BoolVar(&f.options.DryRun, "dry-run", false, "only count what is stale")
	flags.BoolVar(&f.options.AllowChanges, "allow-changes", false, "rewrite objects even if that changes them or drops a field")
	flags.BoolVar(&f.serversReady, "servers-ready", false, "with several API servers and no daemons: say that you have made sure that each has loaded this config")
	stateDir := addStateDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		daemonsCluster := f.config == "" && !f.cluster.given()
		if f.config == "" {
			report, err := f.cluster.inherit(stateDir())
			if err != nil {
				return usage(fmt.Errorf("--config is required, as %w", err))
			}
			f.config, f.publish = report.SourcePath, report.PublishedPath
			if report.KeyLost { // the source is held back until this has rescued the objects
				f.config = report.PublishedPath
			}
		}
		if err := f.validate(); err != nil {
			return usage(err)
		}
		c, err := f.cluster.open()
		if err != nil {
			return err
		}
		defer c.Close()
		opts, published, err := f.open(c)
		if err != nil {
			return err
		}
		result, err := f.run(cmd, opts, survey.Request{Published: published, Flags: &survey.Flags{Cluster: c, Published: f.publish}, StateDir: stateDir()})
		if result == nil {
			return err
		}
		if result.Rewritten > 0 && daemonsCluster {
			event := statedir.RewriteEvent(time.Now(), result.Rewritten, result.Remaining, result.Revision)
			_ = statedir.OpenArchive(stateDir()).Log(event) // nothing depends on the history
		}
		if !result.DryRun {
			_ = control.NewClient(stateDir()).Rescan(cmd.Context()) // if there is one, it may be waiting for this
		}
		f.resources.warnOfEmpty(cmd, result.Stored)
		err = errors.Join(err, printResult(cmd, *f.output, result, printRewrite))
		if err == nil && !result.DryRun && (!result.Complete || (result.Changed > 0 && !opts.AllowChanges)) {
			return exitFor(status.False)
		}
		return err
	}
	return cmd
}

func (f *rewriteFlags) validate() error {
	switch o := f.options; {
	case o.Concurrency < 0 || o.Concurrency > rewrite.MaxConcurrency:
		return fmt.Errorf("--concurrency must be from 0 to %d", rewrite.MaxConcurrency)
	case o.QPS < 0 || math.IsNaN(o.QPS):
		return errors.New("--qps must not be negative")
	}
	return f.resources.validate()
}

// open reads the files that the flags name.
func (f *rewriteFlags) open(c *connect.Cluster) (opts rewrite.Options, published *config.File, err error) {
	opts = f.options
	opts.Etcd, opts.API = c.Etcd, c.API
	opts.Resources = f.resources.filter()
	if c.Etcd == nil || (c.API == nil && !opts.DryRun) {
		return opts, nil, usage(errors.New("a rewrite needs --kubeconfig, and --etcd-servers or --apiserver-manifest"))
	}
	opts.Config, err = config.Open(f.config)
	if err != nil || opts.DryRun {
		return opts, nil, err
	}
	if f.publish != "" {
		published, err = config.Open(f.publish)
	} else {
		published, _ = c.Published("") // this is only evidence, so a file out of our reach is no error
	}
	return opts, published, err
}

// run shows a rewrite's progress, and gives its error an exit status.
func (f *rewriteFlags) run(cmd *cobra.Command, opts rewrite.Options, machine survey.Request) (*rewrite.Result, error) {
	bar := progress.New(cmd.ErrOrStderr(), "rewriting")
	paused := false
	opts.Progress = func(done, total int64) {
		if paused {
			bar, paused = progress.New(cmd.ErrOrStderr(), "rewriting"), false
		}
		bar.Set(done, total)
	}
	opts.Notice = func(message string) {
		bar.Done()
		paused = true
		cmd.PrintErrln(text.Safe(message))
	}
	result, err := rewrite.RunInTurn(cmd.Context(), opts, machine, f.serversReady)
	bar.Done()
	switch {
	case fault.IsUnknown(err):
	case errors.As(err, new(*rewrite.NotWritingError)), errors.As(err, new(*status.Cause)):
		err = fmt.Errorf("refused: %w", err)
	case errors.Is(err, context.Canceled):
		err = fault.Errorf("interrupted").WithHint("run this again to resume")
	}
	return result, err
}

func printRewrite(w io.Writer, r *rewrite.Result) {
	if len(r.Resources) > 0 {
		table := text.Table{{"RESOURCE", "WRITE KEY", "STALE", "REWRITTEN", "SKIPPED", "REMAINING"}}
		for _, row := range r.Resources {
			key := text.KeyWithID(row.Key, row.KeyID)
			if row.Resource == "" {
				row.Resource, key = "(unknown)", "-"
			}
			table.Add(row.Resource, key, text.Number(row.Stale), text.Number(row.Rewritten), text.Number(row.Skipped), text.Number(row.Remaining))
		}
		table.Print(w)
		fmt.Fprintln(w)
	}
	for _, f := range slices.Concat(r.Changes, r.Failures) {
		fmt.Fprintf(w, "%s: %s\n", text.Safe(path.Join(f.Resource, f.Namespace, f.Name)), text.Safe(f.Reason))
	}
	printLeftovers(w, r.Leftovers)
	if r.Changed > 0 {
		fmt.Fprintf(w, "The rewrite changed %s.\n", text.Count(r.Changed, "object"))
	}
	if r.Labelled > 0 {
		fmt.Fprintf(w, "Admission control set labels or annotations on %s.\n", text.Count(r.Labelled, "object"))
	}
	switch {
	case r.Settled && !r.Complete && !r.DryRun:
		fmt.Fprintf(w, "Nothing that the API server serves is stale at etcd revision %d. No rewrite can move the %s; keep the keys named above.\n",
			r.Revision, text.Count(r.Leftover, "leftover"))
	case r.Complete:
		fmt.Fprintf(w, "Nothing is stale at etcd revision %d.\n", r.Revision)
	case r.DryRun:
		fmt.Fprintf(w, "%s would be rewritten. Nothing was changed.\n", text.Count(r.Stale-r.Leftover, "object"))
	case r.Remaining == r.Leftover:
		fmt.Fprintln(w, "Not finished: no final scan has shown that nothing is stale.")
	default:
		fmt.Fprintf(w, "Not finished: %s still stale.\n", text.Count(r.Remaining-r.Leftover, "object"))
	}
	if r.Held > 0 {
		fmt.Fprintf(w, "  hint: %s kept from being changed; mend the cause, or pass --allow-changes\n", text.Count(r.Held, "object"))
	}
	if len(r.Failures) > 0 && r.Remaining > r.Leftover+r.Held {
		fmt.Fprintln(w, `  hint: the server's own words may quote an object, so they are left out; "kubectl replace --dry-run=server" shows them`)
	}
}

func printLeftovers(w io.Writer, leftovers []rewrite.Leftover) {
	for _, l := range leftovers {
		fmt.Fprintf(w, "%s, under %s: %s\n  hint: %s\n", text.Safe(l.Path), text.Safe(l.Key), text.Safe(l.Reason), text.Safe(l.Hint))
	}
}
