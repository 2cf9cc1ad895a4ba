package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/command/keysearch"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// backupFlags name a snapshot, and say where to look for keys.
type backupFlags struct {
	snapshot, entry string
	salvage         bool
	maxUnpacked     resource.QuantityValue
	keysFrom        []string
	stateDir        string
}

func addBackupFlags(cmd *cobra.Command) *backupFlags {
	f, flags := &backupFlags{}, cmd.Flags()
	flags.StringVar(&f.snapshot, "snapshot", "", `an etcd backup or a stopped member's snap/db, which may be compressed, in an archive or sealed with age; "-" reads standard input`)
	flags.StringVar(&f.entry, "snapshot-entry", "", "which snapshot to read, by its path in an archive that has several")
	flags.BoolVar(&f.salvage, "salvage", false, "read what is whole of a damaged snapshot")
	flags.Var(&f.maxUnpacked, "max-unpacked", "the most that a file may unpack to, as in 40Gi; 0 means 16Gi, or less for a file that expands over 200 times")
	flags.StringArrayVar(&f.keysFrom, "keys-from", nil, "the private recovery key, another snapshot whose keys it opens, or a file, archive or folder to search for keys; may be repeated")
	flags.StringVar(&f.stateDir, "state-dir", "", "a daemon's state directory, or a copy of it, whose archived configs are tried")
	return f
}

func (f *backupFlags) namesKeys() bool { return len(f.keysFrom) > 0 || f.stateDir != "" }

func (f *backupFlags) validate() error {
	switch {
	case f.snapshot == "" && (f.entry != "" || f.salvage):
		return errors.New("--snapshot-entry and --salvage need --snapshot")
	case f.maxUnpacked.Sign() < 0:
		return errors.New("--max-unpacked cannot be negative")
	}
	return nil
}

// open adds to found the keys that the flags lead to, and returns the snapshot if
// they name one. With no keys named at all, it takes those of this machine's daemon.
// live is the etcd that is read if they name no snapshot.
func (f *backupFlags) open(cmd *cobra.Command, found *keysearch.Found, hasConfig bool, prefix string, live *etcd.Client) (*scan.Snapshot, error) {
	ctx := cmd.Context()
	found.Passphrase, found.MaxUnpacked = askPassphrase, f.maxUnpacked.Value()
	defer func() {
		for _, err := range found.Skipped {
			cmd.PrintErrf("warning: skipped %s\n", text.Safe(fault.Message(err)))
		}
		for _, opening := range found.Openings {
			for _, note := range opening.Notes() {
				cmd.PrintErrln(note)
			}
		}
	}()
	if f.stateDir != "" {
		if err := found.AddArchive(ctx, f.stateDir); err != nil {
			return nil, fmt.Errorf("--state-dir: %w", err)
		}
	} else if !hasConfig && !f.namesKeys() && found.AddArchive(ctx, defaults.UserStateDir()) == nil {
		f.stateDir = defaults.UserStateDir()
	}
	if err := found.AddPaths(ctx, f.keysFrom...); err != nil {
		return nil, fault.Unknown(fmt.Errorf("--keys-from: %w", err))
	}
	if f.snapshot == "" {
		if err := found.OpenSealedInEtcd(ctx, live); err != nil {
			return nil, fault.Unknown(err)
		}
		return nil, nil
	}
	snapshot, err := found.OpenBackup(ctx, f.snapshot, f.entry, scan.SnapshotOptions{Prefix: prefix, Salvage: f.salvage})
	if err != nil {
		return nil, err
	}
	if err := found.OpenSealed(snapshot); err != nil {
		return nil, errors.Join(err, snapshot.Close())
	}
	return snapshot, nil
}

// askPassphrase uses the terminal itself, since standard input and output may be pipes.
func askPassphrase(path string) ([]byte, error) {
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil, errors.New("it has a passphrase, and there is no terminal to ask for it on")
	}
	defer func() { _ = tty.Close() }()
	fmt.Fprintf(tty, "Passphrase for %s: ", text.Safe(path))
	defer fmt.Fprintln(tty)
	return term.ReadPassword(int(tty.Fd()))
}

// describeSecret says where a secret is that is not listed under the name that it needs.
func describeSecret(place keysearch.Place, knownAs string) string {
	if place.Bare {
		return "the secret in " + text.Safe(place.Path)
	}
	return "the secret of " + text.Safe(knownAs+" in "+place.Path)
}

// printSnapshotNotes says where in a snapshot the objects are, and what is wrong with it.
func printSnapshotNotes(w io.Writer, prefix string, others []scan.Prefix, condition scan.Condition) {
	if prefix != etcd.CleanPrefix("") {
		fmt.Fprintf(w, "The cluster's prefix in etcd is %s.\n", text.Safe(prefix))
	}
	for _, other := range others {
		whose := "of another API server, whose resources keyturn does not know"
		if other.Cluster {
			whose = "of another cluster, which --etcd-prefix selects"
		}
		fmt.Fprintf(w, "Not read: %s (%s encrypted) under %s, %s.\n", text.Count(other.Objects, "object"), text.Number(other.Encrypted), text.Safe(other.Path), whose)
	}
	if condition.Damage != "" {
		fmt.Fprintf(w, "Do not restore this snapshot: %s.\n", text.Safe(condition.Damage))
	}
	if condition.Gaps > 0 {
		fmt.Fprintf(w, "Skipped %s of its history. Nothing says which objects were there.\n", text.Count(condition.Gaps, "damaged part"))
	}
}
