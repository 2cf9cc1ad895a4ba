package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// shownGenerations is for text. JSON has all that are remembered.
const shownGenerations = 10

func newShareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "share",
		Short: "Show the shared source, or settle a conflict over it",
		Long: `Show the sources that the cluster has had, and which of them each member has. It is
for daemons that run with --share-secret.

A source in conflict is not published, shared or overwritten until you choose:

  --take=cluster  replace this machine's source by the newest generation
  --take=local    make this machine's source the next generation, for every member

A source that is replaced is kept in the state directory.`,
		Example: "  keyturn share\n  keyturn share --take=cluster",
		Args:    cobra.NoArgs,
	}
	take := cmd.Flags().String("take", "", "which source wins: local or cluster")
	var timeout time.Duration
	addTimeoutFlag(cmd, &timeout, "timeout", 30*time.Second, "how long to wait for --take to be carried out")
	stateDir, output := addStateDirFlag(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		side := share.Side(*take)
		if side != "" && side != share.Local && side != share.Cluster {
			return usage(errors.New("--take must be local or cluster"))
		}
		client := control.NewClient(stateDir())
		summary, err := client.Share(cmd.Context(), side)
		if err == nil && side != "" {
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			summary, err = client.AwaitTaken(ctx)
		}
		if err != nil {
			return err
		}
		return printResult(cmd, *output, summary, printShare)
	}
	return cmd
}

func printShare(w io.Writer, s share.Summary) {
	fmt.Fprintf(w, "%s: %s\n", text.Safe(string(s.Standing)), continued(s.Message))
	if s.Standing.IsConflict() {
		fmt.Fprintf(w, "\nlocal    %s\ncluster  %s\n", text.Safe(s.SourcePath), text.Safe(cmp.Or(s.ClusterPath, "not here yet")))
		fmt.Fprintln(w, `Both hold keys. Choose with "keyturn share --take=local" or "--take=cluster".`)
	}
	generations := text.Table{{"GENERATION", "SOURCE", "FROM", "SHARED"}}
	for _, g := range s.Generations[max(0, len(s.Generations)-shownGenerations):] {
		generations.Add(fmt.Sprint(g.Number), hashOrDash(g.Hash), g.Member, g.Time.Format(time.RFC3339))
	}
	printSection(w, generations)
	members := text.Table{{"MEMBER", "SOURCE", "GENERATION", "STANDING", "LAST SEEN"}}
	for _, m := range s.Members {
		standing, seen := "not sharing", "-"
		if m.Standing != "" {
			standing, seen = string(m.Standing), ago(m.LastSeen)
		}
		members.Add(m.Name, hashOrDash(m.SourceHash), numberOrDash(m.Generation), standing, seen)
	}
	printSection(w, members)
	if len(s.Ignored)+len(s.Warnings) > 0 {
		fmt.Fprintln(w)
	}
	for _, bad := range s.Ignored {
		fmt.Fprintf(w, "ignored at %s: %s\n", bad.Time.Format(time.RFC3339), text.Safe(bad.String()))
	}
	printWarnings(w, s.Warnings)
}
