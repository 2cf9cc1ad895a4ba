package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// countingLimit keeps an approval from waiting for a slow etcd or KMS.
const countingLimit = 3 * time.Second

type approved struct {
	control.Approval
	// Strands is set for drop-key, unless StrandsUnknown says why it is not.
	Strands        []control.Stranded `json:"strands,omitzero"`
	StrandsUnknown string             `json:"strandsUnknown,omitempty"`
}

func newApproveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve HASH --allow=WHAT",
		Short: "Allow a risky step, such as dropping a key without proof",
		Long: `Allow the current source one or more of these. HASH must be its hash, which
"keyturn status" shows.

  plaintext      write an encrypted resource unencrypted
  unreadable     leave behind objects that no known key reads; loses nothing more
  drop-key       retire keys without proof; objects still under them become unreadable
  unhealthy-kms  publish although a KMS provider fails its health check
  old-key        write again with a key that was replaced or destroyed; never a revoked one
  changes        rewrite objects even if a webhook, a policy or a schema changes them

The approval is recorded in the history. It holds on this machine only, and ends
when the source changes. Every approval except "changes" also ends once the source is
reached. For drop-key, the command prints what will become unreadable.`,
		Example: "  keyturn approve 3f9a1c0b77de --allow=drop-key",
		Args:    cobra.ExactArgs(1),
	}
	allow := cmd.Flags().StringSlice("allow", nil, "plaintext, unreadable, drop-key, unhealthy-kms, old-key or changes, comma-separated (required)")
	stateDir, output := addStateDirFlag(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(*allow) == 0 {
			return usage(errors.New("--allow is required"))
		}
		approval := control.Approval{SourceHash: args[0]}
		for _, word := range *allow {
			if !slices.Contains(status.Allowances, status.Allowance(word)) {
				return usage(fmt.Errorf("--allow: %q is not plaintext, unreadable, drop-key, unhealthy-kms, old-key or changes", word))
			}
			approval.Allow = append(approval.Allow, status.Allowance(word))
		}
		daemon := control.NewClient(stateDir())
		approval, err := daemon.Approve(cmd.Context(), approval)
		if err != nil {
			return err
		}
		result := approved{Approval: approval}
		if slices.Contains(approval.Allow, status.AllowDropKey) {
			ctx, cancel := context.WithTimeout(cmd.Context(), countingLimit)
			defer cancel()
			result.Strands, err = daemon.Strands(ctx)
			if ctx.Err() != nil {
				result.StrandsUnknown = "the count takes longer than " + countingLimit.String()
			} else if err != nil {
				result.StrandsUnknown = fault.Message(err)
			}
		}
		return printResult(cmd, *output, result, func(w io.Writer, a approved) {
			fmt.Fprintf(w, "Approved %s for source %s.\n", strings.Join(*allow, ", "), text.ShortHash(a.SourceHash))
			printStrands(w, a)
		})
	}
	return cmd
}

func printStrands(w io.Writer, a approved) {
	switch {
	case a.StrandsUnknown != "":
		fmt.Fprintf(w, "Whatever is stored under a dropped key becomes unreadable. It was not counted: %s.\n", text.Safe(a.StrandsUnknown))
	case len(a.Strands) > 0:
		fmt.Fprintln(w, "This strands what the source cannot read:")
		for _, s := range a.Strands {
			fmt.Fprintf(w, "  %s (%s) under %s\n", text.Count(s.Objects, "object"), text.Safe(s.Resource), text.Safe(s.Key))
		}
		fmt.Fprintln(w, `To undo that, put the keys back in the source. "keyturn history" has every config.`)
	case a.Strands != nil:
		fmt.Fprintln(w, "This strands nothing that is stored now.")
	}
}
