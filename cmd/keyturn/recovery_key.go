package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

type recoveryKeyResult struct {
	Private     string `json:"private"`
	Public      string `json:"public"`
	Fingerprint string `json:"fingerprint"`
}

func newRecoveryKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recovery-key FILE",
		Short: "Make the one key that opens every later backup",
		Long: `Write a private key to FILE, with mode 0600, and its public key to FILE.pub. Run this
on a machine outside the cluster. An existing file is never overwritten.

Give FILE.pub to the installer or the daemon as --recovery-key. Each encryption key
is then sealed to it inside etcd, so FILE alone opens any snapshot. It is a
post-quantum age identity, and keyturn never stores it.`,
		Example: "  keyturn recovery-key recovery.key",
		Args:    oneKeyFile,
	}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := args[0]
		recipient, err := recovery.Generate(path)
		if exists, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrExist) {
			return fault.Errorf("%s already exists, and backups may depend on it. Nothing was changed.", text.Safe(exists.Path)).WithHint("name another file")
		} else if err != nil {
			return fault.Errorf("cannot write %s: %w", text.Safe(path), err).WithHint("check that its directory is writable and has room")
		}
		return printResult(cmd, *output, recoveryKeyResult{path, path + ".pub", recipient.Fingerprint}, func(w io.Writer, r recoveryKeyResult) {
			fmt.Fprintf(w, `Wrote the recovery key %s.

  %s is private. It opens every backup: keep it off the cluster, in two safe places.
  %s is public. Copy it to each control-plane machine, and give it as --recovery-key.
`, r.Fingerprint, text.Safe(r.Private), text.Safe(r.Public))
		})
	}
	return cmd
}

// addRecoveryKeyFlag returns a function that reads the named files once the flags are parsed.
func addRecoveryKeyFlag(cmd *cobra.Command) func() (recovery.Choice, error) {
	values := cmd.Flags().StringArray("recovery-key", nil,
		`seal every key to the age or SSH public keys in this `+"`file`"+`, so that any etcd backup opens with the private half; repeatable; "none" if you back up each new key yourself`)
	return func() (recovery.Choice, error) {
		choice, err := recovery.ReadChoice(*values)
		if err != nil {
			return choice, usage(fmt.Errorf("--recovery-key: %w", err))
		}
		return choice, nil
	}
}
