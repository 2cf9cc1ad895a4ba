package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/command/keysearch"
	"github.com/keyturn-project/keyturn/internal/command/recover"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/progress"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

type recoverFlags struct {
	recover.Options
	apply       bool
	address     net.IP
	timeout     time.Duration
	recoveryKey func() (recovery.Choice, error)
	backup      *backupFlags
	cluster     *clusterFlags
	output      *format
}

func newRecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover [--snapshot FILE]",
		Short: "Make this machine able to read a backup, and say how to restore it",
		Long: `Find the keys that an etcd snapshot needs, or with no --snapshot the live etcd, and add
them to the source as readers. They come from this machine's archive, and from
--keys-from. It shows what it would do, and writes only with --apply. It restores
nothing: it prints the commands for that, filled in for this machine.

On a member, it waits until the published file reads everything. Every member
arrives at the same source.

On a machine that has never run keyturn, it prepares a rebuilt cluster: a source with
a new write key, a copy of the snapshot without the old machines, and kubeadm's
configuration.

Exit status: 0 everything can be read, 1 a key is missing, 3 could not tell.`,
		Example: `  keyturn recover --snapshot backup.db --apply    # on each member, before a restore
  keyturn recover --apply                         # on each member, after one
  keyturn recover --snapshot backup.db --keys-from recovery.key --recovery-key recovery.key.pub --apply`,
		Args: cobra.NoArgs,
	}
	f := &recoverFlags{backup: addBackupFlags(cmd), recoveryKey: addRecoveryKeyFlag(cmd), cluster: addEtcdFlags(cmd), output: addOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.Lookup("state-dir").Usage = "this machine's state directory (default " + defaults.StateDir + " for root)"
	flags.Lookup("salvage").Hidden = true // a damaged snapshot is refused
	flags.StringVar(&f.Source, "config", "", "the source (default: the daemon's, else "+recover.DefaultSource+")")
	flags.BoolVar(&f.apply, "apply", false, "make the changes")
	flags.BoolVar(&f.AllowUnreadable, "allow-unreadable", false, "go on although no key that was found reads some objects")
	flags.IPVar(&f.address, "advertise-address", nil, "a new machine's address, for etcd and the API server (default: that of its default route)")
	addTimeoutFlag(cmd, &f.timeout, "timeout", 5*time.Minute, "how long to wait for the published file")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	return cmd
}

func (f *recoverFlags) run(cmd *cobra.Command) error {
	if err := f.settle(cmd); err != nil {
		return err
	}
	if f.backup.snapshot == "" {
		cluster, err := f.cluster.open()
		if err != nil {
			return err
		}
		defer cluster.Close()
		f.Etcd = cluster.Etcd
	}
	f.Found = &keysearch.Found{}
	defer f.Found.Close()
	var err error
	f.Snapshot, err = f.backup.open(cmd, f.Found, true, f.cluster.options.EtcdPrefix, f.Etcd)
	if err != nil {
		return err
	}
	if f.Snapshot != nil {
		defer func() { _ = f.Snapshot.Close() }()
	}
	bar := progress.New(cmd.ErrOrStderr(), "scanning")
	f.Progress = func(done, total int64) {
		bar.Set(done, total)
		if done == total { // the plan may go on to wait for etcd
			bar.Done()
		}
	}
	plan, err := f.Plan(cmd.Context())
	bar.Done()
	if err != nil {
		return err
	}
	if f.apply {
		ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
		defer cancel()
		if err := plan.Apply(ctx); err != nil {
			return err
		}
	}
	printWarnings(cmd.ErrOrStderr(), plan.Warnings)
	return printResult(cmd, *f.output, recoverReport{plan, f.apply, f.Member != nil}, printRecovery)
}

// settle checks the flags, and completes them from the daemon if this machine has one.
func (f *recoverFlags) settle(cmd *cobra.Command) error {
	if f.backup.snapshot != "" && f.cluster.options.NamesEtcd() {
		return usage(errors.New("give --snapshot or the etcd flags, not both"))
	}
	if err := f.backup.validate(); err != nil {
		return usage(err)
	}
	if _, err := f.recoveryKey(); err != nil {
		return err
	}
	f.RecoveryKeys, _ = cmd.Flags().GetStringArray("recovery-key")
	if f.address != nil {
		f.Address = f.address.String()
	}
	f.SnapshotPath, f.StateDir = f.backup.snapshot, cmp.Or(f.backup.stateDir, defaults.UserStateDir())
	prefix := f.cluster.options.EtcdPrefix
	daemon, err := f.cluster.inherit(f.StateDir)
	f.cluster.options.EtcdPrefix = cmp.Or(prefix, f.cluster.options.EtcdPrefix)
	switch {
	case err == nil:
		if err := f.settleMember(daemon); err != nil {
			return err
		}
	case statedir.IsUsed(f.StateDir) || errors.Is(err, os.ErrPermission):
		return fault.Unknown(fault.Rehint(err).WithHint("only the daemon can publish the keys: start it, and run this as its user. A sidecar stops with its API server. "+
			"To rebuild a lost cluster, move %s away, and name it with --keys-from", text.Safe(f.StateDir)))
	default:
		f.Source, f.backup.stateDir = cmp.Or(f.Source, recover.DefaultSource), ""
	}
	if f.backup.snapshot == "" && !f.cluster.options.NamesEtcd() {
		return usage(fault.Errorf("there is nothing to read").WithHint("pass --snapshot; or, for the live etcd, --apiserver-manifest or --etcd-servers"))
	}
	f.Source, err = filepath.Abs(f.Source)
	return err
}

func (f *recoverFlags) settleMember(daemon control.Report) error {
	if f.address != nil {
		return usage(errors.New("--advertise-address has no effect on a member"))
	}
	if given, _ := filepath.Abs(f.Source); f.Source != "" && given != daemon.SourcePath {
		return usage(fault.Errorf("the daemon's source is %s, and it would not see keys that were added to another", text.Safe(daemon.SourcePath)).
			WithHint("leave out --config; to take keys from that file, name it with --keys-from"))
	}
	f.Member, f.Source = &daemon, daemon.SourcePath
	f.backup.stateDir = f.StateDir
	return nil
}

// recoverReport is what "keyturn recover" prints.
type recoverReport struct {
	*recover.Plan
	Applied bool `json:"applied"`
	Member  bool `json:"member"`
}

func printRecovery(w io.Writer, r recoverReport) {
	fmt.Fprintf(w, "The source is %s.\n", text.Safe(r.Source))
	for _, key := range r.NewKeys {
		fmt.Fprintf(w, "  new write key  %s\n", text.Safe(key))
	}
	for _, added := range r.Added {
		line := fmt.Sprintf("%s, for %s (%s)", added.Key, text.Count(added.Objects, "object"), added.Resource)
		if added.From != "" {
			line += ", from " + added.From
		}
		fmt.Fprintf(w, "  new reader     %s\n", text.Safe(line))
	}
	if r.Changes() {
		fmt.Fprintf(w, "  all its keys   %s\n", text.Safe(text.Rules(r.Keys)))
	} else {
		fmt.Fprintln(w, "  It needs no other key.")
	}
	if len(r.Cleared) > 0 {
		fmt.Fprintf(w, "The old machines to forget are %s.\n", text.Safe(strings.Join(r.Cleared, ", ")))
	}
	for _, file := range r.Files {
		fmt.Fprintf(w, "%s: %s.\n", text.Safe(file.Path), text.Safe(file.Purpose))
	}
	objects := "all " + text.Count(r.Objects, "object")
	if r.Unreadable > 0 {
		objects = fmt.Sprintf("%s of %s", text.Number(r.Objects), text.Count(r.Objects+r.Unreadable, "object"))
	}
	switch {
	case !r.Applied:
		// The commands would start an API server that cannot read the data.
		fmt.Fprintf(w, "\nThat would read %s. Nothing was changed: run this again with --apply, which prints the next steps.\n", objects)
		return
	case r.Member:
		fmt.Fprintf(w, "\nThe published file reads %s.\n", objects)
	default:
		fmt.Fprintf(w, "\nThe source reads %s.\n", objects)
	}
	for _, step := range r.Next {
		fmt.Fprintf(w, "\n%s:\n", step.When)
		for _, command := range step.Commands {
			fmt.Fprintf(w, "    %s\n", text.Safe(command))
		}
	}
}
