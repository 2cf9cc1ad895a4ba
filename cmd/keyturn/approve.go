package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/control"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/text"
)

func newApproveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve HASH --allow=WHAT",
		Short: "Allow one source something that keyturn will not do by itself",
		Long: `Allow the current source, which HASH must name, one or more of these:

  plaintext      write an encrypted resource unencrypted
  drop-key       retire keys without proof; objects still under them become unreadable
  unhealthy-kms  publish although a KMS provider fails its health check

The approval is recorded in the history. It holds on this machine only, and ends
when the source is reached or changes.`,
		Example: "  keyturn approve 3f9a1c0b77de --allow=drop-key",
		Args:    cobra.ExactArgs(1),
	}
	allow := cmd.Flags().StringSlice("allow", nil, "plaintext, drop-key or unhealthy-kms, comma-separated (required)")
	stateDir, output := addStateDirFlag(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(*allow) == 0 {
			return usage(errors.New("--allow is required"))
		}
		approval := control.Approval{SourceHash: args[0]}
		for _, word := range *allow {
			if !slices.Contains(status.Allowances, status.Allowance(word)) {
				return usage(fmt.Errorf("--allow: %q is not plaintext, drop-key or unhealthy-kms", word))
			}
			approval.Allow = append(approval.Allow, status.Allowance(word))
		}
		approval, err := control.NewClient(stateDir()).Approve(cmd.Context(), approval)
		if err != nil {
			return err
		}
		return printResult(cmd, *output, approval, func(w io.Writer, a control.Approval) {
			fmt.Fprintf(w, "Approved %s for source %s.\n", strings.Join(*allow, ", "), text.ShortHash(a.SourceHash))
		})
	}
	return cmd
}
