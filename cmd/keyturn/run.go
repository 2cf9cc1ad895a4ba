package main

import (
	"cmp"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/daemon"
	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/statedir"
)

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run --config SOURCE [--publish FILE]",
		Short: "Run the daemon, which takes the API server to your config",
		Long: `Watch the source, which you edit, and replace the published file, which the API
server reads, by steps in which every stored object stays readable. With the cluster
flags, each step is proved against etcd and confirmed on this machine's API server.
Without them keyturn cannot see other API servers, so with --publish it only adds
readers, unless --single-server says that there are none. Dropping a key then takes
an approval.

SIGHUP makes it look again at once. SIGTERM stops it; the published file stays.`,
		Example: "  keyturn run --config source/encryption.yaml --publish live/encryption.yaml \\\n" +
			"    --apiserver-manifest /etc/kubernetes/manifests/kube-apiserver.yaml --kubeconfig /etc/kubernetes/admin.conf",
		Args: cobra.NoArgs,
	}
	cfg := daemon.Config{Version: currentVersion()}
	clusterFlags, stateDir := addClusterFlags(cmd), addStateDirFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&cfg.Source, "config", "", "the source: the config that you want (required)")
	flags.StringVar(&cfg.Publish, "publish", "", "the file that the API server reads (default: the manifest's, else one in the state directory)")
	flags.BoolVar(&cfg.SingleServer, "single-server", false, "with --publish and no etcd flags: say that the cluster has no other API server; ignored if keyturn has seen a peer")
	flags.StringVar(&cfg.Listen, "listen", defaults.Listen, "address for /livez, /readyz, /healthz, /status and /metrics")
	flags.StringVar(&cfg.MemberName, "member-name", "", "this machine's name in the ledger (default: the host name)")
	flags.DurationVar(&cfg.Drain, "drain", time.Minute, "how long a write may be in flight: at least the API server's --request-timeout")
	flags.DurationVar(&cfg.ScanInterval, "scan-interval", time.Hour, "time between scans that decrypt every object, for the conditions and the metrics; 0 for none")
	flags.DurationVar(&cfg.KMSProbeInterval, "kms-probe-interval", time.Minute, "time between checks of a healthy KMS provider; a plugin that ends is seen at once")
	flags.BoolVar(&cfg.AutoRewrite, "auto-rewrite", true, "with etcd flags: move stale objects to the write key without being asked")
	flags.BoolVar(&cfg.AutoScrub, "auto-scrub", true, "with etcd flags: defragment etcd after objects have left plaintext or a revoked key, where that is safe")
	flags.IntVar(&cfg.RewriteConcurrency, "rewrite-concurrency", 0, "most objects in flight in the daemon's rewrites (default: as many as the API server takes without slowing)")
	flags.Float64Var(&cfg.RewriteQPS, "rewrite-qps", 0, "most requests a second in the daemon's rewrites (default: no limit)")
	secretFiles := flags.StringArray("share-secret", nil, "share one source with the members that hold this `file`, such as sa.key; if it is repeated, the first signs and any is accepted")
	flags.Var((*age)(&cfg.Schedule.Every), "rotate-every", "rotate the keys when they are this old, as in 90d (default: never)")
	flags.Var(&cfg.Schedule.Window, "rotate-window", `the minutes in which a scheduled rotation may start, in UTC, as in "* 2-4 * * SAT" (default: any)`)
	flags.IntVar(&cfg.Schedule.Keep, "rotate-keep", 1, "how many previous keys stay readable after a scheduled rotation")
	recoveryKeys := addRecoveryKeyFlag(cmd)
	flags.StringVar(&cfg.ClientCA, "client-ca-file", "", "renew the kubeconfig's certificate, as the user keyturn, with this CA and the key beside it; the installer sets this")
	hooksFile := flags.String("hooks", "", "file of commands and requests to run around each step")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		reload := make(chan os.Signal, 1)
		signal.Notify(reload, syscall.SIGHUP)
		cfg.Reload, cfg.StateDir = reload, stateDir()
		for _, path := range *secretFiles {
			secret, err := share.ReadSecret(path)
			if err != nil {
				return usage(fmt.Errorf("--share-secret: %w", err))
			}
			cfg.ShareSecrets = append(cfg.ShareSecrets, secret)
		}
		if cfg.Recovery, err = recoveryKeys(); err != nil {
			return err
		}
		if cfg.MemberName == "" {
			cfg.MemberName, _ = os.Hostname() // Validate reports an empty name
		}
		clusterFlags.options.ManifestCopy = filepath.Join(cfg.StateDir, statedir.ManifestCopy)
		// The reloader's transformers dial each KMS endpoint as it is written, so the daemon
		// keeps the context from before open, which follows no mounts.
		ctx := cmd.Context()
		if cfg.Cluster, err = clusterFlags.open(); err != nil {
			return err
		}
		defer cfg.Cluster.Close()
		if cfg.Cluster.Etcd == nil { // Validate refuses only what was asked for
			cfg.AutoRewrite = cfg.AutoRewrite && flags.Changed("auto-rewrite")
			cfg.AutoScrub = cfg.AutoScrub && flags.Changed("auto-scrub")
		}
		var ports func(string) (int, bool)
		if m := cfg.Cluster.Manifest; m != nil {
			ports = m.NamedPort
			if err := cfg.FollowManifest(flags.Changed("drain")); err != nil {
				return usage(err)
			}
		}
		if cfg.Hooks, err = hooks.Load(*hooksFile, ports); err != nil {
			return usage(fmt.Errorf("--hooks: %w", err))
		}
		if err := cfg.Validate(); err != nil {
			return usage(err)
		}
		return daemon.Run(ctx, cfg)
	}
	return cmd
}

// addStateDirFlag returns a function that gives the directory once the flags are parsed.
func addStateDirFlag(cmd *cobra.Command) func() string {
	dir := cmd.PersistentFlags().String("state-dir", "", "the daemon's state directory (default: /var/lib/keyturn for root, else ~/.local/state/keyturn)")
	return func() string { return cmp.Or(*dir, defaults.UserStateDir()) }
}
