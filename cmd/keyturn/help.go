package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// clusterFlag is the annotation of the flags that say how to reach etcd and the API server.
const clusterFlag = "keyturn-cluster-flag"

// arrangeHelp lists the cluster flags apart, so that they do not bury a command's own.
func arrangeHelp(root *cobra.Command) {
	cobra.AddTemplateFunc("describeFlags", func(cmd *cobra.Command) string {
		own, cluster := splitFlags(cmd)
		if !cluster.HasFlags() {
			return own.FlagUsages()
		}
		return own.FlagUsages() + "\nCluster Flags:\n" + cluster.FlagUsages()
	})
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), ".LocalFlags.FlagUsages", "describeFlags .", 1))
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
