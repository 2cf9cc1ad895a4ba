package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/extract"
	"github.com/keyturn-project/keyturn/internal/command/keysearch"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

type extractFlags struct {
	snapshot, prefix, config string
	keys                     *keyFlags
	output                   *format
}

func newExtractCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "extract RESOURCE[/NAMESPACE][/NAME] --snapshot FILE",
		Short: "Print objects from an etcd backup, Secrets in the clear",
		Long: `Decrypt objects from an etcd snapshot, with no server, and print them ready for
"kubectl apply". A resource or a namespace alone gives all of its objects. The keys
come from --config, --keys-from or --state-dir, and the one that worked is named.

This is the one command that prints Secrets.

Exit status: 0 all were printed, 1 there are none or some cannot be read, 3 could not tell.`,
		Example: "  keyturn extract secrets/shop/db --snapshot backup.db --state-dir /var/lib/keyturn | kubectl apply -f -\n" +
			"  keyturn extract secrets --snapshot backup.db --keys-from /mnt/old-disk/etc/kubernetes -o json",
		Args: cobra.ExactArgs(1),
	}
	f := &extractFlags{keys: addKeyFlags(cmd), output: newFormatFlag(formatYAML, formatJSON).addTo(cmd, "output")}
	cmd.Flags().StringVar(&f.snapshot, "snapshot", "", "the etcd backup, or a stopped member's snap/db (required)")
	cmd.Flags().StringVar(&f.config, "config", "", "a config to try first")
	cmd.Flags().StringVar(&f.prefix, "etcd-prefix", "", `the API server's prefix in etcd (default "/registry")`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		wanted, err := extract.ParseSelection(args[0])
		if err != nil {
			return usage(err)
		}
		if f.snapshot == "" {
			return usage(errors.New("--snapshot is required"))
		}
		return f.run(cmd, wanted)
	}
	return cmd
}

func (f *extractFlags) run(cmd *cobra.Command, wanted extract.Selection) error {
	found := &keysearch.Found{}
	if f.config != "" {
		file, err := config.Open(f.config)
		if err != nil {
			return err
		}
		found.Add(file, keysearch.Place{Path: f.config})
	}
	if err := f.keys.search(cmd, found); err != nil {
		return err
	}
	snapshot, err := scan.OpenSnapshot(f.snapshot, f.prefix)
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Close() }()
	result, err := extract.Run(cmd.Context(), snapshot, wanted, found.Files)
	if err != nil {
		return err
	}
	if err := f.print(cmd, result); err != nil {
		return err
	}
	printExtraction(cmd, result, found)
	return result.Err()
}

func (f *extractFlags) print(cmd *cobra.Command, r *extract.Result) error {
	switch {
	case len(r.Objects) == 0:
		return nil
	case *f.output == formatJSON:
		return printJSON(cmd.OutOrStdout(), r.Document())
	}
	return r.WriteYAML(cmd.OutOrStdout())
}

func printExtraction(cmd *cobra.Command, r *extract.Result, found *keysearch.Found) {
	for _, use := range r.Keys {
		if objects := text.Count(use.Objects, "object"); use.Config == nil {
			cmd.PrintErrf("Read %s stored in plaintext.\n", objects)
		} else {
			cmd.PrintErrf("Read %s with %s from %s.\n", objects, text.Safe(use.Key.String()), text.Safe(found.Place(use.Config.Hash()).Path))
		}
	}
	if r.Orphaned > 0 {
		cmd.PrintErrf("Left out the ownerReferences of %s: a cluster deletes an object whose owners it does not have.\n", text.Count(r.Orphaned, "object"))
	}
	if r.Unserved > 0 {
		cmd.PrintErrf("warning: %s printed as stored, in v1beta1, which no API server accepts; install from the original manifests\n", text.Count(r.Unserved, "object"))
	}
	if len(r.Objects) > 0 {
		cmd.PrintErrln("The output is not encrypted. Keep it as you would the Secrets themselves.")
	}
}
