package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

type initResult struct {
	Path      string   `json:"path"`
	Hash      string   `json:"hash"`
	Key       string   `json:"key"`
	Resources []string `json:"resources"`
}

func newInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init FILE",
		Short: "Write a new config with a fresh key",
		Long: `Write a new EncryptionConfiguration with a fresh 32-byte key, mode 0600. It keeps
identity as a reader, so objects that are already stored in plaintext stay readable.
An existing file is never overwritten.`,
		Example: `  keyturn init encryption.yaml
  keyturn init encryption.yaml --provider aescbc --resources 'secrets,configmaps,*.example.com'`,
		Args: oneKeyFile,
	}
	provider := cmd.Flags().String("provider", string(config.DefaultProvider), "cipher of the key: secretbox, aescbc or aesgcm")
	resources := cmd.Flags().StringSlice("resources", []string{"secrets"}, "resources to encrypt, such as secrets,deployments.apps or '*.*'")
	output := addOutputFlag(cmd)
	_ = cmd.RegisterFlagCompletionFunc("provider", cobra.FixedCompletions([]string{"secretbox", "aescbc", "aesgcm"}, cobra.ShellCompDirectiveNoFileComp))

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := args[0]
		for i, name := range *resources {
			(*resources)[i] = strings.TrimSpace(name)
		}
		file, err := config.Generate(config.Provider(*provider), *resources)
		if refusal, ok := errors.AsType[*config.Error](err); ok {
			refusal.Field = "--provider"
			if config.Provider(*provider).IsStatic() {
				refusal.Field = "--resources"
			}
		}
		if err != nil {
			return usage(err)
		}
		switch err := file.Create(path); {
		case errors.Is(err, fs.ErrExist):
			return fault.Errorf("%s already exists, and may hold the only copy of a key. Nothing was changed.", text.Safe(path)).
				WithHint(`name another file, or add a key to this one with "keyturn rotate"`)
		case err != nil:
			return fault.Errorf("cannot write %s: %w", text.Safe(path), err).WithHint("check that its directory is writable and has room")
		}
		if file.Shape().WritesAESGCM() {
			printWarnings(cmd.ErrOrStderr(), []string{config.AESGCMLimit})
		}
		block := file.Blocks()[0]
		return printResult(cmd, *output, initResult{path, file.Hash(), block.Entries[0].Key.String(), block.Resources}, printInit)
	}
	return cmd
}

// oneKeyFile accepts the one argument of a command that writes a key to a new file.
func oneKeyFile(cmd *cobra.Command, args []string) error {
	if len(args) == 1 && (args[0] == "" || args[0] == "-" || strings.HasSuffix(args[0], "/")) {
		return fault.Errorf("FILE must name a file: keyturn never prints a key")
	}
	return cobra.ExactArgs(1)(cmd, args)
}

func printInit(w io.Writer, r initResult) {
	fmt.Fprintf(w, `Wrote %s: key %s encrypts %s.
Keep a copy somewhere safe: without it, nothing that it encrypts can be read.

Next, publish it, and point kube-apiserver's --encryption-provider-config at LIVE:
  keyturn run --config %s --publish LIVE
Add the cluster flags or, if the cluster has one API server, --single-server.
`, text.Safe(r.Path), r.Key, strings.Join(r.Resources, ", "), text.Safe(text.ShellWord(r.Path)))
}
