package main

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

type history struct {
	Configs []statedir.Entry `json:"configs"`
	// Events are those that are about no one config: rotations, rewrites and revocations.
	Events []statedir.Event `json:"events,omitempty"`
	KeyIDs []status.KeyID   `json:"keyIDs,omitempty"`
}

func newHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history [HASH [--write FILE] | --destroy KEY]",
		Short: "List the archived configs, write one out, or destroy a key",
		Long: `List every config that has been at the published path, each rotation and each KMS
key ID; or show one config. With --write, copy it, keys included, to a new file. It
reads the state directory itself, so it works without the daemon, and on a backup.

With --destroy, say which etcd backups need a retired key, and erase it from keyturn's
files on this machine for good. The key's name still counts as used. The command first
checks that nothing in etcd needs the key, with the daemon's etcd flags or its own. If
there are none, you must add --offline. On a terminal it asks before it erases. It
exits 1 if it finds a copy of the key that you have to delete yourself.`,
		Example: "  keyturn history\n  keyturn history 3f9a1c0b77de --write old.yaml\n  keyturn history --destroy aescbc/key1 --dry-run",
		Args:    cobra.MaximumNArgs(1),
	}
	path := cmd.Flags().String("write", "", "write the config to this new file, with mode 0600")
	stateDir, output := addStateDirFlag(cmd), addOutputFlag(cmd)
	destroy := addDestroyFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("destroy") {
			if len(args) > 0 || *path != "" {
				return usage(errors.New("--destroy takes no hash, and no --write"))
			}
			return destroy.run(cmd, stateDir(), *output)
		}
		if destroy.dryRun && *path != "" {
			return usage(errors.New("--dry-run is for --destroy; --write has none"))
		}
		archive := statedir.OpenArchive(stateDir())
		if len(args) == 0 {
			if *path != "" {
				return usage(errors.New("--write needs the hash of a config"))
			}
			entries, err := archive.Entries()
			if err != nil {
				return fault.Unknown(err)
			}
			events := archive.History()
			h := history{Configs: entries, KeyIDs: statedir.KeyIDs(events)}
			h.Events = slices.DeleteFunc(events, func(e statedir.Event) bool { return e.Hash != "" || e.KeyID != nil })
			return printResult(cmd, *output, h, printHistory)
		}
		entry, err := archive.Find(args[0])
		if err != nil {
			return err
		}
		if *path != "" {
			if err := archive.Export(entry.Hash, *path); err != nil {
				return err
			}
			cmd.PrintErrf("Wrote %s. It holds keys.\n", text.Safe(*path))
		}
		return printResult(cmd, *output, history{Configs: []statedir.Entry{entry}}, printHistory)
	}
	return cmd
}

func printHistory(w io.Writer, h history) {
	configs := text.Table{{"HASH", "ARCHIVED", "EVENTS", "KEYS"}}
	for _, e := range h.Configs {
		var events []string
		for _, event := range e.Events {
			if event.Kind == statedir.Approved || event.Kind == statedir.Destroyed {
				event.Kind += statedir.EventKind(" " + event.Detail)
			}
			events = append(events, string(event.Kind))
		}
		if e.RestOf != "" {
			events = append(events, "rest of "+text.ShortHash(e.RestOf))
		}
		keys := cmp.Or(text.Rules(e.Keys), "(not a valid config)")
		configs.Add(text.ShortHash(e.Hash), e.Archived.UTC().Format(time.RFC3339), strings.Join(slices.Compact(events), ", "), keys)
	}
	configs.Print(w)
	events := text.Table{{"TIME", "EVENT", "DETAIL"}}
	for _, e := range h.Events {
		events.Add(e.Time.UTC().Format(time.RFC3339), string(e.Kind), e.Detail)
	}
	printSection(w, events)
	keyIDs := text.Table{{"KMS PROVIDER", "KEY ID", "FIRST SEEN", "AGE"}}
	for _, id := range h.KeyIDs {
		keyIDs.Add(id.Provider, id.ID, id.Since.UTC().Format(time.RFC3339), duration.HumanDuration(time.Since(id.Since)))
	}
	printSection(w, keyIDs)
}
