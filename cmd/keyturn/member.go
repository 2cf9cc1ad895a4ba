package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func newMemberCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "member",
		Short: "List the control-plane machines, or remove one",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return usage(errors.New(`say "list" or "remove"`)) },
	}
	stateDir := addStateDirFlag(cmd)
	cmd.AddCommand(newMemberListCommand(stateDir), newMemberRemoveCommand(stateDir))
	return cmd
}

func newMemberListCommand(stateDir func() string) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the members", Args: cobra.NoArgs}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := control.NewClient(stateDir()).Report(cmd.Context())
		switch {
		case err != nil:
			return err
		case !report.HasEtcd:
			return errors.New("this daemon has no etcd flags, and so no members")
		case len(report.Status.Members) == 0:
			return report.NoMembers()
		}
		// An API server with no daemon is not in the table. Only these reasons' messages name it.
		if s := report.Status; s.Reason == status.UnknownAPIServer || s.Reason == status.LedgerRestored || s.Reason == status.DuplicateMember {
			cmd.PrintErrln("warning:", continued(s.Message))
		}
		printWarnings(cmd.ErrOrStderr(), report.Status.Warnings)
		type list struct {
			Members []status.Member `json:"members"`
		}
		return printResult(cmd, *output, list{report.Status.Members}, func(w io.Writer, l list) { printMembers(w, l.Members) })
	}
	return cmd
}

func newMemberRemoveCommand(stateDir func() string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a machine whose API server is gone for good",
		Long: `Take a member out of the ledger, so that the others stop waiting for it. NAME may
also be the host of an API server that never had a keyturn. It refuses while that
API server is still renewing its Lease.`,
		Args: cobra.ExactArgs(1),
	}
	force := cmd.Flags().Bool("force", false, "remove it even though its API server's Lease is being renewed")
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		removal := control.Removal{Name: args[0], Force: *force}
		done, err := control.NewClient(stateDir()).RemoveMember(cmd.Context(), removal)
		if err != nil {
			return err
		}
		removal.LastCopies = done.LastCopies
		if len(done.LastCopies) > 0 {
			cmd.PrintErrf("warning: %s had the last copy of the retired keys %s, which older backups need\n", text.Safe(removal.Name), text.Safe(strings.Join(done.LastCopies, ", ")))
			cmd.PrintErrln("  hint: keep a copy of its state directory before you wipe that machine")
		}
		return printResult(cmd, *output, removal, func(w io.Writer, r control.Removal) { fmt.Fprintf(w, "Removed %s.\n", text.Safe(r.Name)) })
	}
	return cmd
}

func printMembers(w io.Writer, members []status.Member) {
	table := text.Table{{"MEMBER", "PHASE", "SOURCE", "PUBLISHED", "LIVE", "WRITE KEY", "LAST SEEN", "WAITING FOR"}}
	sharing := slices.ContainsFunc(members, func(m status.Member) bool { return m.Generation > 0 })
	if sharing {
		table[0] = append(table[0], "GENERATION")
	}
	for _, m := range members {
		keys := slices.Compact(slices.Sorted(maps.Values(m.WriteKeys)))
		row := []string{
			m.Name, string(m.Phase), hashOrDash(m.SourceHash), hashOrDash(m.PublishedHash), hashOrDash(m.LiveHash),
			cmp.Or(strings.Join(keys, ","), "-"), ago(m.LastSeen), cmp.Or(strings.Join(m.WaitingFor, ","), "-"),
		}
		if sharing {
			row = append(row, numberOrDash(m.Generation))
		}
		table.Add(row...)
	}
	table.Print(w)
	for _, m := range members {
		if m.Trouble != "" {
			fmt.Fprintf(w, "%s: %s\n", text.Safe(m.Name), continued(m.Trouble))
		}
	}
}
