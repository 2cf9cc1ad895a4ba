package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/kube/readiness"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// nodeFlags describe this machine's kubelet.
type nodeFlags struct {
	name    string
	address net.IP
	port    uint16
}

func addNodeFlags(cmd *cobra.Command) *nodeFlags {
	n := &nodeFlags{}
	flags := cmd.Flags()
	flags.StringVar(&n.name, "node-name", "", "this machine's Node, which names its mirror Pods (default: the host name)")
	flags.IPVar(&n.address, "kubelet-healthz-address", net.IPv4(127, 0, 0, 1), "the kubelet's healthzBindAddress")
	flags.Uint16Var(&n.port, "kubelet-healthz-port", 10248, "the kubelet's healthzPort; 0 skips the kubelet")
	return n
}

func (n *nodeFlags) kubelet() netip.AddrPort {
	addr, _ := netip.AddrFromSlice(n.address)
	return netip.AddrPortFrom(addr.Unmap(), n.port)
}

func (n *nodeFlags) mirrorPod(api *apiserver.Client, component string) readiness.MirrorPod {
	hostname, _ := os.Hostname()
	return readiness.MirrorPod{API: api, Component: component, Node: cmp.Or(n.name, hostname)}
}

// controlPlaneWait is the part of "wait" that needs no daemon.
type controlPlaneWait struct {
	node                *nodeFlags
	cluster             *clusterFlags
	selectors           []string
	component, fromHash string
}

func addControlPlaneWaitFlags(cmd *cobra.Command) *controlPlaneWait {
	w := &controlPlaneWait{node: addNodeFlags(cmd), cluster: addManifestFlag(cmd)}
	w.cluster.addServerFlags()
	flags := cmd.Flags()
	flags.StringArrayVar(&w.selectors, "pod-selector", nil, "with --for=control-plane, also wait until the kube-system Pods with these labels are Running")
	flags.StringVar(&w.component, "component", "kube-apiserver", "with --for=restart, the static Pod to watch")
	flags.StringVar(&w.fromHash, "from-hash", "", "with --for=restart, the mirror Pod's kubernetes.io/config.hash before the change (default: what it is now)")
	return w
}

// run waits for "control-plane" or "restart" until ctx ends.
func (w *controlPlaneWait) run(ctx context.Context, cmd *cobra.Command, what string, output format) error {
	o := w.cluster.options
	if o.Kubeconfig == "" && (what == "restart" || len(w.selectors) > 0 || o.APIServerURL != "") {
		return usage(errors.New("--for=restart, --pod-selector and --apiserver-url need --kubeconfig"))
	}
	machine := readiness.Machine{Kubelet: w.node.kubelet()}
	var err error
	if what != "restart" || o.Manifest != "" {
		if machine.APIServer, err = staticpod.Read(cmp.Or(o.Manifest, defaults.Manifest)); err != nil {
			return usage(fmt.Errorf("--apiserver-manifest: %w", err))
		}
	}
	if o.Kubeconfig != "" {
		if machine.API, err = connect.APIServer(machine.APIServer, o.Kubeconfig, o.APIServerURL); err != nil {
			return usage(err)
		}
		defer machine.API.Close()
	}
	var checks []readiness.Check
	if what == "restart" {
		checks, err = w.restartChecks(ctx, cmd, machine.API)
	} else {
		checks, err = w.componentChecks(machine)
	}
	if err != nil {
		return err
	}
	results := readiness.Wait(ctx, checks, func(r readiness.Result) { printComponent(progressOutput(cmd, output), r) })
	report := struct {
		OK         bool               `json:"ok"`
		Components []readiness.Result `json:"components"`
	}{allPass(results), results}
	if output == formatJSON {
		err = printJSON(cmd.OutOrStdout(), report)
	}
	if err == nil && !report.OK {
		return exitFor(status.False)
	}
	return err
}

func (w *controlPlaneWait) componentChecks(machine readiness.Machine) ([]readiness.Check, error) {
	checks, err := machine.Checks()
	if err != nil {
		return nil, usage(err)
	}
	for _, selector := range w.selectors {
		if _, err := labels.Parse(selector); err != nil {
			return nil, usage(fmt.Errorf("--pod-selector: %w", err))
		}
		checks = append(checks, readiness.Pods(machine.API, selector))
	}
	return checks, nil
}

func (w *controlPlaneWait) restartChecks(ctx context.Context, cmd *cobra.Command, api *apiserver.Client) ([]readiness.Check, error) {
	pod, previous := w.node.mirrorPod(api, w.component), w.fromHash
	if previous == "" {
		var err error
		if previous, err = pod.Hash(ctx); err != nil {
			return nil, fault.Unknown(fault.Wrap(err).WithHint("if the restart has already begun, pass the earlier hash with --from-hash"))
		}
	}
	cmd.PrintErrln(text.Safe(fmt.Sprintf("Waiting for the hash of %s to change from %s.", pod.Name(), previous)))
	return []readiness.Check{pod.Restarted(previous)}, nil
}

// progressOutput keeps lines of progress out of JSON.
func progressOutput(cmd *cobra.Command, output format) io.Writer {
	if output == formatJSON {
		return cmd.ErrOrStderr()
	}
	return cmd.OutOrStdout()
}

func allPass(results []readiness.Result) bool {
	return !slices.ContainsFunc(results, func(r readiness.Result) bool { return !r.OK })
}

func printComponent(w io.Writer, r readiness.Result) {
	verdict := "ok"
	if !r.OK {
		verdict = "FAILED"
	}
	fmt.Fprintf(w, "%-6s %-23s %s (%.1fs)\n", verdict, r.Name, text.Safe(r.Target), r.Seconds)
	if r.OK {
		return
	}
	fmt.Fprintf(w, "  last error: %s\n", strings.ReplaceAll(text.SafeLines(r.Error), "\n", "\n  "))
	for _, command := range r.Next {
		fmt.Fprintf(w, "  try: %s\n", text.Safe(command))
	}
}
