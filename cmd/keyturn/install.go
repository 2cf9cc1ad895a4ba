package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/command/install"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/readiness"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func newInstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Put keyturn beside this machine's kube-apiserver",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usage(errors.New(`say how to install: "kubeadm" or "systemd"`))
		},
	}
	cmd.AddCommand(newInstallKubeadmCommand(), newInstallSystemdCommand(), newInstallCredentialsCommand())
	return cmd
}

// installFlags are common to every way of installing.
type installFlags struct {
	apply, share bool
	output       *format
	recoveryKeys func() (recovery.Choice, error)
}

func addInstallFlags(cmd *cobra.Command, o *install.Common) *installFlags {
	f := &installFlags{output: addOutputFlag(cmd), recoveryKeys: addRecoveryKeyFlag(cmd)}
	cmd.Flags().StringVar(&o.Root, "root", "", "work on the machine whose file system is mounted here; other paths are as that machine sees them")
	cmd.Flags().BoolVar(&f.apply, "apply", false, "make the changes, and print a summary in place of the diff, unless -v=1")
	cmd.Flags().StringVar((*string)(&o.Provider), "provider", string(config.DefaultProvider), "provider of the first key, if there is no config yet: aescbc, aesgcm or secretbox")
	cmd.Flags().StringSliceVar(&o.Resources, "resources", []string{"secrets"}, "what to encrypt, if there is no config yet")
	cmd.Flags().BoolVar(&f.share, "share", true, "share one source between the members, with the service-account key as their secret; off by default for a sidecar, and an existing installation keeps its choice")
	cmd.Flags().BoolVar(&o.Join, "join", false, "prepare a new machine before its API server starts")
	return f
}

// complete fills in what every way of installing takes from the command line. It leaves
// a flag that was not given empty, so that the installer can keep an earlier choice.
func (f *installFlags) complete(cmd *cobra.Command, o *install.Common) (share *bool, err error) {
	o.Now = time.Now()
	if !cmd.Flags().Changed("provider") {
		o.Provider = ""
	}
	if !cmd.Flags().Changed("resources") {
		o.Resources = nil
	}
	if cmd.Flags().Changed("share") {
		share = &f.share
	}
	if o.Recovery, err = f.recoveryKeys(); err != nil {
		return nil, err
	}
	if o.Root == "" {
		warnOfPrivateHalves(cmd)
	}
	return share, nil
}

// warnOfPrivateHalves warns if a recovery key's private half is on this machine, as when the
// operator names the machine's own SSH key.
func warnOfPrivateHalves(cmd *cobra.Command) {
	paths, _ := cmd.Flags().GetStringArray("recovery-key")
	for _, path := range paths {
		private, paired := strings.CutSuffix(path, ".pub")
		if _, err := os.Stat(private); paired && err == nil {
			cmd.PrintErrf("warning: %s looks like the recovery key's private half. It opens every backup, and is lost with this machine: move it off the cluster.\n", text.Safe(private))
		}
	}
}

// afterDash returns nil if there is no "--".
func afterDash(cmd *cobra.Command, args []string) []string {
	if cmd.ArgsLenAtDash() != 0 {
		return nil
	}
	return append([]string{}, args...)
}

// runFlagsAfterDash accepts, after "--", flags for "keyturn run" other than
// those that the installer sets. A wrong one would otherwise only show as a
// daemon that never starts.
func runFlagsAfterDash(taken ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		if cmd.ArgsLenAtDash() != 0 {
			return fault.Errorf("unexpected argument %q", args[0]).WithHint(`flags for "keyturn run" go after --`)
		}
		if args[0] == "--" {
			args = args[1:]
		}
		run, err := parseRunFlags(args)
		if err != nil {
			return err
		}
		for _, name := range taken {
			if run.Flags().Changed(name) {
				return fmt.Errorf("--%s cannot go after --, because the installer sets it; see its own flags", name)
			}
		}
		return nil
	}
}

func parseRunFlags(args []string) (*cobra.Command, error) {
	run, _, err := newRootCommand().Find([]string{"run"})
	if err != nil {
		return nil, err
	}
	if err := run.ParseFlags(args); err != nil {
		return nil, fmt.Errorf("in the flags for \"keyturn run\": %w", err)
	}
	if rest := run.Flags().Args(); len(rest) > 0 {
		return nil, fmt.Errorf("%q is not a flag of \"keyturn run\"", rest[0])
	}
	return run, nil
}

// checkRunFlags judges the daemon's flags once they are merged with the earlier ones.
// derived are the flags that the installer adds, which the operator's may depend on.
func checkRunFlags(plan *install.Plan, derived ...string) error {
	run, err := parseRunFlags(slices.Concat([]string{"--publish=FILE"}, derived, plan.RunFlags))
	if err == nil {
		err = refuseIdleFlags(run)
	}
	if err != nil {
		return usage(fault.Wrap(err).WithHint(install.StartAfresh))
	}
	return nil
}

// planError gives the installer's complaints about options the usage status.
func planError(err error) error {
	if _, ok := errors.AsType[install.OptionError](err); ok {
		return usage(err)
	}
	return err
}

// grant applies keyturn's RBAC or, with no administrator's client, leaves that
// to the operator.
func grant(ctx context.Context, cmd *cobra.Command, plan *install.Plan, rbac *install.RBAC, admin *apiserver.Client) error {
	if rbac == nil {
		return nil
	}
	if admin == nil {
		plan.Next = append([]string{"Give keyturn its rights: kubectl apply -f " + text.ShellWord(rbac.Path)}, plan.Next...)
		return nil
	}
	if err := rbac.Apply(ctx, admin); err != nil {
		return fault.Unknown(fault.Errorf("no file was changed, because the RBAC could not be applied: %w", err).
			WithHint(install.WhileServerIsDown))
	}
	cmd.PrintErrf("The RBAC for the user %q is applied.\n", install.User)
	return nil
}

// installReport is what "install" prints as JSON.
type installReport struct {
	*install.Plan
	Applied    bool               `json:"applied"`
	Components []readiness.Result `json:"components,omitempty"`
}

// brief reports whether to print a summary, and no diff.
func (f *installFlags) brief() bool { return f.apply && !klog.V(1).Enabled() }

// showChanges prints a plan before any of it is applied.
func (f *installFlags) showChanges(cmd *cobra.Command, plan *install.Plan) {
	if *f.output == formatText {
		w := cmd.OutOrStdout()
		for _, c := range plan.Changes {
			if !c.Minor || !f.brief() {
				fmt.Fprintf(w, "%s %s: %s\n", c.Action, text.Safe(c.Path), continued(c.Summary))
			}
			if c.Diff != "" && !f.brief() {
				fmt.Fprintln(w, text.SafeLines(c.Diff))
			}
		}
	}
	printWarnings(cmd.ErrOrStderr(), plan.Warnings)
}

func (f *installFlags) showOutcome(cmd *cobra.Command, report installReport) error {
	return printResult(cmd, *f.output, report, func(w io.Writer, r installReport) {
		if len(r.RunFlags) > 0 {
			fmt.Fprintf(w, "Your flags for \"keyturn run\": %s\n", text.Safe(strings.Join(r.RunFlags, " ")))
		}
		switch {
		case len(r.Changes) == 0:
			fmt.Fprintln(w, "Nothing to change.")
		case !r.Applied:
			fmt.Fprintln(w, "Nothing was changed. Run this again with --apply.")
		case len(r.Next) == 0:
			fmt.Fprintln(w, `Done. "keyturn status" shows where the cluster stands.`)
		default:
			fmt.Fprintln(w, "Done. Next:")
			for _, step := range r.Next {
				fmt.Fprintln(w, "-", continued(step))
			}
		}
	})
}
