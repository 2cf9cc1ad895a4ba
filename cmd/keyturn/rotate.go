package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/rotation/rotate"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

type rotation struct {
	*rotate.Rotation
	DryRun bool `json:"dryRun"`
	// Output is the file that holds the new source, while that is yet to be delivered.
	Output   string `json:"output,omitempty"`
	Complete bool   `json:"complete"`
}

type rotateFlags struct {
	rotate.Options
	preflight               *checks.Options
	format                  *formatFlag
	kubeconfig, recoveryKey string
	dryRun, abandon         bool
	timeout                 time.Duration
}

func newRotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate",
		Short: "Turn the key: make a new one, and move every object to it",
		Long: `Run the preflight checks, put a new key first in the source, and follow the daemon
through promote, rewrite and retire. The daemon does the work, so it is safe to
interrupt this command, and running it again midway resumes.

Where the write provider is KMS v2, the key turns in the KMS: turn it there first,
and this command rewrites every object to the new key ID.

With several machines, run it on one. Unless they share their source, copy the new
one to the others. The cluster has one rotation at a time.`,
		Example: "  keyturn rotate\n  keyturn rotate --if-older-than 90d\n  keyturn rotate --keep 0 --provider secretbox\n  keyturn rotate --output next.yaml",
		Args:    cobra.NoArgs,
	}
	f := &rotateFlags{format: newFormatFlag(formatText, formatJSON), preflight: addPreflightFlags(cmd)}
	f.format.addTo(cmd, "format")
	stateDir, flags := addStateDirFlag(cmd), cmd.Flags()
	flags.StringVar((*string)(&f.Provider), "provider", "", "aescbc, aesgcm or secretbox (default: the write key's)")
	flags.IntVar(&f.Keep, "keep", 1, "how many previous keys stay readable")
	flags.BoolVar(&f.Revoke, "revoke", false, "after a leak: keep no previous key, and never let an earlier key write again on any member")
	flags.StringVar(&f.Source, "config", "", "the source, if this command sees it at another path than the daemon")
	flags.StringVar(&f.Output, "output", "", "write the new source to this new file, for your own tooling to deliver")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the plan, and change nothing")
	flags.Var((*age)(&f.IfOlderThan), "if-older-than", "do nothing, and exit 0, unless the keys are at least this old, as in 90d")
	flags.StringVar(&f.recoveryKey, "recovery-key", "", `"none" makes a key although the daemon has no recovery key; you then back up the source yourself`)
	flags.BoolVar(&f.abandon, "abandon", false, "forget the cluster's unfinished rotation, whose source will never come; changes no file")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "credentials for the preflight checks (default: the daemon's)")
	flags.DurationVar(&f.timeout, "timeout", 0, "how long to follow the rotation (default: until it ends)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f.StateDir = stateDir()
		if err := f.settle(cmd); err != nil {
			return usage(err)
		}
		if f.abandon {
			return abandonRotation(cmd, control.NewClient(f.StateDir), f.format.chosen)
		}
		return f.run(cmd)
	}
	return cmd
}

func (f *rotateFlags) settle(cmd *cobra.Command) error {
	if f.format.Set(f.Output) == nil {
		f.Output = "" // "--output json" means what it does for every other command
	}
	switch {
	case f.Provider != "" && !f.Provider.IsStatic():
		return fmt.Errorf("--provider must be %s, %s or %s; to move to a KMS, write it into the source", config.AESCBC, config.AESGCM, config.Secretbox)
	case slices.Contains([]string{"yaml", "yml", "html", "wide", "name", "-"}, strings.ToLower(f.Output)):
		return fault.Errorf("--output names a file for the new keys, and %q looks like a format; nothing was written", f.Output).
			WithHint("give a path, such as ./%s; for JSON on standard output, use -o json", f.Output)
	case f.recoveryKey != "" && f.recoveryKey != recovery.None:
		return fault.Errorf(`--recovery-key can only be "none" here`).WithHint("give a public key to the installer or the daemon, which does the sealing")
	case f.Keep < 0 || f.timeout < 0:
		return errors.New("--keep and --timeout must not be negative")
	case f.Revoke && ((cmd.Flags().Changed("keep") && f.Keep > 0) || f.IfOlderThan > 0):
		return errors.New("--revoke keeps no key, and cannot wait for --if-older-than")
	case f.abandon && (f.Revoke || f.dryRun):
		return errors.New(`--abandon takes neither --revoke nor --dry-run; "keyturn status" shows the unfinished rotation`)
	case f.Revoke:
		f.Keep = 0
	}
	f.NoRecoveryKey = f.recoveryKey == recovery.None
	f.By = cmp.Or(os.Getenv("SUDO_USER"), os.Getenv("USER"), fmt.Sprint("uid ", os.Getuid()))
	f.preflight.DryRun, f.preflight.StateDir = f.dryRun, f.StateDir
	return nil
}

// run rotates once. If a revocation finds a rotation under way, it finishes that
// one, and then rotates again to revoke its key too.
func (f *rotateFlags) run(cmd *cobra.Command) error {
	result, err := f.rotateOnce(cmd)
	if err != nil {
		return err
	}
	if result.MustRepeat() && result.Complete && f.Output == "" {
		revoked := result.Revoked
		f.awaitReady(cmd.Context(), result.Daemon)
		if result, err = f.rotateOnce(cmd); err != nil {
			return err
		}
		result.Revoked = append(revoked, result.Revoked...)
	}
	if err := printResult(cmd, f.format.chosen, result, printRotation); err != nil || result.NotDue != "" || f.dryRun || !result.MustRepeat() {
		return err
	}
	return fault.Errorf("the newest key was made before this command, and is not revoked").
		WithHint("once this rotation has ended, run this again; with --output, name a new file")
}

func (f *rotateFlags) rotateOnce(cmd *cobra.Command) (rotation, error) {
	r, err := rotate.Prepare(cmd.Context(), control.NewClient(f.StateDir), f.Options)
	result := rotation{Rotation: r, DryRun: f.dryRun}
	if err != nil || r.NotDue != "" {
		return result, err
	}
	if !r.Resumed {
		if err := f.runPreflight(cmd, r.Daemon); err != nil {
			return result, err
		}
	}
	if f.Provider == config.AESGCM && r.Daemon.Status.Schedule == nil {
		printWarnings(cmd.ErrOrStderr(), []string{config.AESGCMLimit})
	}
	warnOfEarlierKey(cmd, r, f.Revoke)
	if r.Undelivered() {
		result.Output = f.Output
	}
	if !f.dryRun {
		result.Complete, err = runRotation(cmd, r, f.timeout)
	}
	return result, err
}

func warnOfEarlierKey(cmd *cobra.Command, r *rotate.Rotation, revoke bool) {
	switch {
	case r.MustRepeat():
		cmd.PrintErrln("A rotation is under way, and its key may have leaked too. It has to end first, and another has to follow.")
	case revoke && r.Resumed:
		cmd.PrintErrln("warning: this resumes a revocation whose key was made earlier; if that key may have leaked since, run this again afterwards")
	}
}

func abandonRotation(cmd *cobra.Command, daemon control.Daemon, output format) error {
	was, err := daemon.AbandonRotation(cmd.Context(), nil)
	if err != nil {
		return err
	}
	type result struct {
		Abandoned bool `json:"abandoned"`
	}
	return printResult(cmd, output, result{was != nil}, func(w io.Writer, _ result) {
		if was == nil {
			fmt.Fprintln(w, "No rotation is unfinished.")
			return
		}
		fmt.Fprintf(w, "Abandoned the rotation that %s started. No file was changed.\n", text.Safe(was.Member))
	})
}

// openCluster connects to the daemon's cluster, with the credentials of --kubeconfig if that is given.
func (f *rotateFlags) openCluster(daemon control.Report) (*connect.Cluster, error) {
	return connect.Options{Kubeconfig: f.kubeconfig}.Or(daemon.Cluster).Open()
}

// awaitReady gives an API server that has just restarted a minute to be ready, so that a
// revocation does not stop between its two rotations. Preflight says what is still wrong.
func (f *rotateFlags) awaitReady(ctx context.Context, daemon control.Report) {
	cluster, err := f.openCluster(daemon)
	if err != nil {
		return
	}
	defer cluster.Close()
	_ = wait.PollUntilContextTimeout(ctx, time.Second, time.Minute, true, func(ctx context.Context) (bool, error) {
		return cluster.API == nil || cluster.API.Ready(ctx) == nil, nil
	})
}

func (f *rotateFlags) runPreflight(cmd *cobra.Command, daemon control.Report) error {
	cluster, err := f.openCluster(daemon)
	if err != nil {
		return fault.Unknown(fmt.Errorf("cannot use the daemon's cluster flags for the preflight checks: %w", err))
	}
	defer cluster.Close()
	followMounts(cmd, cluster)
	f.preflight.Cluster, f.preflight.Publish = cluster, daemon.PublishedPath
	report, err := runPreflight(cmd, *f.preflight)
	if err != nil {
		return err
	}
	printPreflight(cmd.ErrOrStderr(), report)
	if !report.OK {
		return withVerdict(report.Verdict(), fault.Errorf("no key was made, as preflight did not pass").WithHint(`"keyturn preflight" runs only the checks`))
	}
	return nil
}

func runRotation(cmd *cobra.Command, r *rotate.Rotation, timeout time.Duration) (complete bool, err error) {
	ctx := cmd.Context()
	if err := r.Start(ctx); err != nil || r.Undelivered() {
		return false, err
	}
	cmd.PrintErrln(describeRotation(r))
	members := r.Daemon.Status.Members
	if len(r.NewKeys) > 0 && len(members) > 1 && slices.ContainsFunc(members, func(m status.Member) bool { return m.Generation == 0 }) {
		cmd.PrintErrf("Copy %s to the other machines as their source. Do not run \"keyturn rotate\" there.\n", text.Safe(r.SourcePath()))
	}
	ctx, cancel := withOptionalTimeout(ctx, timeout)
	defer cancel()
	err = r.Follow(ctx, newChecklist(cmd.ErrOrStderr()).show)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w\n  The daemon carries on. To follow it, run \"keyturn rotate\" again, or \"keyturn status\"", err)
	}
	return err == nil, err
}
