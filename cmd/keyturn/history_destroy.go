package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/rotation/destroy"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

type destroyFlags struct {
	key, source, published string
	dryRun, offline        bool
	cluster                *clusterFlags
}

func addDestroyFlags(cmd *cobra.Command) *destroyFlags {
	f := &destroyFlags{}
	cmd.Flags().StringVar(&f.key, "destroy", "", "erase this retired key, as in aescbc/key1")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "with --destroy, only say what it would cost")
	cmd.Flags().StringVar(&f.source, "config", "", "with --destroy and no running daemon, the source")
	cmd.Flags().StringVar(&f.published, "publish", "", "with --destroy and no running daemon, the published file (default: the state directory's own)")
	cmd.Flags().BoolVar(&f.offline, "offline", false, "with --destroy and no etcd to check: you know that nothing stored needs the key")
	f.cluster = addEtcdFlags(cmd)
	return f
}

func (f *destroyFlags) run(cmd *cobra.Command, stateDir string, output format) error {
	opts := destroy.Options{StateDir: stateDir, Source: f.source, Published: cmp.Or(f.published, filepath.Join(stateDir, statedir.OwnPublished))}
	daemon, err := f.cluster.inherit(stateDir)
	if err != nil {
		if _, missing := os.Stat(opts.Published); f.source == "" || missing != nil {
			return fault.Unknown(fault.Rehint(err).WithHint("start it; or pass its --config and --publish"))
		}
	} else {
		opts.Source, opts.Published = daemon.SourcePath, daemon.PublishedPath
		shared, err := control.NewClient(stateDir).Share(cmd.Context(), "")
		if fault.IsUnknown(err) { // any other error means that the daemon does not share
			return err
		}
		opts.Shared = shared.ClusterPath
	}
	cluster, err := f.cluster.open()
	if err != nil {
		return err
	}
	defer cluster.Close()
	opts.Etcd, opts.Manifest = cluster.Etcd, cluster.Manifest
	plan, err := destroy.Prepare(cmd.Context(), f.key, opts)
	if err != nil {
		return err
	}
	printDestroyCost(progressOutput(cmd, output), plan)
	if f.dryRun {
		return printResult(cmd, output, plan, printDestroyed)
	}
	if len(plan.Files) > 0 && !plan.Scanned && !f.offline {
		return fault.Unknown(fault.Errorf("nothing shows that etcd no longer needs %s, and this may be its only copy. Nothing was destroyed", plan.Key).
			WithHint("pass --apiserver-manifest or the API server's etcd flags; or, if you know that nothing is stored under it, --offline"))
	}
	if len(plan.Files) > 0 && !confirmed(cmd, "Destroy it?") {
		return errors.New("nothing was destroyed")
	}
	if err := plan.Apply(time.Now()); err != nil {
		return err
	}
	if err := plan.Unseal(cmd.Context()); err != nil {
		return err
	}
	if !plan.Destroyed && output == formatText {
		return plan.CheckGone()
	}
	return errors.Join(printResult(cmd, output, plan, printDestroyed), plan.CheckGone())
}

// confirmed asks only a person. A script has said what it wants by its flags.
func confirmed(cmd *cobra.Command, question string) bool {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return true
	}
	cmd.PrintErrf("%s Type yes: ", question)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- strings.TrimSpace(line)
	}()
	select {
	case line := <-answer:
		return line == "yes"
	case <-cmd.Context().Done():
		return false
	}
}

func printDestroyCost(w io.Writer, p *destroy.Plan) {
	printWarnings(w, p.Warnings)
	if p.Destroyed {
		return
	}
	when := "until now"
	if !p.NeededUntil.IsZero() {
		when = "until " + p.NeededUntil.UTC().Format(time.RFC3339)
	}
	if !p.NeededFrom.IsZero() {
		when = "from " + p.NeededFrom.UTC().Format(time.RFC3339) + " " + when
	}
	fmt.Fprintf(w, "Any etcd backup taken %s may need %s, and cannot be read without it.\n", when, text.Safe(p.Key))
	fmt.Fprintln(w, `  hint: "keyturn scan --snapshot FILE --no-decrypt" shows the keys that a backup needs`)
	if !p.Scanned {
		fmt.Fprintln(w, "No etcd flags lead to a cluster, so nothing has checked that the cluster no longer needs it, and its sealed records stay.")
	}
	if len(p.Files) > 0 {
		fmt.Fprintf(w, "It is in %s of keyturn's own:\n", text.Count(len(p.Files), "file"))
		printList(w, p.Files, 0)
	}
	if others := slices.DeleteFunc(slices.Clone(p.Others), func(path string) bool { return p.Mounted[path] != "" }); len(others) > 0 {
		fmt.Fprintln(w, "It is in these, which are yours to delete:")
		printList(w, others, 0)
	}
	for _, path := range slices.Sorted(maps.Keys(p.Mounted)) {
		fmt.Fprintf(w, "It is in %s. Do not delete that yet: %s mounts it, and the kubelet would start no API server without it.\n", text.Safe(path), text.Safe(p.Mounted[path]))
		fmt.Fprintln(w, "  hint: empty the file; or first take that volume and its mount out of the manifest, and out of kubeadm's extraVolumes")
	}
}

func printDestroyed(w io.Writer, p *destroy.Plan) {
	switch key := text.Safe(p.Key); {
	case !p.Destroyed:
		fmt.Fprintln(w, "Nothing was changed.")
	case len(p.Files) == 0:
		fmt.Fprintf(w, "%s is destroyed already.\n", key)
	default:
		fmt.Fprintf(w, "Destroyed %s on this machine. Every other member has its own copy, and so has each backup of a state directory.\n", key)
	}
	if p.Unsealed > 0 {
		fmt.Fprintf(w, "Deleted %s from etcd. A member that still has the key seals it again, and earlier snapshots still open with the recovery key.\n", text.Count(p.Unsealed, "sealed record"))
	}
}
