package install

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// UnitPath is where the service's unit goes.
const UnitPath = "/etc/systemd/system/keyturn.service"

//go:embed keyturn.service.in
var unitTemplate string

// Systemd describes a keyturn service. An empty field keeps what an earlier
// installation chose, or else takes its default.
type Systemd struct {
	Common
	Binary, Source, Published, StateDir string
	// ServerUnit or ServerManifest is the file that starts kube-apiserver. With
	// neither, only the unit is written: nothing says which config the server
	// runs, or which CA it trusts.
	ServerUnit, ServerManifest string
	// Dir holds the credentials and, by default, the configs.
	Dir string
	// Args are more flags for "keyturn run". They are merged as mergeFlags says.
	Args []string
	// Share makes the members share one source. A new installation that names the API server does.
	Share *bool

	distribution *distribution
}

// SystemdPlan is a Plan with what it takes to follow it through.
type SystemdPlan struct {
	*Plan
	// Server is the API server, if the options named it.
	Server *staticpod.Manifest
	// ServerFlags are the daemon's flags that the installer has derived.
	ServerFlags []string
	// MakesCredentials is false if the operator provides them. Then RBAC is nil, as it is until there is a source.
	MakesCredentials bool
	RBAC             *RBAC
}

// Plan returns what installs the service. It changes nothing of the API server's.
func (o Systemd) Plan(ctx context.Context) (*SystemdPlan, error) {
	asked := o.Share
	earlier, err := o.recall(host(o.Root))
	if err != nil {
		return nil, err
	}
	if err := o.settle(); err != nil {
		return nil, err
	}
	s := &setup{
		Plan: newPlan(o.Root), tree: tree(o.Dir), sourcePath: o.Source, publishedPath: o.Published, stateDir: o.StateDir,
		common: o.Common, args: o.Args, joining: o.Join, recoveryKey: flagValue(earlier, recoveryFlag),
	}
	s.RunFlags = o.Args
	plan := &SystemdPlan{Plan: s.Plan}
	s.dir(filepath.Dir(o.Source), "for the source")
	s.dir(filepath.Dir(o.Published), "for the published file")
	s.dir(o.StateDir, "for the archive and the control socket")
	if o.namesServer() {
		if err := o.loadServer(s); err != nil {
			return nil, err
		}
	}
	if err := s.settleSharing(o.shares(), asked); err != nil {
		return nil, err
	}
	if err := s.planRecovery(); err != nil {
		return nil, err
	}
	if o.namesServer() {
		err = o.planForServer(ctx, s, plan)
	} else {
		err = o.planWithoutServer(s)
	}
	if err != nil {
		return nil, err
	}
	// Tooling passes --join on every run, so unlike with kubeadm it is no reason to set the files aside.
	if o.Join && s.host.exists(o.Published) {
		s.warn("%s is there already. If this machine has been out of the cluster, its keys may have been retired: "+
			"before the API server starts, stop keyturn, move that file, %s and %s away, and run this again.", o.Published, o.Source, o.StateDir)
	}
	if !s.host.exists(o.Binary) {
		s.warn("%s does not exist. Install keyturn there, or pass --binary.", o.Binary)
	}
	installed, before := s.host.exists(UnitPath), len(s.Changes)
	if err := s.file(UnitPath, "the service", o.unit(s, plan.ServerFlags), 0o644); err != nil {
		return nil, err
	}
	var steps []string
	switch {
	case !installed:
		steps = append(steps, "Run: systemctl daemon-reload && systemctl enable --now keyturn && keyturn wait --for=published")
	case len(s.Changes) > before:
		steps = append(steps, "Run: systemctl daemon-reload && systemctl restart keyturn")
	}
	if !installed || (s.server != nil && !s.serverReadsPublished()) {
		steps = append(steps, o.serverStep())
	}
	if s.awaited {
		steps = append(steps, "Once the API server runs, run this command again, for this member's own RBAC.")
	}
	s.Next = append(steps, s.Next...)
	return plan, nil
}

func (o *Systemd) settle() error {
	o.Binary, o.Dir = cmp.Or(o.Binary, Binary), cmp.Or(o.Dir, defaults.Dir)
	o.Source = cmp.Or(o.Source, tree(o.Dir).source())
	o.Published = cmp.Or(o.Published, tree(o.Dir).published())
	o.StateDir = cmp.Or(o.StateDir, defaults.StateDir)
	if err := cleanPaths(&o.Binary, &o.Dir, &o.Source, &o.Published, &o.StateDir); err != nil {
		return err
	}
	if strings.ContainsAny(o.Binary, `"'\$`) {
		return fault.Wrap(OptionError(fmt.Sprintf("systemd cannot run %s", o.Binary))).
			WithHint("use a path without quotes, backslashes or dollar signs")
	}
	if o.Source == o.Published {
		return errSameFile
	}
	if o.ServerUnit != "" && o.ServerManifest != "" {
		return OptionError("give --apiserver-unit or --apiserver-manifest, not both")
	}
	if !o.namesServer() && (o.Join || o.shares()) {
		return OptionError("--share and --join need --apiserver-unit or --apiserver-manifest")
	}
	return checkText(append([]string{o.ServerUnit}, o.Args...)...)
}

func (o *Systemd) namesServer() bool { return o.ServerUnit != "" || o.ServerManifest != "" }

func (o *Systemd) shares() bool { return *cmp.Or(o.Share, new(o.namesServer())) }

// planWithoutServer refuses what the daemon could not start with, or the installer cannot use.
func (o *Systemd) planWithoutServer(s *setup) error {
	hasEtcd := flagValue(o.Args, "etcd-servers") != "" || flagValue(o.Args, "apiserver-manifest") != ""
	switch {
	case o.Provider != "" || len(o.Resources) > 0:
		return OptionError("--provider and --resources need --apiserver-unit or --apiserver-manifest, without which no source is made")
	case s.sealsKeys() && !hasEtcd:
		return OptionError("keys are sealed inside etcd, so --recovery-key needs --apiserver-unit, --apiserver-manifest, or the cluster flags after --")
	case !s.host.exists(o.Source):
		s.next("Put the source at %s: a copy of the config that the API server runs or, if it has none, \"keyturn init\".", o.Source)
	}
	return nil
}

// planForServer plans what follows from the API server's own flags.
func (o *Systemd) planForServer(ctx context.Context, s *setup, plan *SystemdPlan) (err error) {
	plan.Server = s.server
	flags := slices.Clone(s.clusterFlags)
	if value, _ := s.server.Flag("request-timeout"); o.ServerUnit != "" {
		if timeout, _ := time.ParseDuration(value); timeout > time.Minute {
			flags = append(flags, "--drain="+value)
		}
	}
	flags = slices.DeleteFunc(flags, func(flag string) bool { return flagValue(o.Args, flagName(flag)) != "" })
	if err := s.planConfigs(ctx); err != nil {
		return err
	}
	if flagValue(o.Args, "kubeconfig") == "" {
		plan.MakesCredentials = true
		flags = append(flags, "--kubeconfig="+s.tree.kubeconfig())
		if err := s.planCredentials(); err != nil {
			return err
		}
		if plan.RBAC, err = s.planRBAC(); err != nil {
			return err
		}
	}
	plan.ServerFlags = flags
	return checkText(slices.Concat(flags, s.ownFlags())...)
}

// loadServer reads the API server's settings. The daemon follows a manifest by
// itself, and is given those of a unit as flags.
func (o *Systemd) loadServer(s *setup) (err error) {
	if o.ServerManifest != "" {
		if err := cleanPaths(&o.ServerManifest); err != nil {
			return err
		}
		s.clusterFlags = []string{"--apiserver-manifest=" + o.ServerManifest}
		if s.server, err = s.host.loadManifest(o.ServerManifest); err != nil {
			return err
		}
		return s.host.requireNoTwin(o.ServerManifest, s.server.Pod.Name)
	}
	if s.server, o.distribution, err = s.host.loadUnit(o.ServerUnit); err != nil {
		return err
	}
	s.clusterFlags, err = clusterFlagsOf(s.server)
	return err
}

func clusterFlagsOf(server *staticpod.Manifest) ([]string, error) {
	url, err := server.URL()
	if err != nil {
		return nil, err
	}
	store, err := etcdOf(server)
	if err != nil {
		return nil, err
	}
	flags := slices.Concat(
		optionalFlag("apiserver-url", url),
		optionalFlag("etcd-servers", strings.Join(store.Servers, ",")),
		optionalFlag("etcd-servers-overrides", strings.Join(store.Overrides, ",")),
		optionalFlag("etcd-prefix", store.Prefix),
		optionalFlag("etcd-cafile", store.CAFile),
		optionalFlag("etcd-certfile", store.CertFile),
		optionalFlag("etcd-keyfile", store.KeyFile),
	)
	if gate, ok := server.FeatureGate("KMSv1"); ok {
		flags = append(flags, "--feature-gates=KMSv1="+gate)
	}
	return flags, nil
}

func (s *setup) serverReadsPublished() bool {
	current, _ := s.currentConfig() // planConfigs has passed
	return current == s.publishedPath && s.server.AutoReload()
}

// serverStep says how to put the API server on the published file.
func (o Systemd) serverStep() string {
	if d := o.distribution; d != nil && d.user == "" {
		return fmt.Sprintf(d.step, o.Published)
	} else if d != nil {
		return fmt.Sprintf("Let the API server read its file: %s\n"+d.step, o.grantAccess(d.user), o.Published)
	}
	step := fmt.Sprintf("Then start kube-apiserver with:\n  --%s=%s\n  --%s=true", kubeadm.ConfigFlag, o.Published, kubeadm.ReloadFlag)
	dir := text.ShellWord(filepath.Dir(o.Published))
	if o.ServerManifest != "" {
		step += fmt.Sprintf("\nand with the directory %s mounted at the same path.", dir)
	}
	return step + fmt.Sprintf("\nIf it does not run as root, first: %s", o.grantAccess("ITS_USER"))
}

// grantAccess returns the command that lets a user read the published file.
func (o Systemd) grantAccess(user string) string {
	command := "chown -R " + text.ShellLine(user, filepath.Dir(o.Published))
	if within(o.Published, o.Dir) { // the installer makes these two for root alone
		command += " && chmod o+x " + text.ShellLine(filepath.Dir(o.Dir), o.Dir)
	}
	return command
}

func (o Systemd) unit(s *setup, serverFlags []string) []byte {
	var command []string
	// recall tells the operator's flags by their following --state-dir.
	files := []string{"--config=" + o.Source, "--publish=" + o.Published}
	for _, arg := range slices.Concat(files, serverFlags, s.ownFlags(), []string{"--state-dir=" + o.StateDir}, o.Args) {
		command = append(command, unitWord(strings.ReplaceAll(arg, "$", "$$")))
	}
	writable := "ReadWritePaths=" + unitWord(filepath.Dir(o.Published))
	if s.writesSource() {
		writable += " " + unitWord(filepath.Dir(o.Source))
	}
	if s.clientCA != "" {
		writable += " " + unitWord(filepath.Dir(s.tree.certificate()))
	}
	var server string
	if o.ServerUnit != "" {
		server = "\n" + serverUnitSetting + "=" + unitWord(o.ServerUnit)
	}
	if o.StateDir == defaults.StateDir {
		writable += "\nStateDirectory=keyturn\nStateDirectoryMode=0700"
	} else {
		writable += " " + unitWord(o.StateDir)
	}
	return []byte(strings.NewReplacer(
		"@COMMAND@", unitWord(o.Binary)+" run \\\n    "+strings.Join(command, " \\\n    "),
		"@SERVER@", server,
		"@WRITABLE@", writable,
	).Replace(unitTemplate))
}

// unitWord makes s one literal word of a unit file's setting.
func unitWord(s string) string {
	s = strings.ReplaceAll(s, "%", "%%")
	if text.ShellWord(s) == s { // what a shell takes unquoted, systemd does too
		return s
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s) + `"`
}
