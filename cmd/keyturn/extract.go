package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/extract"
	"github.com/keyturn-project/keyturn/internal/command/keysearch"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

type extractFlags struct {
	extract.Options
	prefix, config string
	list           bool
	backup         *backupFlags
	output         *format
}

func newExtractCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "extract RESOURCE[/NAMESPACE][/NAME] --snapshot FILE",
		Short: "Print objects from an etcd backup, Secrets in the clear",
		Long: `Decrypt objects from an etcd snapshot, with no server, and print them ready for
"kubectl create". A resource or a namespace alone gives all of its objects, and
all/NAMESPACE gives a whole namespace. The keys come from --config, --keys-from,
--state-dir (by default this machine's) and the backup's own archive. The one that
worked is named.

This is the one command that prints Secrets.

Exit status: 0 all were printed, 1 there are none or some cannot be read, 3 could not tell.`,
		Example: "  keyturn extract secrets/shop/db --snapshot backup.db | kubectl create -f -\n" +
			"  keyturn extract all/shop --snapshot backup.tar.gz --keys-from /mnt/old-disk/etc/kubernetes | kubectl create -f -\n" +
			"  keyturn extract --list --deleted --snapshot backup.db",
		Args: cobra.MaximumNArgs(1),
	}
	f := &extractFlags{backup: addBackupFlags(cmd), output: newFormatFlag(formatYAML, formatJSON).addTo(cmd, "output")}
	flags := cmd.Flags()
	flags.StringVar(&f.config, "config", "", "a config to try first")
	flags.StringVar(&f.prefix, "etcd-prefix", "", `the API server's prefix in etcd, which is found from the snapshot if it is not the usual one (default "/registry")`)
	flags.BoolVar(&f.list, "list", false, "show each object's revisions and keys, and no content; needs no key")
	flags.BoolVar(&f.Deleted, "deleted", false, "take the deleted objects that the snapshot's history still has, as they last were")
	flags.Int64Var(&f.Revision, "revision", 0, "take objects as they were at this etcd revision (default: the last)")
	flags.BoolVar(&f.Verbatim, "verbatim", false, "print objects as they were stored; only for reading, as a cluster that is given them can delete volumes")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := f.parse(args); err != nil {
			return usage(err)
		}
		return f.run(cmd)
	}
	return cmd
}

func (f *extractFlags) parse(args []string) (err error) {
	f.Wanted, f.JSON = extract.Selection{Resource: extract.All}, *f.output == formatJSON
	if len(args) > 0 {
		f.Wanted, err = extract.ParseSelection(args[0])
	}
	switch {
	case err != nil:
		return err
	case len(args) == 0 && !f.list:
		return errors.New("say what to extract, as in secrets/shop/db, or pass --list to see what there is")
	case f.backup.snapshot == "":
		return errors.New("--snapshot is required")
	case f.Revision < 0:
		return errors.New("--revision cannot be negative")
	case f.list && (f.Revision > 0 || f.Verbatim):
		return errors.New("--list shows every revision and no content, so it takes neither --revision nor --verbatim")
	}
	return f.backup.validate()
}

func (f *extractFlags) run(cmd *cobra.Command) error {
	found := &keysearch.Found{}
	defer found.Close()
	if f.config != "" {
		file, err := config.Open(f.config)
		if err != nil {
			return err
		}
		found.Add(file, keysearch.Place{Path: f.config})
	}
	snapshot, err := f.backup.open(cmd, found, f.config != "", f.prefix, nil)
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Close() }()
	prefix, others := snapshot.Prefixes()
	printSnapshotNotes(cmd.ErrOrStderr(), prefix, others, snapshot.Condition())
	if f.list {
		return f.printList(cmd, snapshot)
	}
	f.Configs, f.Secrets = found.Files, found.Secrets
	result, err := extract.Run(cmd.Context(), snapshot, cmd.OutOrStdout(), f.Options)
	if err != nil {
		return err
	}
	if first, _ := snapshot.Revisions(); f.Revision > 0 && f.Revision < first {
		cmd.PrintErrf("warning: the history is whole only from revision %d; objects that changed between %d and then are missing\n", first, f.Revision)
	}
	printExtraction(cmd, result, found)
	return result.Err()
}

// printList writes a table, or with -o json an object on each line.
func (f *extractFlags) printList(cmd *cobra.Command, snapshot *scan.Snapshot) error {
	const rowsAligned = 5000 // a table holds its rows until it is printed
	out := bufio.NewWriter(cmd.OutOrStdout())
	var table text.Table
	var rows int
	err := snapshot.History(f.Wanted.Has, func(v scan.Version) error {
		if f.Deleted && v.State != scan.Deleted {
			return nil
		}
		rows++
		if f.JSON {
			return json.NewEncoder(out).Encode(v)
		}
		if rows == 1 {
			table.Add("OBJECT", "REVISION", "STATE", "KEY")
		}
		name := v.Resource + strings.TrimSuffix("/"+v.Namespace, "/") + "/" + v.Name
		table.Add(name, fmt.Sprint(v.Revision), string(v.State), v.Key)
		if rows%rowsAligned == 0 {
			table.Print(out)
			table = nil
		}
		return cmd.Context().Err()
	})
	if err == nil && rows == 0 {
		return errors.New("the snapshot and its history hold no such object")
	}
	table.Print(out)
	return errors.Join(err, out.Flush())
}

func printExtraction(cmd *cobra.Command, r *extract.Result, found *keysearch.Found) {
	for _, use := range r.Keys {
		objects, key := text.Count(use.Objects, "object"), text.Safe(use.Key.String())
		switch {
		case use.Config == nil:
			cmd.PrintErrf("Read %s stored in plaintext.\n", objects)
		case use.KnownAs != config.Key{}:
			cmd.PrintErrf("Read %s with %s. An API server needs it listed for them as %s.\n", objects, describeSecret(found.Place(use.Config.Hash()), use.KnownAs.String()), key)
		default:
			cmd.PrintErrf("Read %s with %s from %s.\n", objects, key, text.Safe(found.Place(use.Config.Hash()).Path))
		}
	}
	note := func(n int, noun, format string) {
		if n > 0 {
			cmd.PrintErrf(format+"\n", text.Count(n, noun))
		}
	}
	note(r.Derived, "object", "Left out %s that a cluster makes by itself, such as Events and the Pods of a Deployment.")
	note(r.AlsoDeleted, "deleted object", "Left out %s, which --deleted prints.")
	note(r.Orphaned, "object", "Left out the ownerReferences of %s: a cluster deletes an object whose owners it does not have.")
	note(r.Suspended, "Job", "Suspended %s that had finished, and would otherwise run again.")
	note(r.Doubtful, "object", "warning: a damaged part of the file may have held a later change or the deletion of %s")
	note(r.Unauthenticated, "object", "warning: plaintext and aescbc have no checksum, so single changed bytes would not show in %s")
	if len(r.Customs) > 0 {
		cmd.PrintErrf("The cluster must first have the CustomResourceDefinitions %s.\n", text.Safe(strings.Join(r.Customs, ", ")))
	}
	if r.Printed > 0 {
		cmd.PrintErrln("The output is not encrypted. Keep it as you would the Secrets themselves.")
	}
}
