package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/control"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show where the cluster stands, and what it is waiting for",
		Long: `Show the daemon's phase, the steps that are done and to come, and each member.
It exits 0 whenever the daemon answers; "keyturn wait" gives a verdict.`,
		Args: cobra.NoArgs,
	}
	stateDir, output := addStateDirFlag(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report, err := control.NewClient(stateDir()).Report(cmd.Context())
		if err != nil {
			return err
		}
		return printResult(cmd, *output, report.Status, printStatus)
	}
	return cmd
}

func printStatus(w io.Writer, s status.Status) {
	fmt.Fprintf(w, "%s\n\n", describeCause(s.Cause))
	live := hashOrDash(s.LiveHash)
	if s.LiveEvidence != "" && s.LiveEvidence != status.ByHash {
		live += fmt.Sprintf(" (weaker evidence: %s; this API server does not report a hash)", s.LiveEvidence)
	}
	fmt.Fprintf(w, "source     %s\npublished  %s\nlive       %s\nwrite key  %s\n",
		hashOrDash(s.SourceHash), hashOrDash(s.PublishedHash), live, describeWriteKeys(s.WriteKeys))
	for _, a := range s.Approved {
		fmt.Fprintf(w, "approved   %s\n", text.Safe(string(a)))
	}
	if len(s.Steps) > 0 && s.Phase != status.InSync && s.Phase != status.Refused {
		fmt.Fprintf(w, "\n%s\n", strings.Join(checklist(s), "\n"))
	}
	if len(s.Members) > 0 {
		fmt.Fprintln(w)
		printMembers(w, s.Members)
	}
	if len(s.Warnings) > 0 {
		fmt.Fprintln(w)
	}
	for _, warning := range s.Warnings {
		fmt.Fprintf(w, "warning: %s\n", continued(warning))
	}
}

func describeCause(c status.Cause) string {
	if c.Reason == "" {
		return fmt.Sprintf("%s: %s", c.Phase, continued(c.Error()))
	}
	return fmt.Sprintf("%s (%s): %s", c.Phase, c.Reason, continued(c.Error()))
}

// continued keeps a message's further lines from passing for lines of our own.
func continued(message string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text.SafeLines(message), "\n  ", "\n"), "\n", "\n  ")
}

func checklist(s status.Status) []string {
	lines := make([]string, len(s.Steps))
	for i, step := range s.Steps {
		mark, progress := " ", ""
		if step.Done {
			mark = "x"
		} else if r := s.Rewrite; r != nil && step.Kind == status.RewriteStep {
			progress = fmt.Sprintf(" (%s of %s)", text.Number(r.Done), text.Number(r.Total))
		}
		lines[i] = fmt.Sprintf("[%s] %-8s %s%s", mark, step.Kind, text.Safe(step.Summary), progress)
	}
	return lines
}

func hashOrDash(hash string) string {
	if hash == "" {
		return "-"
	}
	return text.Safe(text.ShortHash(hash))
}

// describeWriteKeys writes "aescbc/key2 (configmaps, secrets), identity (events)".
func describeWriteKeys(keys map[string]string) string {
	patterns := map[string][]string{}
	for _, pattern := range slices.Sorted(maps.Keys(keys)) {
		patterns[keys[pattern]] = append(patterns[keys[pattern]], pattern)
	}
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(patterns)) {
		parts = append(parts, fmt.Sprintf("%s (%s)", key, strings.Join(patterns[key], ", ")))
	}
	if len(parts) == 0 {
		return "-"
	}
	return text.Safe(strings.Join(parts, ", "))
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }
