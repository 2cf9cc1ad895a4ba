package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/keyturn-project/keyturn/internal/kube/connect"
)

// clusterFlags say how to reach etcd and the API server.
type clusterFlags struct {
	cmd     *cobra.Command
	options connect.Options
}

func addClusterFlags(cmd *cobra.Command) *clusterFlags {
	f := &clusterFlags{cmd: cmd}
	flags, o := cmd.Flags(), &f.options
	flags.StringVar(&o.Manifest, "apiserver-manifest", "", "kube-apiserver's static Pod, from which to read the etcd flags, its address and its feature gates")
	flags.StringVar(&o.Kubeconfig, "kubeconfig", "", "credentials for the API server")
	flags.StringVar(&o.APIServerURL, "apiserver-url", "", "the API server's address (default: the manifest's, else the kubeconfig's)")
	flags.StringSliceVar(&o.EtcdServers, "etcd-servers", nil, "etcd's URLs, comma-separated")
	flags.StringSliceVar(&o.EtcdOverrides, "etcd-servers-overrides", nil, "resources kept in another etcd, as group/resource#URL;URL,...")
	flags.StringVar(&o.EtcdCAFile, "etcd-cafile", "", "CA that signed etcd's certificate")
	flags.StringVar(&o.EtcdCertFile, "etcd-certfile", "", "client certificate for etcd")
	flags.StringVar(&o.EtcdKeyFile, "etcd-keyfile", "", "key of the client certificate for etcd")
	flags.StringVar(&o.EtcdPrefix, "etcd-prefix", "", `the API server's prefix in etcd (default: the manifest's, else "/registry")`)
	return f
}

// open returns the clients that the flags ask for. It may turn on the KMSv1
// feature gate, so call it before parsing a config.
func (f *clusterFlags) open() (*connect.Cluster, error) {
	gates, _ := f.cmd.Flags().GetStringToString("feature-gates")
	f.options.KMSv1 = cmp.Or(gates["KMSv1"], f.options.KMSv1)
	c, err := f.options.Open()
	if err != nil {
		return nil, usage(err)
	}
	return c, nil
}

// given reports whether the flags name an etcd or an API server.
func (f *clusterFlags) given() bool {
	return f.options.Manifest != "" || f.options.Kubeconfig != "" || len(f.options.EtcdServers) > 0
}

// inherit takes the daemon's cluster, unless the flags name one. The
// credentials for the API server may still be the caller's own.
func (f *clusterFlags) inherit(daemon connect.Options) {
	if own := f.options; own.Manifest == "" && len(own.EtcdServers) == 0 {
		f.options = daemon
		f.options.Kubeconfig = cmp.Or(own.Kubeconfig, daemon.Kubeconfig)
		f.options.APIServerURL = cmp.Or(own.APIServerURL, daemon.APIServerURL)
	}
}
