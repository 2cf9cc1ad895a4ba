package testenv

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// APIServerOptions configures StartAPIServer.
type APIServerOptions struct {
	// Etcd is the storage; nil starts one.
	Etcd *Etcd
	// Version is "1.29", "1.34" or "1.37". Empty means Kubernetes().
	Version string
	// EncryptionConfig is the path of the encryption config, if there is one.
	// The server polls it every minute unless NoAutoReload is set.
	EncryptionConfig string
	NoAutoReload     bool
	// RBAC turns authorization on. The admin may do anything either way.
	RBAC bool
	// ClientCA is a file of authorities for client certificates. Empty means
	// APIServer.CA.
	ClientCA string
	// Hostname, if set, is the host name that the server sees, which gives it
	// an identity Lease of its own.
	Hostname string
	// Flags are added to the command line.
	Flags []string
	// NotStarted leaves it to the caller to call Start.
	NotStarted bool
}

// APIServer is a kube-apiserver that keeps its port across restarts.
type APIServer struct {
	URL string
	// Kubeconfig, RESTConfig, Token and HTTPClient are the admin's.
	Kubeconfig string
	RESTConfig *rest.Config
	Token      string
	HTTPClient *http.Client
	// CA signed the serving certificate.
	CA   *CA
	Etcd *Etcd
	// Args is the command line, without the program. Changes apply from the
	// next start.
	Args []string
	// Process is the server's latest run.
	Process *Process

	t                T
	binary, hostname string
}

// StartAPIServer starts a server and waits until it is ready.
func StartAPIServer(t T, opts APIServerOptions) *APIServer {
	t.Helper()
	addr := Addr(t)
	_, port, _ := net.SplitHostPort(addr)
	s := &APIServer{URL: "https://" + addr, Token: rand.Text(), CA: NewCA(t), Etcd: opts.Etcd, t: t, hostname: opts.Hostname}
	s.binary = KubeTool(t, "kube-apiserver", cmp.Or(opts.Version, Kubernetes()))
	if s.Etcd == nil {
		s.Etcd = StartEtcd(t, EtcdOptions{})
	}
	cert, key := s.CA.Issue("kube-apiserver")
	s.Args = append(s.Etcd.Flags(),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+port,
		"--tls-cert-file="+cert, "--tls-private-key-file="+key,
		"--client-ca-file="+cmp.Or(opts.ClientCA, s.CA.CertFile),
		"--token-auth-file="+WriteFile(t, "tokens.csv", s.Token+",admin,admin,system:masters\n"),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+s.Etcd.serviceAccountKey,
		"--service-account-signing-key-file="+s.Etcd.serviceAccountKey,
		"--service-cluster-ip-range=10.96.0.0/16", "--endpoint-reconciler-type=none",
		// No controller manager runs to create the accounts that this wants.
		"--disable-admission-plugins=ServiceAccount")
	if opts.RBAC {
		s.Args = append(s.Args, "--authorization-mode=RBAC")
	}
	if opts.EncryptionConfig != "" {
		s.Args = append(s.Args, "--encryption-provider-config="+opts.EncryptionConfig,
			fmt.Sprint("--encryption-provider-config-automatic-reload=", !opts.NoAutoReload))
	}
	s.Args = append(s.Args, opts.Flags...)

	s.Kubeconfig = s.KubeconfigFor(clientcmdapi.AuthInfo{Token: s.Token})
	s.RESTConfig = &rest.Config{Host: s.URL, BearerToken: s.Token, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAFile: s.CA.CertFile}}
	var err error
	s.HTTPClient, err = rest.HTTPClientFor(s.RESTConfig)
	must(t, err)
	if !opts.NotStarted {
		s.Start()
	}
	return s
}

// KubeconfigFor writes a kubeconfig with these credentials and returns its path.
func (s *APIServer) KubeconfigFor(user clientcmdapi.AuthInfo) string {
	s.t.Helper()
	ca, err := os.ReadFile(s.CA.CertFile)
	must(s.t, err)
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: s.URL, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": &user},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	})
	must(s.t, err)
	return WriteFile(s.t, "kubeconfig", data)
}

// Flags returns keyturn's cluster flags for this server and its etcd.
func (s *APIServer) Flags() []string { return append(s.Etcd.Flags(), "--kubeconfig="+s.Kubeconfig) }

// Launch starts the server, if it is down, without waiting for it.
func (s *APIServer) Launch() {
	s.t.Helper()
	if s.Process != nil && !s.Process.Exited() {
		return
	}
	cmd := exec.Command(s.binary, s.Args...)
	if s.hostname != "" {
		cmd = withHostname(s.hostname, s.binary, s.Args...)
	}
	// Much of a start-up is garbage collection, and memory is cheaper than time. The test's own settings win.
	cmd.Env = append([]string{"GOGC=400", "GOMEMLIMIT=1500MiB"}, os.Environ()...)
	s.Process = start(s.t, "kube-apiserver", cmd)
}

// WaitReady returns nil once the server is ready, or an error with the end of
// its log if it exits instead.
func (s *APIServer) WaitReady() error {
	return s.Process.await(func() error {
		for _, path := range []string{"/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"} {
			if _, err := s.Do(http.MethodGet, path, ""); err != nil {
				return err
			}
		}
		return nil
	})
}

// Start starts the server, if it is down, and waits until it is ready.
func (s *APIServer) Start() {
	s.t.Helper()
	s.Launch()
	must(s.t, s.WaitReady())
}

// Stop shuts the server down, without waiting long for its clients.
func (s *APIServer) Stop() { s.Process.stopWithin(300 * time.Millisecond) }

// Kill ends the server with SIGKILL.
func (s *APIServer) Kill() { s.Process.Kill() }

// Restart makes the server load its encryption config now.
func (s *APIServer) Restart() {
	s.t.Helper()
	s.Kill()
	s.Start()
}

// SetFlag replaces a flag's value, from the next start.
func (s *APIServer) SetFlag(name, value string) {
	s.Args = append(slices.DeleteFunc(s.Args, func(arg string) bool { return strings.HasPrefix(arg, name+"=") }), name+"="+value)
}
