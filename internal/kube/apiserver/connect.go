package apiserver

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Config says how to reach a server.
type Config struct {
	// Kubeconfig is the file whose current context gives the credentials, the
	// CA and the address.
	Kubeconfig string
	// URL, if set, replaces the kubeconfig's address.
	URL string
	// Names are more names that the certificate of the server at URL may have.
	// URL's host and the kubeconfig's are always accepted.
	Names []string
}

// New returns a client. It does not connect.
func New(cfg Config) (*Client, error) {
	rc, err := loadKubeconfig(cfg.Kubeconfig)
	if err != nil {
		return nil, err
	}
	rc.UserAgent = "keyturn"
	base, _, err := rest.DefaultServerUrlFor(rc)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cfg.Kubeconfig, err)
	}
	tlsConfig, err := rest.TLSConfigFor(rc)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cfg.Kubeconfig, err)
	}
	if tlsConfig == nil {
		tlsConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	proxy := rc.Proxy
	if cfg.URL != "" {
		names := append([]string{base.Hostname(), rc.ServerName}, cfg.Names...)
		base, err = url.Parse(cfg.URL)
		if err != nil || base.Scheme != "https" || base.Hostname() == "" {
			return nil, fmt.Errorf("the API server's address %q is not of the form https://HOST:PORT", cfg.URL)
		}
		acceptNames(tlsConfig, append([]string{base.Hostname()}, names...))
		proxy = nil // the kubeconfig's proxy leads to the kubeconfig's server
	}
	if proxy == nil && !isOwn(net.ParseIP(base.Hostname())) {
		proxy = http.ProxyFromEnvironment
	}

	// This transport speaks HTTP/1.1, where a connection carries one request at
	// a time: a dead one costs that request alone.
	c := &Client{base: base, rest: rc, transport: &http.Transport{
		Proxy:               proxy,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 20 * time.Second,
		DisableCompression:  true, // it costs a control plane more than it saves
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     30 * time.Second,
	}}
	if c.http, err = c.authenticated(c.transport); err != nil {
		return nil, fmt.Errorf("%s: %w", cfg.Kubeconfig, err)
	}
	return c, nil
}

func loadKubeconfig(path string) (*rest.Config, error) {
	raw, err := clientcmd.LoadFromFile(path)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	if err != nil { // its text can quote the file
		return nil, fault.Errorf("%s is not a kubeconfig", path).WithHint(`"kubectl config view --kubeconfig FILE" says what is wrong with it`)
	}
	if err := clientcmd.ResolveLocalPaths(raw); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	rc, err := clientcmd.NewNonInteractiveClientConfig(*raw, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fault.Errorf("%s names no cluster", path).WithHint("set its current-context")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return rc, nil
}

func (c *Client) authenticated(t *http.Transport) (*http.Client, error) {
	rt, err := rest.HTTPWrappersForConfig(c.rest, t)
	return &http.Client{
		Transport: rt,
		Timeout:   requestTimeout,
		// A redirect would carry the credentials elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, err
}

// CertificateExpiry returns when the client certificate ends, if the kubeconfig
// has one. A certificate in a file of its own is read again when it is renewed.
func (c *Client) CertificateExpiry() (time.Time, bool) {
	get := c.transport.TLSClientConfig.GetClientCertificate
	if get == nil || c.rest.ExecProvider != nil { // a plugin renews its own
		return time.Time{}, false
	}
	cert, err := get(&tls.CertificateRequestInfo{})
	if err != nil || cert.Leaf == nil {
		return time.Time{}, false
	}
	return cert.Leaf.NotAfter, true
}

// CertificateFile returns the one file that holds the client's certificate and key, or "" if there is none such.
func (c *Client) CertificateFile() string {
	if c.rest.CertFile != c.rest.KeyFile {
		return ""
	}
	return c.rest.CertFile
}

// acceptNames makes cfg verify the server's chain as usual, but for any one of
// several names. kubeadm's certificate has the load balancer's name and the
// advertised address, and neither "localhost" nor 127.0.0.1.
func acceptNames(cfg *tls.Config, names []string) {
	if cfg.InsecureSkipVerify { // the kubeconfig's own choice
		return
	}
	roots := cfg.RootCAs
	cfg.InsecureSkipVerify = true // crypto/tls takes one name; VerifyConnection replaces its check
	cfg.VerifyConnection = func(state tls.ConnectionState) error {
		leaf := state.PeerCertificates[0]
		opts := x509.VerifyOptions{DNSName: names[0], Roots: roots, Intermediates: x509.NewCertPool()}
		for _, cert := range state.PeerCertificates[1:] {
			opts.Intermediates.AddCert(cert)
		}
		for _, name := range names {
			if name != "" && leaf.VerifyHostname(name) == nil {
				opts.DNSName = name
			}
		}
		_, err := leaf.Verify(opts)
		return err
	}
}

// RequireLocal fails unless the client's address is one of this machine's.
// Only then is what Observe sees certain to be about the server beside it.
func (c *Client) RequireLocal() error {
	const hint = "name this machine's own API server with --apiserver-url or --apiserver-manifest"
	if c.transport.Proxy != nil {
		if proxy, _ := c.transport.Proxy(&http.Request{URL: c.base}); proxy != nil {
			return fault.Errorf("the API server at %s is reached through a proxy", c.URL()).WithHint(hint)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	ips, err := net.DefaultResolver.LookupIP(ctx, "ip", c.base.Hostname())
	if err != nil {
		return fault.Errorf("cannot tell whether the API server at %s is on this machine: %w", c.URL(), err).WithHint(hint)
	}
	for _, ip := range ips {
		if !isOwn(ip) {
			return fault.Errorf("the API server at %s is not on this machine, and may be a load balancer", c.URL()).WithHint(hint)
		}
	}
	return nil
}

func isOwn(ip net.IP) bool {
	if ip.IsLoopback() || ip.IsUnspecified() {
		return true
	}
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if own, ok := addr.(*net.IPNet); ok && own.IP.Equal(ip) {
			return true
		}
	}
	return false
}
