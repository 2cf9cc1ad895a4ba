package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/rotation/rewrite"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/store/scrub"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

const kineFreePages = `After a scrub, two restarts of kine clear those of SQLite; on PostgreSQL run "VACUUM FULL kine", and on MySQL "OPTIMIZE TABLE kine".`

func newScrubCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scrub [--apply]",
		Short: "Remove old revisions from etcd's database files",
		Long: `A rewrite leaves each object's old revision in etcd, under the old key or in plaintext.
To remove those, this compacts etcd's history, then defragments one member at a time,
the leader last. It stops if etcd is not healthy. It does not clear the write-ahead
log, or any backup.

On kine, where a row also keeps the value that it replaced, it writes each encrypted
object again through the API server, ending with the object as it was, and compacts.

Without --apply it only shows the plan. With no cluster flags, the etcd is the daemon's.`,
		Example: "  keyturn scrub\n  keyturn scrub --apply",
		Args:    cobra.NoArgs,
	}
	var opts scrub.Options
	cmd.Flags().BoolVar(&opts.Apply, "apply", false, "compact and defragment, instead of only showing the plan")
	cmd.Flags().BoolVar(&opts.DiskHasRoom, "disk-has-room", false, "say that each member's disk has room for a copy of its database; etcd before 3.4.35 and 3.5.17 crashes otherwise")
	addTimeoutFlag(cmd, &opts.Timeout, "etcd-timeout", scan.DefaultTimeout, "how long a member gets to show that it is healthy")
	clusterFlags := addClusterFlags(cmd)
	stateDir, output := addStateDirFlag(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := clusterFlags.requireEtcd(stateDir()); err != nil {
			return err
		}
		cluster, err := clusterFlags.open()
		if err != nil {
			return err
		}
		defer cluster.Close()
		opts.Etcd = cluster.Etcd
		opts.Scrubbed = func(m scrub.Member) { cmd.PrintErrf("Scrubbed %s.\n", text.Safe(m.Name)) }
		opts.Notice = func(message string) { cmd.PrintErrln(message) }
		opts.Renew = rewrite.Options{Etcd: cluster.Etcd, API: cluster.API, Notice: opts.Notice}.Renew
		result, err := scrub.Run(cmd.Context(), opts)
		if result == nil {
			return err
		}
		return errors.Join(err, printResult(cmd, *output, result, printScrub))
	}
	return cmd
}

func printDiskNeeded(w io.Writer, members []scrub.Member) {
	fmt.Fprintln(w, "Each member needs that much free disk, for a second copy of its database.")
	for _, m := range members {
		if !m.SurvivesFullDisk {
			fmt.Fprintf(w, "%s runs etcd %s, which crashes if it has less. Check its disk, and pass --disk-has-room with --apply.\n", text.Safe(m.Name), text.Safe(m.Version))
		}
	}
}

func printScrub(w io.Writer, r *scrub.Result) {
	for _, c := range r.Clusters {
		if c.Kine {
			fmt.Fprintf(w, "On kine, a scrub writes the encrypted objects again, and discards the history before revision %d.\n", c.Revision)
			fmt.Fprintf(w, "Old values stay in its database's free pages and log, and in every earlier backup. %s\n", kineFreePages)
			fmt.Fprintln(w, `kine's compaction can also miss the row of a deleted object: see "Scrubbing on kine" in docs/leak.md.`)
			continue
		}
		fmt.Fprintf(w, "This scrub discards the history before revision %d, and defragments in this order:\n", c.Revision)
		var table text.Table
		for _, m := range c.Members {
			mark, role := "[ ] ", "follower"
			size := etcd.Mebibytes(m.Bytes)
			if m.Scrubbed {
				mark = "[x] "
			}
			if m.Leader {
				role = "leader"
			}
			if m.BytesAfter > 0 {
				size += ", now " + etcd.Mebibytes(m.BytesAfter)
			}
			table.Add(mark+m.Name, m.Endpoint, role, size)
		}
		table.Print(w)
		if !r.Applied {
			printDiskNeeded(w, c.Members)
		}
		if len(c.Members) == 1 && !r.Applied {
			fmt.Fprintln(w, "This etcd has one member, so the API server's requests will wait while it defragments.")
		}
		if c.NoSpace {
			fmt.Fprintln(w, `This etcd is over its quota. After the scrub, "etcdctl alarm disarm" lets it take writes again.`)
		}
		fmt.Fprintln(w)
	}
	if r.Pauses() {
		fmt.Fprintln(w, "Old values stay in each member's write-ahead log (member/wal), and in every earlier backup.")
		fmt.Fprintln(w, "Each kubeadm upgrade has left a copy of etcd too. Once you have a newer snapshot, delete "+defaults.KubeadmEtcdCopies+" on every machine.")
	}
	if !r.Applied {
		fmt.Fprintln(w, "Nothing was changed. To do it, pass --apply.")
	}
}
