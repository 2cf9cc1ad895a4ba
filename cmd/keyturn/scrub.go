package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/control"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/scan"
	"github.com/keyturn-project/keyturn/internal/scrub"
	"github.com/keyturn-project/keyturn/internal/text"
)

func newScrubCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scrub [--apply]",
		Short: "Remove old revisions from etcd's database files",
		Long: `Compact etcd's history, then defragment one member at a time, the leader last. It
stops if the cluster is not healthy. Without --apply it only shows what it would do.
It does not clear the write-ahead log, or any backup.

With no cluster flags, the cluster is the daemon's.`,
		Example: "  keyturn scrub\n  keyturn scrub --apply",
		Args:    cobra.NoArgs,
	}
	var opts scrub.Options
	cmd.Flags().BoolVar(&opts.Apply, "apply", false, "do it")
	cmd.Flags().DurationVar(&opts.Timeout, "etcd-timeout", scan.DefaultTimeout, "how long a member gets to show that it is healthy")
	clusterFlags, stateDir, output := addClusterFlags(cmd), addStateDirFlag(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if opts.Timeout <= 0 {
			return usage(errors.New("--etcd-timeout must be positive"))
		}
		if !clusterFlags.given() {
			if daemon, err := control.NewClient(stateDir()).Report(cmd.Context()); err == nil {
				clusterFlags.inherit(daemon.Cluster)
			}
		}
		cluster, err := clusterFlags.open()
		if err != nil {
			return err
		}
		defer cluster.Close()
		if opts.Etcd = cluster.Etcd; opts.Etcd == nil {
			return usage(fault.Errorf("there is no etcd to scrub").WithHint("pass the etcd flags, or the --state-dir of a daemon that has them"))
		}
		opts.Scrubbed = func(m scrub.Member) { cmd.PrintErrf("Scrubbed %s.\n", text.Safe(m.Name)) }
		result, err := scrub.Run(cmd.Context(), opts)
		if result == nil {
			return err
		}
		return errors.Join(err, printResult(cmd, *output, result, printScrub))
	}
	return cmd
}

func printScrub(w io.Writer, r *scrub.Result) {
	mebibytes := func(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
	for _, c := range r.Clusters {
		fmt.Fprintf(w, "Discard the history before revision %d, and defragment in this order:\n", c.Revision)
		table := newTable(w)
		for _, m := range c.Members {
			mark, role, size := " ", "follower", mebibytes(m.Bytes)
			if m.Scrubbed {
				mark = "x"
			}
			if m.Leader {
				role = "leader"
			}
			if m.BytesAfter > 0 {
				size += ", now " + mebibytes(m.BytesAfter)
			}
			fmt.Fprintf(table, "[%s] %s\t%s\t%s\t%s\n", mark, text.Safe(m.Name), text.Safe(m.Endpoint), role, size)
		}
		_ = table.Flush()
		if len(c.Members) == 1 && !r.Applied {
			fmt.Fprintln(w, "This etcd has one member, so the API server's requests will wait while it defragments.")
		}
		if c.NoSpace {
			fmt.Fprintln(w, `This etcd is over its quota. After the scrub, "etcdctl alarm disarm" lets it take writes again.`)
		}
		fmt.Fprintln(w)
	}
	fmt.Fprintln(w, "Old values stay in each member's write-ahead log (member/wal), and in every earlier backup.")
	if !r.Applied {
		fmt.Fprintln(w, "Nothing was changed. To do it, pass --apply.")
	}
}
