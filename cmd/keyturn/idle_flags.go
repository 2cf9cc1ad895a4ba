package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// fromEnvironment is the annotation of a flag that a KEYTURN_ variable has set. One
// variable serves every command, so such a flag is never refused as idle.
const fromEnvironment = "keyturn-from-environment"

// idleRule names flags that cannot take effect in some case. Accepting one would
// let the operator believe that it had.
type idleRule struct {
	// flags are names, separated by spaces.
	flags string
	// when puts applies into words that follow "has no effect".
	when    string
	applies func(*pflag.FlagSet) bool
}

// hasValue is false for a flag that was left out, emptied or turned off.
func hasValue(flags *pflag.FlagSet, name string) bool {
	f := flags.Lookup(name)
	return f != nil && f.Changed && f.Value.String() != "" && f.Value.String() != "false"
}

// without makes flags idle unless one of the needed ones is given.
func without(needed, flags string) idleRule {
	names := strings.Fields(needed)
	return idleRule{flags, "without --" + strings.Join(names, " or --"), func(set *pflag.FlagSet) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return hasValue(set, name) })
	}}
}

// beside makes flags idle when another is given, which is written as "name" or "name=value".
func beside(other, flags string) idleRule {
	name, value, exact := strings.Cut(other, "=")
	return idleRule{flags, "with --" + other, func(set *pflag.FlagSet) bool {
		return hasValue(set, name) && (!exact || set.Lookup(name).Value.String() == value)
	}}
}

// idleRules returns a command's rules. A preview, such as --dry-run, takes the flags of the run that it previews.
func idleRules(command string) []idleRule {
	const (
		anEtcd     = "etcd-servers apiserver-manifest"
		etcdPlaces = "etcd-prefix etcd-servers-overrides"
		etcdAccess = "etcd-cafile etcd-certfile etcd-keyfile"
		etcd       = "etcd-servers " + etcdPlaces + " " + etcdAccess
		server     = "kubeconfig apiserver-url"
		kubelet    = "kubelet-healthz-address kubelet-healthz-port"
		ofRestart  = "node-name component from-hash"
		noDaemon   = "apiserver-manifest pod-selector " + server + " " + kubelet + " " + ofRestart
		canaries   = "ignore-preflight-errors canary-namespace canary-job-image canary-job-timeout"
	)
	// A command that takes its etcd from the daemon takes these from there too.
	ownEtcd := without(anEtcd, etcdPlaces)
	job := without("canary-job-image", "canary-job-timeout")
	return map[string][]idleRule{
		"run": {
			without(anEtcd, "scan-interval rewrite-concurrency rewrite-qps rotate-window"), without("rotate-every", "rotate-keep"),
			beside("etcd-servers", "single-server"), beside("apiserver-manifest", "single-server"), without("publish", "single-server"),
			{"rotate-window", "without --rotate-every or --auto-scrub", func(set *pflag.FlagSet) bool {
				return !hasValue(set, "rotate-every") && set.Lookup("auto-scrub").Value.String() == "false"
			}},
		},
		"install kubeadm": {
			without("join", "cert-dir"), without("wait", kubelet),
			beside("remove", "layout image image-file cri-socket listen mount provider resources recovery-key share"),
		},
		"check": {
			beside("as-source", "apiserver-manifest member-name etcd-timeout "+etcd+" "+server),
			beside("offline", "member-name etcd-timeout "+etcd+" "+server), ownEtcd,
		},
		"extract":   {beside("list", "config state-dir")},
		"history":   {without("destroy", "dry-run config publish offline apiserver-manifest "+etcd), ownEtcd},
		"preflight": {beside("publish", "config"), job, ownEtcd},
		"recover":   {beside("snapshot", "etcd-servers-overrides "+etcdAccess), without("snapshot keys-from", "max-unpacked")},
		"report":    {ownEtcd},
		"rewrite":   {without("config", "publish"), ownEtcd},
		"rotate":    {beside("abandon", "provider keep config if-older-than recovery-key kubeconfig timeout "+canaries), job},
		"scan": {
			beside("snapshot", "etcd-servers-overrides etcd-timeout "+etcdAccess+" "+server),
			without("snapshot keys-from", "max-unpacked"), without("snapshot "+anEtcd, etcdPlaces),
		},
		"scrub":  {ownEtcd},
		"share":  {without("take", "timeout")},
		"status": {without("remote", "kubeconfig"), beside("remote", "state-dir")},
		"wait": {
			beside("for=published", noDaemon), beside("for=live", noDaemon), beside("for=rewritten", noDaemon),
			beside("for=control-plane", "state-dir "+ofRestart), beside("for=restart", "state-dir pod-selector "+kubelet),
		},
	}[command]
}

// refuseIdleFlags fails for the first flag on the command line that cannot take effect.
func refuseIdleFlags(cmd *cobra.Command) error {
	flags := cmd.Flags()
	for _, rule := range idleRules(strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" ")) {
		for name := range strings.FieldsSeq(rule.flags) {
			if isTyped(flags, name) && rule.applies(flags) {
				return fmt.Errorf("--%s has no effect %s", name, rule.when)
			}
		}
	}
	return nil
}

// isTyped reports whether the command line itself gives a flag a value.
func isTyped(flags *pflag.FlagSet, name string) bool {
	return hasValue(flags, name) && flags.Lookup(name).Annotations[fromEnvironment] == nil
}
