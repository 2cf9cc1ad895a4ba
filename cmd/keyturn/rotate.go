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
	var opts rotate.Options
	var result rotation
	formats := newFormatFlag(formatText, formatJSON)
	output := formats.addTo(cmd, "format")
	stateDir := addStateDirFlag(cmd)
	preflight := addPreflightFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar((*string)(&opts.Provider), "provider", "", "aescbc, aesgcm or secretbox (default: the write key's)")
	flags.IntVar(&opts.Keep, "keep", 1, "how many previous keys stay readable")
	flags.BoolVar(&opts.Revoke, "revoke", false, "after a leak: --keep 0, and no earlier key can ever write again, on any member")
	flags.StringVar(&opts.Source, "config", "", "the source, if this command sees it at another path than the daemon")
	flags.StringVar(&opts.Output, "output", "", "write the new source to this new file, for your own tooling to deliver")
	flags.BoolVar(&result.DryRun, "dry-run", false, "print the plan, and change nothing")
	flags.Var((*age)(&opts.IfOlderThan), "if-older-than", "do nothing, and exit 0, unless the keys are at least this old, as in 90d")
	recoveryKey := flags.String("recovery-key", "", `"none" makes a key although the daemon has no recovery key; you then back up the source yourself`)
	abandon := flags.Bool("abandon", false, "forget the cluster's unfinished rotation, whose source will never come; changes no file")
	kubeconfig := flags.String("kubeconfig", "", "credentials for the preflight checks (default: the daemon's)")
	timeout := flags.Duration("timeout", 0, "how long to follow the rotation (default: until it ends)")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if formats.Set(opts.Output) == nil {
			opts.Output = "" // "json" means what it does for every other command
		}
		switch {
		case opts.Provider != "" && !opts.Provider.IsStatic():
			return usage(fmt.Errorf("--provider must be %s, %s or %s; to move to a KMS, write it into the source", config.AESCBC, config.AESGCM, config.Secretbox))
		case slices.Contains([]string{"yaml", "yml", "html", "wide", "name", "-"}, strings.ToLower(opts.Output)):
			return usage(fault.Errorf("--output names a file for the new keys, and %q looks like a format; nothing was written", opts.Output).
				WithHint("give a path, such as ./%s; for JSON on standard output, use -o json", opts.Output))
		case *recoveryKey != "" && *recoveryKey != recovery.None:
			return usage(fault.Errorf(`--recovery-key can only be "none" here`).WithHint("give a public key to the installer or the daemon, which does the sealing"))
		case opts.Keep < 0 || *timeout < 0:
			return usage(errors.New("--keep and --timeout must not be negative"))
		case opts.Revoke && ((flags.Changed("keep") && opts.Keep > 0) || opts.IfOlderThan > 0):
			return usage(errors.New("--revoke keeps no key, and cannot wait for --if-older-than"))
		case *abandon && (opts.Revoke || result.DryRun):
			return usage(errors.New(`--abandon takes neither --revoke nor --dry-run; "keyturn status" shows the unfinished rotation`))
		case opts.Revoke:
			opts.Keep = 0
		}
		opts.StateDir, opts.NoRecoveryKey = stateDir(), *recoveryKey == recovery.None
		daemon := control.NewClient(opts.StateDir)
		if *abandon {
			return abandonRotation(cmd, daemon, *output)
		}
		opts.By = cmp.Or(os.Getenv("SUDO_USER"), os.Getenv("USER"), fmt.Sprint("uid ", os.Getuid()))
		turn := func() (err error) {
			result.Rotation, err = rotate.Prepare(cmd.Context(), daemon, opts)
			if err != nil || result.NotDue != "" {
				return err
			}
			if !result.Resumed {
				preflight.DryRun, preflight.StateDir = result.DryRun, opts.StateDir
				if err := preflightRotation(cmd, result.Rotation, *preflight, *kubeconfig); err != nil {
					return err
				}
			}
			if opts.Provider == config.AESGCM && result.Daemon.Status.Schedule == nil {
				printWarnings(cmd.ErrOrStderr(), []string{config.AESGCMLimit})
			}
			warnOfEarlierKey(cmd, result.Rotation, opts.Revoke)
			if result.Undelivered() {
				result.Output = opts.Output
			}
			if !result.DryRun {
				result.Complete, err = runRotation(cmd, result.Rotation, *timeout)
			}
			return err
		}
		if err := turn(); err != nil {
			return err
		}
		if result.MustRepeat() && result.Complete && opts.Output == "" {
			revoked := result.Revoked
			awaitReady(cmd.Context(), result.Daemon.Cluster)
			if err := turn(); err != nil {
				return err
			}
			result.Revoked = append(revoked, result.Revoked...)
		}
		if result.NotDue != "" {
			return printResult(cmd, *output, result, func(w io.Writer, r rotation) { fmt.Fprintf(w, "Nothing to do: %s.\n", text.Safe(r.NotDue)) })
		}
		if err := printResult(cmd, *output, result, printRotation); err != nil || result.DryRun || !result.MustRepeat() {
			return err
		}
		return fault.Errorf("the newest key was made before this command, and is not revoked").
			WithHint("once this rotation has ended, run this again; with --output, name a new file")
	}
	return cmd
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

// preflightRotation checks the cluster that the daemon is connected to.
func preflightRotation(cmd *cobra.Command, r *rotate.Rotation, preflight checks.Options, kubeconfig string) (err error) {
	options := connect.Options{Kubeconfig: kubeconfig}.Or(r.Daemon.Cluster)
	if preflight.Cluster, err = options.Open(); err != nil {
		return fault.Unknown(fmt.Errorf("cannot use the daemon's cluster flags for the preflight checks: %w", err))
	}
	defer preflight.Cluster.Close()
	followMounts(cmd, preflight.Cluster)
	preflight.Publish = r.Daemon.PublishedPath
	report, err := runPreflight(cmd, preflight)
	if err != nil {
		return err
	}
	printPreflight(cmd.ErrOrStderr(), report)
	if !report.OK {
		return &exitError{exitStatusOf(report.Verdict()), fault.Errorf("no key was made, as preflight did not pass").WithHint(`"keyturn preflight" runs only the checks`)}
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
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	err = r.Follow(ctx, newChecklist(cmd.ErrOrStderr()).show)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w\n  The daemon carries on. To follow it, run \"keyturn rotate\" again, or \"keyturn status\"", err)
	}
	return err == nil, err
}

func describeRotation(r *rotate.Rotation) string {
	var lines []string
	if r.Resumed {
		lines = append(lines, "Resuming the rotation that is under way.")
	}
	if len(r.NewKeys) > 0 {
		lines = append(lines, "New key: "+text.Safe(strings.Join(r.NewKeys, ", ")))
	}
	for _, id := range r.KeyIDs {
		lines = append(lines, fmt.Sprintf("The key of %s turns in the KMS. Objects move from key ID %q to %q.", text.Safe(id.Provider), id.From, id.To))
	}
	for _, provider := range r.LeftAlone {
		lines = append(lines, fmt.Sprintf("Objects under %s are left alone: its key has not been turned, or its values carry no key ID.", text.Safe(provider)))
	}
	return strings.Join(lines, "\n")
}

func printRotation(w io.Writer, r rotation) {
	if len(r.Revoked) > 0 {
		fmt.Fprintf(w, "Revoked: %s.\n", text.Safe(strings.Join(r.Revoked, ", ")))
	}
	if !r.Complete {
		fmt.Fprintf(w, "%s\n%s\n", describeRotation(r.Rotation), strings.Join(checklist(status.Status{Steps: r.Steps}), "\n"))
	}
	switch {
	case r.DryRun:
		fmt.Fprintln(w, "Nothing was changed.")
		return
	case r.Output != "":
		fmt.Fprintf(w, "Wrote %s. Deliver it as the source of every machine, then run \"keyturn wait --for=rewritten\".\n", text.Safe(r.Output))
		return
	case !r.Daemon.HasEtcd:
		fmt.Fprintln(w, "The new key is published. The daemon has no etcd flags, so nothing was rewritten: stored objects still need their old keys.")
	case len(r.Leftovers) > 0:
		fmt.Fprintln(w, "Rotation complete, but for these leftovers. The published file keeps the keys that they need.")
		printLeftovers(w, r.Leftovers)
	default:
		fmt.Fprintln(w, "Rotation complete: every stored object is under its write key.")
	}
	if len(r.LeftAlone) > 0 {
		fmt.Fprintf(w, "Not rotated: %s. Keep every old key in that KMS.\n", text.Safe(strings.Join(r.LeftAlone, ", ")))
	}
	if len(r.Daemon.Status.RecoveryKeys) > 0 && len(r.KMS)+len(r.LeftAlone) == 0 {
		fmt.Fprint(w, `
Each backup carries the keys that it needs, sealed to the recovery key. Anyone with
an old key can still read the backups that were taken before now.`)
	} else {
		fmt.Fprint(w, `
Backups taken before now still need the old keys, and anyone with an old key can
read them. "keyturn history" has every old config; keep the state directory, and
any old KMS key, for as long as you keep those backups.`)
	}
	if len(r.Daemon.Status.RecoveryKeys) == 0 && len(r.NewKeys) > 0 {
		fmt.Fprint(w, "\nBack up the source now: without the new key, no later backup can be read.")
	}
	fmt.Fprint(w, `
etcd keeps old revisions, under the old keys or in plaintext, until
"keyturn scrub" removes them, and after that in its write-ahead log until that is recycled.
`)
}

// awaitReady gives an API server that has just restarted a minute to be ready, so that a
// revocation does not stop between its two rotations. Preflight says what is still wrong.
func awaitReady(ctx context.Context, options connect.Options) {
	cluster, err := options.Open()
	if err != nil {
		return
	}
	defer cluster.Close()
	_ = wait.PollUntilContextTimeout(ctx, time.Second, time.Minute, true, func(ctx context.Context) (bool, error) {
		return cluster.API == nil || cluster.API.Ready(ctx) == nil, nil
	})
}
