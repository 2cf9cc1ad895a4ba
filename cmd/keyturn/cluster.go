package main

import (
	"cmp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/kmsplugin/kmsclient"
	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// clusterFlags say how to reach etcd and the API server.
type clusterFlags struct {
	cmd     *cobra.Command
	options connect.Options
}

func addClusterFlags(cmd *cobra.Command) *clusterFlags {
	f := addEtcdFlags(cmd)
	f.addServerFlags()
	return f
}

func (f *clusterFlags) addServerFlags() {
	flags := &pflag.FlagSet{}
	flags.StringVar(&f.options.Kubeconfig, "kubeconfig", "", "credentials for the API server")
	flags.StringVar(&f.options.APIServerURL, "apiserver-url", "", "the API server's address (default: the manifest's, else the kubeconfig's)")
	f.add(flags)
}

func addManifestFlag(cmd *cobra.Command) *clusterFlags {
	f, flags := &clusterFlags{cmd: cmd}, &pflag.FlagSet{}
	flags.StringVar(&f.options.Manifest, "apiserver-manifest", "", "kube-apiserver's static Pod, from which to read its address, feature gates and etcd flags")
	f.add(flags)
	return f
}

// addEtcdFlags is addClusterFlags for a command that asks the API server nothing.
func addEtcdFlags(cmd *cobra.Command) *clusterFlags {
	f := addManifestFlag(cmd)
	flags, o := &pflag.FlagSet{}, &f.options
	flags.StringSliceVar(&o.EtcdServers, "etcd-servers", nil, "etcd's URLs, comma-separated")
	flags.StringSliceVar(&o.EtcdOverrides, "etcd-servers-overrides", nil, "resources kept in another etcd, as group/resource#URL;URL,...")
	flags.StringVar(&o.EtcdCAFile, "etcd-cafile", "", "CA that signed etcd's certificate")
	flags.StringVar(&o.EtcdCertFile, "etcd-certfile", "", "client certificate for etcd")
	flags.StringVar(&o.EtcdKeyFile, "etcd-keyfile", "", "key of the client certificate for etcd")
	flags.StringVar(&o.EtcdPrefix, "etcd-prefix", "", `the API server's prefix in etcd (default: the manifest's, else "/registry")`)
	f.add(flags)
	return f
}

func (f *clusterFlags) add(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) { flag.Annotations = map[string][]string{clusterFlag: nil} })
	f.cmd.Flags().AddFlagSet(flags)
}

// open returns the clients that the flags ask for. It may turn on the KMSv1
// feature gate, so call it before parsing a config. From then on, the command's
// context finds a KMS plugin's socket through the API server's mounts.
func (f *clusterFlags) open() (*connect.Cluster, error) {
	gates, _ := f.cmd.Flags().GetStringToString("feature-gates")
	f.options.KMSv1 = cmp.Or(gates["KMSv1"], f.options.KMSv1)
	c, err := f.options.Open()
	if err != nil {
		return nil, usage(err)
	}
	followMounts(f.cmd, c)
	return c, nil
}

func followMounts(cmd *cobra.Command, c *connect.Cluster) {
	if c.Manifest != nil {
		cmd.SetContext(kmsclient.WithMounts(cmd.Context(), c.Manifest))
	}
}

// given reports whether the flags name an etcd or an API server.
func (f *clusterFlags) given() bool { return f.options.NamesEtcd() || f.options.Kubeconfig != "" }

// inherit asks the daemon how it was started, and takes its cluster unless the
// flags name an etcd. With an error the report is empty, and the flags stay as they are.
func (f *clusterFlags) inherit(stateDir string) (control.Report, error) {
	daemon, err := control.NewClient(stateDir).Report(f.cmd.Context())
	if err == nil {
		f.options = f.options.Or(daemon.Cluster)
	}
	return daemon, err
}

// requireEtcd inherits the daemon's cluster if the flags name no etcd, and fails
// if that has none either. The report is empty if the daemon was not asked.
func (f *clusterFlags) requireEtcd(stateDir string) (control.Report, error) {
	if f.options.NamesEtcd() {
		return control.Report{}, nil
	}
	const otherwise = "--apiserver-manifest or --etcd-servers"
	daemon, err := f.inherit(stateDir)
	switch {
	case err != nil:
		err = fault.Unknown(fault.Rehint(err).WithHint("run this as the daemon's user, with its --state-dir; or pass %s", otherwise))
	case !f.options.NamesEtcd():
		err = usage(fault.Errorf("the daemon has no etcd flags").WithHint("pass %s", otherwise))
	}
	return daemon, err
}
