package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// clusterFlag is the annotation of the flags that say how to reach etcd and the API server.
const clusterFlag = "keyturn-cluster-flag"

// arrangeHelp lists the cluster flags apart, so that they do not bury a command's own.
func arrangeHelp(root *cobra.Command) {
	template, printUsage := root.UsageTemplate(), root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		own, cluster := splitFlags(cmd)
		flags := own.FlagUsages()
		if cluster.HasFlags() {
			flags += "\nCluster Flags:\n" + cluster.FlagUsages()
		}
		cmd.SetUsageTemplate(strings.Replace(template, ".LocalFlags.FlagUsages", strconv.Quote(flags), 1))
		return printUsage(cmd)
	})
}

func splitFlags(cmd *cobra.Command) (own, cluster *pflag.FlagSet) {
	own, cluster = &pflag.FlagSet{SortFlags: true}, &pflag.FlagSet{SortFlags: true}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if _, marked := flag.Annotations[clusterFlag]; marked {
			cluster.AddFlag(flag)
		} else {
			own.AddFlag(flag)
		}
	})
	return own, cluster
}

// hintAtUsage shows how to write a command that was given the wrong arguments, of
// which cobra tells only the number.
func hintAtUsage(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		hintAtUsage(sub)
	}
	validate := cmd.Args
	if validate == nil || cmd.HasSubCommands() {
		return
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		err := validate(cmd, args)
		if err == nil || errors.As(err, new(*fault.Hinted)) {
			return err
		}
		return fault.Wrap(err).WithHint("write it as: %s", cmd.UseLine())
	}
}
