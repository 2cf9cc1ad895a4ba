package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/check"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/gate/survey"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/progress"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Say whether the API server could be given a config as it is",
		Long: `Could the API server be given exactly this file now? If not, say why, and list the
steps that "keyturn run" would take instead. Nothing is changed.

The file must be valid and its KMS plugins must work. With --current, it must keep
what the API server is writing. With etcd, it must decrypt every stored object and
suit what the other members read and write. With the daemon's state directory, it
must not reuse the name of an archived key.

With no flags, the cluster and the current config are the daemon's. With nothing to
compare the file to it exits 3, unless --offline asks only whether the file is valid.

With --as-source it asks the running daemon instead: would it take this file as its
source, with no approval, and by which steps?

Exit status: 0 yes, 1 no, 3 could not tell.`,
		Example: "  keyturn check new.yaml --offline --current old.yaml\n" +
			"  keyturn check new.yaml --apiserver-manifest /etc/kubernetes/manifests/kube-apiserver.yaml",
		Args: cobra.ExactArgs(1),
	}
	var opts check.Options
	cluster, flags := addClusterFlags(cmd), cmd.Flags()
	stateDir, output := addStateDirFlag(cmd), addOutputFlag(cmd)
	current := flags.String("current", "", "the config that the API server has now (default: the manifest's)")
	asSource := flags.Bool("as-source", false, "give the running daemon's verdict on the file as its source")
	flags.BoolVar(&opts.Offline, "offline", false, "read only the files: call no KMS plugin and no etcd")
	flags.StringVar(&opts.Member, "member-name", "", "the member that the file is for (default: the host name, or the only member)")
	addTimeoutFlag(cmd, &opts.Timeout, "etcd-timeout", scan.DefaultTimeout, "how long etcd gets to answer one request of the scan")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *asSource {
			if opts.Offline || *current != "" {
				return usage(errors.New("--as-source goes by what the daemon knows, so it takes neither --offline nor --current"))
			}
			return checkAsSource(cmd, control.NewClient(stateDir()), args[0], *output)
		}
		if !opts.Offline && !cluster.options.NamesEtcd() && *current == "" {
			daemon, _ := cluster.inherit(stateDir()) // with no daemon, the check says that it had nothing to compare
			if daemon.Status.PublishedHash != "" {
				*current, opts.Member = daemon.PublishedPath, cmp.Or(opts.Member, daemon.Status.Member)
			}
		}
		c, err := cluster.open()
		if err != nil {
			return err
		}
		defer c.Close()
		if *current != "" {
			opts.Current, err = config.Open(*current)
		} else {
			opts.Current, err = c.Published(args[0])
		}
		if err != nil {
			return fault.Unknown(fmt.Errorf("cannot read the current config: %w", err))
		}
		opts.Hostname, _ = os.Hostname()
		if opts.Current != nil || cmd.Flags().Changed("state-dir") {
			opts.StateDir = stateDir()
		}
		bar := progress.New(cmd.ErrOrStderr(), "checking")
		opts.Path, opts.Progress = args[0], bar.Set
		opts.Etcd, opts.API = c.Etcd, c.API
		opts.Flags = &survey.Flags{Cluster: c}
		result := check.Run(cmd.Context(), opts)
		bar.Done()
		return concludeCheck(cmd, *output, result)
	}
	return cmd
}

func checkAsSource(cmd *cobra.Command, daemon control.Daemon, path string, output format) error {
	data, err := config.ReadFile(path)
	if err != nil {
		return err
	}
	result, err := daemon.Check(cmd.Context(), control.Source{Name: path, Data: data})
	if err != nil {
		return err
	}
	return concludeCheck(cmd, output, result)
}

func concludeCheck(cmd *cobra.Command, output format, result *check.Result) error {
	if err := printResult(cmd, output, result, printCheck); err != nil {
		return err
	}
	return exitFor(result.Verdict)
}

func printCheck(w io.Writer, r *check.Result) {
	line := func(format string, args ...any) { fmt.Fprintln(w, text.Safe(fmt.Sprintf(format, args...))) }
	if r.Verdict == status.True {
		line("yes: %s", r.Message)
	}
	for _, f := range r.Findings {
		line("%s: %s", map[status.Verdict]string{status.False: "no", status.Unknown: "cannot tell"}[f.Verdict], f.Message)
		if f.Hint != "" {
			line("  hint: %s", f.Hint)
		}
	}
	for _, warning := range r.Warnings {
		line("warning: %s", warning)
	}
	if len(r.Added)+len(r.Promoted)+len(r.Dropped)+len(r.Moved) > 0 {
		line("")
	}
	for i, keys := range [][]string{r.Added, r.Promoted, r.Dropped, r.Moved} {
		if len(keys) > 0 {
			line("%-9s %s", []string{"added:", "promoted:", "dropped:", "moved:"}[i], strings.Join(keys, ", "))
		}
	}
	usage := text.Table{{"RESOURCE", "KEY", "OBJECTS", "UNREADABLE"}}
	for _, u := range r.Usage {
		usage.Add(u.Resource, u.Key, text.Number(u.Objects), text.Number(u.Unreadable))
	}
	printSection(w, usage)
	if len(r.Steps) > 0 {
		line("")
		line(`With this file as its source, "keyturn run" would take these steps:`)
	}
	for i, step := range r.Steps {
		line("  %d. %-8s %s", i+1, step.Kind, step.Summary)
	}
}
