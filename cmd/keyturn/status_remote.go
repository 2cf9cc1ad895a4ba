package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keyturn-project/keyturn/internal/daemon/announce"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

type remoteFlags struct {
	wanted     bool
	kubeconfig string
}

func addRemoteFlags(cmd *cobra.Command) *remoteFlags {
	f := &remoteFlags{}
	cmd.Flags().BoolVar(&f.wanted, "remote", false, "read what every member has written to kube-system, and ask no daemon")
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "with --remote, credentials for the API server (default: $KUBECONFIG, else ~/.kube/config)")
	return f
}

func (f *remoteFlags) run(cmd *cobra.Command, output format, verdict bool) error {
	api, err := apiserver.New(apiserver.Config{Kubeconfig: cmp.Or(f.kubeconfig, clientcmd.NewDefaultClientConfigLoadingRules().GetDefaultFilename())})
	if err != nil {
		return usage(err)
	}
	defer api.Close()
	cluster, err := announce.Read(cmd.Context(), api, time.Now())
	if err != nil {
		return err
	}
	if err := printResult(cmd, output, cluster, printRemoteStatus); err != nil || !verdict {
		return err
	}
	return exitFor(status.Worst(cluster.Members, func(m announce.Member) status.Verdict {
		if m.Stale || (len(cluster.Warnings) > 0 && m.Verdict() == status.True) {
			return status.Unknown
		}
		return m.Verdict()
	}))
}

func printRemoteStatus(w io.Writer, c *announce.Cluster) {
	table := text.Table{{"MEMBER", "PHASE", "SOURCE", "PUBLISHED", "LIVE", "WRITE KEY", "UPDATED"}}
	for _, m := range c.Members {
		phase := string(m.Phase)
		if m.Stale {
			phase = "stale (was " + phase + ")"
		}
		table.Add(m.Member, phase, hashOrDash(m.SourceHash), hashOrDash(m.PublishedHash), hashOrDash(m.LiveHash),
			describeWriteKeys(m.WriteKeys), duration.HumanDuration(max(0, time.Since(m.Updated)))+" ago")
	}
	table.Print(w)
	for _, m := range c.Members {
		name := text.Safe(m.Member)
		if m.Stale {
			fmt.Fprintf(w, "\n%s has stopped writing its status: its keyturn or its API server is down, or it lacks the right.\n", name)
			fmt.Fprintf(w, "  hint: if it is gone for good, kubectl -n kube-system delete configmap %s\n", announce.ConfigMapName(m.Member))
			continue
		}
		if m.Phase != status.InSync {
			fmt.Fprintf(w, "\n%s: %s\n", name, text.SafeLines(describeCause(m.Cause)))
		}
		for _, warning := range m.Warnings {
			fmt.Fprintf(w, "warning: %s: %s\n", name, continued(warning))
		}
	}
	printWarnings(w, c.Warnings)
}
