package apiserver

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func writeKubeconfig(t *testing.T, cluster string) string {
	return testenv.WriteFile(t, "kubeconfig", "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n"+
		"clusters: [{name: c, cluster: {"+cluster+"}}]")
}

// serve listens on loopback with a certificate that, like kubeadm's, does not
// have a loopback name.
func serve(t *testing.T, handler http.HandlerFunc) (url, caFile string) {
	chain, key, err := cert.GenerateSelfSignedCertKey("192.0.2.10", nil, []string{"balancer.invalid"})
	fx.Must(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	fx.Must(t, err)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, testenv.WriteFile(t, "ca.crt", chain)
}

func TestOverriddenAddressIsStillVerified(t *testing.T) {
	url, ca := serve(t, func(http.ResponseWriter, *http.Request) {})
	for _, c := range []struct{ host, ca, name, wantErr string }{
		{"balancer.invalid", ca, "", ""},
		{"other-node.invalid", ca, "192.0.2.10", ""},
		{"other-node.invalid", ca, "", "certificate is valid for"},
		{"balancer.invalid", testenv.NewCA(t).CertFile, "", "unknown authority"},
	} {
		kubeconfig := writeKubeconfig(t, fmt.Sprintf(`server: "https://%s:6443", certificate-authority: %q`, c.host, c.ca))
		_, err := connect(t, Config{Kubeconfig: kubeconfig, URL: url, Names: []string{c.name}}).Bytes(t.Context(), Request{Path: "/"})
		if (err == nil) != (c.wantErr == "") || !strings.Contains(fmt.Sprint(err), c.wantErr) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

// The server judges every request by the certificate that its connection began with.
func TestAConnectionIsNotKeptAfterA401(t *testing.T) {
	var first sync.Once
	var refused string
	url, ca := serve(t, func(w http.ResponseWriter, r *http.Request) {
		first.Do(func() { refused = r.RemoteAddr })
		if r.RemoteAddr == refused {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
		}
	})
	client := connect(t, Config{Kubeconfig: writeKubeconfig(t, fmt.Sprintf(`server: "https://balancer.invalid", certificate-authority: %q`, ca)), URL: url})
	_, err := client.Bytes(t.Context(), Request{Path: "/"})
	fx.Equal(t, "the first answer", Code(err), http.StatusUnauthorized)
	_, err = client.Bytes(t.Context(), Request{Path: "/"})
	fx.Must(t, err)
}

func TestObserveNeverMixesTwoConnections(t *testing.T) {
	url, ca := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		_, _ = io.WriteString(w, "[+]ping ok\nkubernetes_build_info{git_version=\"v1.34.0\"} 1\nprocess_start_time_seconds 1\n")
	})
	c := connect(t, Config{Kubeconfig: writeKubeconfig(t, fmt.Sprintf(`server: "https://balancer.invalid", certificate-authority: %q`, ca)), URL: url})
	if o, err := c.Observe(t.Context()); err == nil || errors.Is(err, ErrDown) {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestProxySaysNothingOfTheServer(t *testing.T) {
	c := connect(t, Config{Kubeconfig: writeKubeconfig(t, fmt.Sprintf(`server: "https://%s", proxy-url: "http://%s"`, testenv.Addr(t), testenv.Addr(t)))})
	if _, err := c.Observe(t.Context()); err == nil || errors.Is(err, ErrDown) {
		t.Errorf("with the proxy down: %v", err)
	}
	if c.RequireLocal() == nil {
		t.Error("a server behind a proxy counts as local")
	}
}

func TestCertificateExpiry(t *testing.T) {
	with := func(user string) *Client {
		return connect(t, Config{Kubeconfig: testenv.WriteFile(t, "kubeconfig", "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: u}}]\n"+
			`clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443"}}]`+"\nusers: [{name: u, user: {"+user+"}}]")})
	}
	certFile, keyFile := testenv.NewCA(t).Issue("keyturn")
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	fx.Must(t, err)
	if got, ok := with(fmt.Sprintf("client-certificate: %q, client-key: %q", certFile, keyFile)).CertificateExpiry(); !ok || !got.Equal(pair.Leaf.NotAfter) {
		t.Errorf("got %v, %v; want %v", got, ok, pair.Leaf.NotAfter)
	}
	if got, ok := with("token: t").CertificateExpiry(); ok {
		t.Errorf("a token expires at %v", got)
	}
}

func TestRequireLocal(t *testing.T) {
	for host, local := range map[string]bool{"127.0.0.1": true, "[::1]": true, "203.0.113.7": false} {
		err := connect(t, Config{Kubeconfig: writeKubeconfig(t, `server: "https://`+host+`:6443"`)}).RequireLocal()
		if (err == nil) != local {
			t.Errorf("%s: %v", host, err)
		}
	}
}
