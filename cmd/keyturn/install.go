package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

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
	cmd.Flags().BoolVar(&f.apply, "apply", false, "make the changes, instead of only showing them")
	cmd.Flags().StringVar((*string)(&o.Provider), "provider", string(config.DefaultProvider), "provider of the first key, if there is no config yet: aescbc, aesgcm or secretbox")
	cmd.Flags().StringSliceVar(&o.Resources, "resources", []string{"secrets"}, "what to encrypt, if there is no config yet")
	cmd.Flags().BoolVar(&f.share, "share", false, "give the cluster one source, which the members share; the secret is the service-account key")
	cmd.Flags().BoolVar(&o.Join, "join", false, "prepare a new machine before its API server starts; implies --share, unless --share=false")
	return f
}

// sharing returns the value of --share, or nil if it was not given.
func (f *installFlags) sharing(cmd *cobra.Command) *bool {
	if !cmd.Flags().Changed("share") {
		return nil
	}
	return &f.share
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
		run, _, err := newRootCommand().Find([]string{"run"})
		if err != nil {
			return err
		}
		if err := run.ParseFlags(args); err != nil {
			return fmt.Errorf("in the flags for \"keyturn run\": %w", err)
		}
		if rest := run.Flags().Args(); len(rest) > 0 {
			return fmt.Errorf("%q is not a flag of \"keyturn run\"", rest[0])
		}
		for _, name := range taken {
			if run.Flags().Changed(name) {
				return fmt.Errorf("--%s cannot go after --, because the installer sets it: give it before the --", name)
			}
		}
		return nil
	}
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
			WithHint(`to install while the API server is down, pass --kubeconfig=""`))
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

// showChanges prints a plan before any of it is applied.
func (f *installFlags) showChanges(cmd *cobra.Command, plan *install.Plan) {
	if *f.output == formatText {
		w := cmd.OutOrStdout()
		for _, c := range plan.Changes {
			fmt.Fprintf(w, "%s %s: %s\n", c.Action, text.Safe(c.Path), continued(c.Summary))
			if c.Diff != "" {
				fmt.Fprintln(w, text.SafeLines(c.Diff))
			}
		}
	}
	for _, warning := range plan.Warnings {
		cmd.PrintErrln("warning:", continued(warning))
	}
}

func (f *installFlags) showOutcome(cmd *cobra.Command, report installReport) error {
	return printResult(cmd, *f.output, report, func(w io.Writer, r installReport) {
		switch {
		case len(r.Changes) == 0:
			fmt.Fprintln(w, "Nothing to change.")
			return
		case !r.Applied:
			fmt.Fprintln(w, "Nothing was changed. Run this again with --apply.")
			return
		}
		fmt.Fprintf(w, "Made %s.\n", text.Count(len(r.Changes), "change"))
		for _, step := range r.Next {
			fmt.Fprintln(w, "-", continued(step))
		}
	})
}
