package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show where the cluster stands, and what it is waiting for",
		Long: `Show the daemon's phase, the steps that are done and to come, and each member.
It exits 0 whenever the daemon answers. With --check it answers for the whole cluster:
it exits 1 if a condition is false on any member, and otherwise 3 if one is unknown.

With --remote it needs only a kubeconfig, and shows what each member last wrote to
kube-system. For --check, a stale member's conditions are unknown.`,
		Example: "  keyturn status\n  keyturn status --remote --check",
		Args:    cobra.NoArgs,
	}
	stateDir, output := addStateDirFlag(cmd), addOutputFlag(cmd)
	verdict := cmd.Flags().Bool("check", false, "exit 0 only if every condition is true")
	remote := addRemoteFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if remote.wanted {
			return remote.run(cmd, *output, *verdict)
		}
		report, err := control.NewClient(stateDir()).Report(cmd.Context())
		if err != nil && remote.kubeconfig != "" {
			return fault.Unknown(fault.Rehint(err).WithHint("to use the kubeconfig instead of a daemon, pass --remote"))
		} else if err != nil {
			return err
		}
		if err := printResult(cmd, *output, report.Status, printStatus); err != nil || !*verdict {
			return err
		}
		return exitFor(report.Status.Verdict())
	}
	return cmd
}

func printStatus(w io.Writer, s status.Status) {
	// The worst condition is shown above the phase. While a change is under way, Encrypted
	// and the conditions after it are left out: the change is what will mend them.
	worst, failing := s.First(status.False)
	grave := slices.Index(status.ConditionTypes, worst.Type) < slices.Index(status.ConditionTypes, status.Encrypted)
	if failing && worst.Message != s.Message && (grave || s.Phase == status.InSync) {
		fmt.Fprintf(w, "Not %s (%s): %s\n", worst.Type, worst.Reason, continued(new(status.Cause{Message: worst.Message, Hint: worst.Hint}).Error()))
	}
	fmt.Fprintf(w, "%s\n\n", describeCause(s.Cause))
	live := hashOrDash(s.LiveHash)
	if s.LiveEvidence != "" && s.LiveEvidence != status.ByHash {
		live += fmt.Sprintf(" (weaker evidence: %s; this API server does not report a hash)", s.LiveEvidence)
	}
	fmt.Fprintf(w, "source     %s\npublished  %s\nlive       %s\nwrite key  %s\n",
		hashOrDash(s.SourceHash), hashOrDash(s.PublishedHash), live, describeWriteKeys(s.WriteKeys))
	for _, id := range s.KeyIDs {
		age := ""
		if !id.Since.IsZero() {
			age = ", for " + duration.HumanDuration(time.Since(id.Since))
		}
		fmt.Fprintf(w, "key ID     %s (%s%s)\n", text.Safe(id.ID), text.Safe(id.Provider), age)
	}
	for _, fingerprint := range s.RecoveryKeys {
		fmt.Fprintf(w, "sealed to  %s\n", text.Safe(fingerprint))
	}
	if r := s.Rotation; r != nil {
		fmt.Fprintf(w, "rotation   started on %s, %s ago\n", text.Safe(r.Member), duration.HumanDuration(time.Since(r.Started)))
	}
	printSchedule(w, s.Schedule)
	printConditions(w, s)
	for _, a := range s.Approved {
		fmt.Fprintf(w, "approved   %s\n", text.Safe(string(a)))
	}
	if len(s.Steps) > 0 && s.Phase != status.InSync && s.Phase != status.Refused && s.Reason != status.SourceConflict {
		fmt.Fprintf(w, "\n%s\n", strings.Join(checklist(s), "\n"))
	}
	if len(s.Members) > 0 {
		fmt.Fprintln(w)
		printMembers(w, s.Members)
	}
	if len(s.Warnings) > 0 {
		fmt.Fprintln(w)
	}
	printWarnings(w, s.Warnings)
}

func printSchedule(w io.Writer, s *status.Schedule) {
	if s == nil {
		return
	}
	line := "every " + s.Every
	if s.Window != "" {
		line += fmt.Sprintf(", in %q", s.Window)
	}
	if !s.Last.IsZero() {
		line += "; last " + s.Last.Format(time.RFC3339)
	}
	if !s.Next.IsZero() {
		line += "; next " + s.Next.Format(time.RFC3339)
	}
	fmt.Fprintf(w, "schedule   %s\n", text.Safe(line))
	if s.HeldBy != "" {
		fmt.Fprintf(w, "held by    %s\n", continued(s.HeldBy))
	}
}

func printConditions(w io.Writer, s status.Status) {
	lists := map[string][]string{}
	for _, c := range s.Conditions {
		label := map[status.Verdict]string{status.True: "true", status.False: "FALSE", status.Unknown: "unknown"}[c.Status]
		lists[label] = append(lists[label], string(c.Type))
	}
	for _, p := range s.Premises {
		if p.State == status.Skipped {
			lists["assumed"] = append(lists["assumed"], p.Name)
		}
	}
	for _, label := range []string{"FALSE", "unknown", "true", "assumed"} {
		if len(lists[label]) > 0 {
			fmt.Fprintf(w, "%-10s %s\n", label, text.Safe(strings.Join(lists[label], ", ")))
		}
	}
}

func describeCause(c status.Cause) string {
	if c.Reason == "" {
		return fmt.Sprintf("%s: %s", c.Phase, continued(c.Error()))
	}
	return fmt.Sprintf("%s (%s): %s", c.Phase, c.Reason, continued(c.Error()))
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
	return cmp.Or(text.Safe(strings.Join(parts, ", ")), "-")
}
