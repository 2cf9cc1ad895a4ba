package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/command/install"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/kube/readiness"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

type installKubeadm struct {
	*installFlags
	options    install.Kubeadm
	node       *nodeFlags
	kubeconfig string
	criSocket  string
	imageFile  string
	wait       bool
	timeout    time.Duration

	// admin and runtime are nil where they are out of reach.
	admin   *apiserver.Client
	runtime *install.Runtime
}

func newInstallKubeadmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kubeadm [flags] [-- FLAGS FOR RUN]",
		Short: "Run keyturn beside kubeadm's kube-apiserver",
		Long: `Run keyturn beside this machine's kube-apiserver, in a static Pod of its own. Without
--apply it only shows a diff. The first --apply restarts the API server, so do one
machine at a time.

The API server's encryption config is adopted unchanged. If there is none, the first
machine makes one, and the others fetch it. To make one, it needs --recovery-key. Once
every machine is installed, the server's flags are recorded in kubeadm's
ClusterConfiguration, so that upgrades keep them.

Run it again to upgrade keyturn, to change a choice, or after adding a resource or a
KMS to the source. It keeps the choices of the earlier run, and merges the flags after
-- with the earlier ones. To drop the earlier flags, write -- twice before the new
ones, or once with nothing after it.`,
		Example: `  keyturn install kubeadm --recovery-key recovery.key.pub --image-file keyturn_*_image.tar --apply --wait
  keyturn install kubeadm --apply --wait -- --rotate-every=90d
  keyturn install kubeadm --join --recovery-key recovery.key.pub --apply    # before "kubeadm join"`,
		Args: runFlagsAfterDash("config", "publish", "state-dir", "listen", "apiserver-manifest", "kubeconfig", "recovery-key", "client-ca-file"),
	}
	i := &installKubeadm{node: addNodeFlags(cmd)}
	flags, o := cmd.Flags(), &i.options
	i.installFlags = addInstallFlags(cmd, &o.Common)
	flags.StringVar((*string)(&o.Layout), "layout", "", "where keyturn runs: pod or sidecar (default: pod, or as it is installed)")
	flags.StringVar(&o.Manifest, "apiserver-manifest", defaults.Manifest, "kube-apiserver's static Pod")
	flags.StringVar(&o.Patches, "patches", defaults.Patches, "kubeadm's directory of patches")
	flags.StringVar(&o.Dir, "dir", "", "where to keep the published file, credentials and backups (default "+defaults.Dir+")")
	flags.StringVar(&o.Source, "config", "", "the source (default: the API server's config, else DIR/source/encryption.yaml)")
	flags.StringVar(&o.StateDir, "state-dir", "", "the daemon's state directory (default "+defaults.StateDir+")")
	flags.StringVar(&o.Listen, "listen", "", "keyturn's address for probes and metrics (default "+defaults.Listen+")")
	flags.StringVar(&o.Image, "image", "", "keyturn's image (default: this version's, as imported from its tarball)")
	flags.StringVar(&i.imageFile, "image-file", "", "this release's image tarball, to import if the container runtime lacks the image")
	flags.StringVar(&i.criSocket, "cri-socket", "", "the container runtime, to check for the image; empty skips the check (default: CRI-O's, cri-dockerd's or containerd's)")
	flags.StringArrayVar(&o.Mounts, "mount", nil, "another directory for keyturn to read; may be repeated, and replaces the earlier ones")
	flags.StringVar(&o.CertDir, "cert-dir", defaults.CertDir, "with --join, the cluster's certificatesDir")
	flags.BoolVar(&o.Remove, "remove", false, "take keyturn out; the API server stays on the published file")
	flags.StringVar(&i.kubeconfig, "kubeconfig", defaults.AdminKubeconfig,
		"an administrator's credentials, for the RBAC, the ClusterConfiguration and --wait; those are left to you if this is empty, or if you give --root without it")
	flags.BoolVar(&i.wait, "wait", false, "with --apply, wait until the Pods have restarted and the control plane is healthy")
	flags.DurationVar(&i.timeout, "timeout", 5*time.Minute, "how long to wait; 0 for no limit")
	cmd.RunE = i.run
	return cmd
}

func (i *installKubeadm) run(cmd *cobra.Command, args []string) error {
	if err := i.settle(cmd); err != nil {
		return usage(err)
	}
	o := i.options
	var err error
	if o.Share, err = i.complete(cmd, &o.Common); err != nil {
		return err
	}
	o.Version, o.Args = currentVersion(), afterDash(cmd, args)
	o.Offline = !i.apply || i.kubeconfig == ""
	ctx, cancel := withOptionalTimeout(cmd.Context(), i.timeout)
	defer cancel()

	report := installReport{Plan: &install.Plan{Changes: []install.Change{}}, Applied: i.apply}
	var stages [][]readiness.Check
	defer i.disconnect()
	for {
		plan, err := o.Plan(ctx)
		if err != nil {
			return planError(err)
		}
		if err := i.refuseIdle(plan); err != nil {
			return err
		}
		if stages, err = i.carryOut(ctx, cmd, plan); err != nil {
			return err
		}
		report.Append(plan.Plan)
		if !plan.Partial || !i.apply {
			break
		}
		o.Continued = true
	}
	if report.Components, err = i.await(ctx, cmd, stages); err != nil && *i.output == formatText {
		return err
	}
	return errors.Join(i.showOutcome(cmd, report), err)
}

// refuseIdle fails for a flag that only the machine's state shows to have no effect.
func (i *installKubeadm) refuseIdle(plan *install.KubeadmPlan) error {
	switch {
	case i.options.Remove:
		return nil
	case plan.Joining && i.wait:
		return usage(errors.New(`--wait has no effect before "kubeadm join": there is no control plane here yet`))
	}
	return checkRunFlags(plan.Plan, "--apiserver-manifest="+i.options.Manifest)
}

// await waits for each stage in turn. A summary names only the checks that fail.
func (i *installKubeadm) await(ctx context.Context, cmd *cobra.Command, stages [][]readiness.Check) (results []readiness.Result, err error) {
	if len(stages) == 0 {
		return nil, nil
	}
	out := progressOutput(cmd, *i.output)
	fmt.Fprintln(out, "Waiting until the control plane and keyturn are healthy.")
	for _, checks := range stages {
		results = append(results, readiness.Wait(ctx, checks, func(r readiness.Result) {
			if !r.OK || !i.brief() {
				printComponent(out, r)
			}
		})...)
		if !allPass(results) {
			return results, fault.Errorf("the changes were made, but the control plane has not come back").
				WithHint(`"keyturn install kubeadm --remove --apply" takes keyturn out and keeps the keys`)
		}
	}
	return results, nil
}

// settle completes and checks the flags for the cluster and the container runtime. With
// --root they have no default, as the defaults would lead to this machine's own.
func (i *installKubeadm) settle(cmd *cobra.Command) error {
	if i.options.Root != "" && !cmd.Flags().Changed("kubeconfig") {
		i.kubeconfig = ""
	}
	if i.options.Root == "" && !cmd.Flags().Changed("cri-socket") {
		i.criSocket = install.FindRuntime()
	}
	switch {
	case i.wait && (!i.apply || i.kubeconfig == ""):
		return errors.New("--wait needs --apply and --kubeconfig")
	case i.options.Remove && cmd.ArgsLenAtDash() == 0:
		return errors.New("the flags after -- have no effect with --remove")
	case i.imageFile == "":
		return nil
	case i.options.Image != "":
		return errors.New("give --image or --image-file, not both")
	case i.criSocket == "":
		return errors.New("--image-file needs a container runtime to import into: name it with --cri-socket")
	}
	if _, err := os.Stat(i.imageFile); err != nil {
		return fmt.Errorf("--image-file: %w", err)
	}
	i.options.Image = install.ImageName(currentVersion()) // and not one that an earlier run chose
	return nil
}

// carryOut completes a plan from the runtime and the cluster, shows it, and with
// --apply applies it. It returns what to wait for afterwards, in stages.
func (i *installKubeadm) carryOut(ctx context.Context, cmd *cobra.Command, plan *install.KubeadmPlan) ([][]readiness.Check, error) {
	for _, err := range []error{i.checkImage(ctx, plan), i.record(ctx, plan)} {
		if err != nil && i.apply {
			return nil, err
		}
		if err != nil { // the diff is still worth showing
			plan.Warnings = append(plan.Warnings, err.Error())
		}
	}
	i.showChanges(cmd, plan.Plan)
	if !i.apply {
		return nil, nil
	}
	stages, err := i.prepare(ctx, cmd, plan)
	if err != nil {
		return nil, err
	}
	return stages, plan.Apply(ctx)
}

func (i *installKubeadm) disconnect() {
	if i.admin != nil {
		i.admin.Close()
	}
	if i.runtime != nil {
		i.runtime.Close()
	}
}

func (i *installKubeadm) checkImage(ctx context.Context, plan *install.KubeadmPlan) (err error) {
	if plan.Image == "" {
		return nil
	}
	if i.criSocket == "" {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("No container runtime was asked for the image %s. Without it, keyturn does not start.", plan.Image))
		return nil
	}
	if i.runtime == nil {
		if i.runtime, err = install.DialRuntime(ctx, strings.TrimPrefix(i.criSocket, "unix://")); err != nil {
			return err
		}
	}
	switch {
	case i.imageFile == "":
		return i.runtime.Check(ctx, plan.Image)
	case i.apply:
		return i.runtime.Import(ctx, plan.Image, i.imageFile)
	}
	return nil
}

// record connects to the API server, and plans the change of the ClusterConfiguration.
func (i *installKubeadm) record(ctx context.Context, plan *install.KubeadmPlan) (err error) {
	if plan.Joining || plan.Partial {
		return nil
	}
	if i.kubeconfig != "" {
		i.admin, err = connect.APIServer(plan.Manifest, i.kubeconfig, "")
		if err != nil && (!i.options.Remove || i.wait) {
			return usage(err)
		}
	}
	switch {
	case i.options.Remove:
		if i.admin != nil {
			plan.WarnIfUnrecorded(ctx, i.admin)
		}
	case i.options.Root != "":
		plan.Unrecorded("--root changes only files")
	case i.admin == nil:
		plan.Unrecorded("there is no --kubeconfig")
	default:
		node := i.node.mirrorPod(nil, "").Node
		if err := plan.RequireFirstKey(ctx, i.admin, node); err != nil {
			return err
		}
		if err := plan.Record(ctx, i.admin, node); err != nil {
			return fault.Unknown(fault.Errorf("cannot read kubeadm's ClusterConfiguration: %w", err).
				WithHint(install.WhileServerIsDown))
		}
	}
	return nil
}

// prepare does what must come before the manifests change.
func (i *installKubeadm) prepare(ctx context.Context, cmd *cobra.Command, plan *install.KubeadmPlan) (stages [][]readiness.Check, err error) {
	if i.wait && !plan.Joining && !plan.Partial {
		if stages, err = i.stages(ctx, plan); err != nil {
			return nil, fault.Unknown(fmt.Errorf("nothing was changed, because --wait could not be honoured: %w", err))
		}
	}
	if i.runtime != nil {
		warning, err := i.runtime.PullOrPin(ctx, plan.Image)
		if err != nil {
			return nil, err
		}
		if warning != "" {
			plan.Warnings = append(plan.Warnings, warning)
			cmd.PrintErrln("warning:", continued(warning))
		}
	}
	return stages, grant(ctx, cmd, plan.Plan, plan.RBAC, i.admin)
}

// stages returns what --wait waits for: first that the Pods have changed, then that they
// are healthy. Asked at once, the old Pods would pass the health checks.
func (i *installKubeadm) stages(ctx context.Context, plan *install.KubeadmPlan) ([][]readiness.Check, error) {
	healthy, err := readiness.Machine{APIServer: plan.Manifest, API: i.admin, Kubelet: i.node.kubelet()}.Checks()
	if err != nil {
		return nil, err
	}
	if plan.Probe != "" {
		healthy = append(healthy, readiness.Keyturn(plan.Probe))
	}
	if !plan.Restarts && plan.OwnPod == "" {
		return [][]readiness.Check{healthy}, nil
	}
	server, own := i.node.mirrorPod(i.admin, plan.Manifest.Pod.Name), i.node.mirrorPod(i.admin, install.Name)
	serverHash, serverErr := server.AwaitHash(ctx, plan.Manifest.Pod)
	var ownHash string
	var ownErr error
	if plan.EarlierPod != nil {
		ownHash, ownErr = own.AwaitHash(ctx, plan.EarlierPod)
	}
	if errors.Is(ownErr, readiness.ErrNoPod) {
		ownErr = nil
	}
	var changed []readiness.Check
	if plan.Restarts {
		changed = append(changed, server.Restarted(serverHash))
	}
	switch plan.OwnPod {
	case install.Create, install.Update:
		changed = append(changed, own.Restarted(ownHash))
	case install.Delete:
		changed = append(changed, own.Gone())
	}
	return [][]readiness.Check{changed, healthy}, cmp.Or(serverErr, ownErr)
}
