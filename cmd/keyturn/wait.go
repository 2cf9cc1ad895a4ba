package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func newWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait --for=WHAT",
		Short: "Wait for the source to take effect, or for the control plane",
		Long: `Wait until the source that is now on disk has taken effect on every member:

  published      it is in the file that the API server reads
  live           the API server has confirmed it
  rewritten      every stored object is under its write keys

If the source is refused, the command fails at once.

You can also wait for these two. They need no daemon, and take the cluster flags:

  control-plane  the API server, scheduler, controller manager and kubelet are healthy
  restart        the kubelet has restarted a static Pod from a changed manifest`,
		Example: "  keyturn wait --for=live --timeout=5m",
		Args:    cobra.NoArgs,
	}
	what := cmd.Flags().String("for", "", "published, live, rewritten, control-plane or restart (required)")
	var timeout time.Duration
	addTimeoutFlag(cmd, &timeout, "timeout", 10*time.Minute, "how long to wait")
	stateDir, output := addStateDirFlag(cmd), addOutputFlag(cmd)
	controlPlane := addControlPlaneWaitFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
		defer cancel()
		switch goal := control.Goal(*what); goal {
		case "control-plane", "restart":
			return controlPlane.run(ctx, cmd, *what, *output)
		case control.Published, control.Live, control.Rewritten:
			s, err := control.Wait(ctx, control.NewClient(stateDir()), goal)
			if err != nil && (*output == formatText || s.Phase == "") {
				return err
			}
			return errors.Join(err, printResult(cmd, *output, s, func(w io.Writer, s status.Status) {
				if hash := text.ShortHash(s.SourceHash); goal == control.Rewritten {
					fmt.Fprintf(w, "Every stored object is under the write keys of source %s.\n", hash)
				} else {
					fmt.Fprintf(w, "Source %s is %s.\n", hash, goal)
				}
			}))
		}
		return usage(errors.New("--for must be published, live, rewritten, control-plane or restart"))
	}
	return cmd
}
