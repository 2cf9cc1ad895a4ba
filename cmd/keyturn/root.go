package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	logsapi "k8s.io/component-base/logs/api/v1"

	"github.com/keyturn-project/keyturn/internal/kube/connect"

	_ "k8s.io/component-base/logs/json/register" // --logging-format=json
)

func newRootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false // each group starts with its commonest command
	logging := logsapi.NewLoggingConfiguration()
	var gates map[string]string
	root := &cobra.Command{
		Use:   "keyturn",
		Short: "Change Kubernetes' encryption config without losing data",
		Long: `keyturn stands between you and kube-apiserver's EncryptionConfiguration. Write the
config you want: keyturn takes the cluster there by steps in which every API server
can read every stored object, or says what it is waiting for.

Every flag can also be set as KEYTURN_<FLAG>, such as KEYTURN_STATE_DIR.
Exit status: 0 yes, 1 no, 2 wrong usage, 3 could not tell.`,
		Example: `  keyturn install kubeadm --recovery-key recovery.key.pub --apply --wait -- --rotate-every=90d
  keyturn status
  keyturn rotate`,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := readEnvironment(cmd.Flags()); err != nil {
				return err
			}
			if err := refuseIdleFlags(cmd); err != nil {
				return err
			}
			// The other gates are let through, so that the API server's own flag value can be pasted.
			if value, given := gates["KMSv1"]; given {
				if err := connect.SetKMSv1Gate(value); err != nil {
					return fmt.Errorf("--feature-gates: %w", err)
				}
			}
			return logsapi.ValidateAndApplyWithOptions(logging, &logsapi.LoggingOptions{ErrorStream: cmd.ErrOrStderr()}, nil)
		},
	}
	flags := root.PersistentFlags()
	flags.StringToStringVar(&gates, "feature-gates", nil, "kube-apiserver's feature gates; only KMSv1=true has an effect")
	flags.VarP(logsapi.VerbosityLevelPflag(&logging.Verbosity), "v", "v", "log verbosity")
	flags.Var(logsapi.VModuleConfigurationPflag(&logging.VModule), "vmodule", "log verbosity by file, as pattern=N,...")
	flags.StringVar(&logging.Format, "logging-format", logging.Format, "log format: text or json")

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Setup Commands", newRecoveryKeyCommand(), newInstallCommand(), newInitCommand(), newRunCommand())
	group("Key Commands", newRotateCommand(), newRewriteCommand(), newCheckCommand(), newPreflightCommand(), newApproveCommand())
	group("Cluster Commands", newStatusCommand(), newWaitCommand(), newMemberCommand(), newShareCommand())
	group("Audit and Recovery Commands", newReportCommand(), newScanCommand(), newHistoryCommand(), newExtractCommand(), newRecoverCommand(), newScrubCommand())
	root.AddCommand(newVersionCommand())
	arrangeHelp(root)
	hintAtUsage(root)
	defaultToNo(root)
	return root
}

// readEnvironment fills each flag that the command line left out.
func readEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		name := "KEYTURN_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !f.Changed {
			_ = flags.SetAnnotation(f.Name, fromEnvironment, []string{name}) // the flag exists
			if err := flags.Set(f.Name, value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
	})
	return errors.Join(errs...)
}
