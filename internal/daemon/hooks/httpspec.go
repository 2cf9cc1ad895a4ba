package hooks

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/util/validation"
)

// httpSpec is a Pod's httpGet, and three settings for what the kubelet does
// unasked: it verifies no certificate, and falls back to HTTP.
type httpSpec struct {
	Scheme  string       `yaml:"scheme"`
	Host    string       `yaml:"host"`
	Port    string       `yaml:"port"`
	Path    string       `yaml:"path"`
	Headers []headerSpec `yaml:"httpHeaders"`

	CAFile                string `yaml:"caFile"`
	InsecureSkipTLSVerify bool   `yaml:"insecureSkipTLSVerify"`
	AllowHTTPFallback     bool   `yaml:"allowHTTPFallback"`
}

type headerSpec struct {
	Name  string `yaml:"name"`
	Value string `yaml:"value"`
	// ValueFile is read for each request, so that a token can be replaced.
	ValueFile string `yaml:"valueFile"`
}

func (s *httpSpec) build(method string, env environment, fallbacks prometheus.Counter) (*httpAction, error) {
	target, err := s.url(env)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := s.tlsConfig(target.Scheme, env)
	if err != nil {
		return nil, err
	}
	header, files := http.Header{}, map[string]string{}
	for i, h := range s.Headers {
		switch {
		case !httpguts.ValidHeaderFieldName(h.Name) || !httpguts.ValidHeaderFieldValue(h.Value):
			return nil, hinted(fmt.Sprintf("httpHeaders[%d]: the header is not valid", i), "a name has no space or colon, and a value no line break")
		case strings.HasPrefix(http.CanonicalHeaderKey(h.Name), factPrefix):
			return nil, hinted(fmt.Sprintf("httpHeaders[%d]: keyturn sets the %s* headers itself", i, factPrefix), "choose another name")
		case h.ValueFile == "":
			header.Add(h.Name, h.Value)
		case h.Value != "":
			return nil, hinted(fmt.Sprintf("httpHeaders[%d]: the header has both value and valueFile", i), "remove one of them")
		default:
			files[h.Name] = h.ValueFile
		}
	}
	action := &httpAction{method: method, url: *target, header: header, files: files, readFile: env.readFile, mayFallBack: s.AllowHTTPFallback, fallbacks: fallbacks}
	action.client = action.newClient(tlsConfig)
	return action, nil
}

func (s *httpSpec) url(env environment) (*url.URL, error) {
	scheme := strings.ToLower(cmp.Or(s.Scheme, "http"))
	if scheme != "http" && scheme != "https" {
		return nil, hinted("scheme: the scheme is not known", "write HTTP or HTTPS")
	}
	host := cmp.Or(s.Host, "127.0.0.1")
	if _, err := netip.ParseAddr(host); err != nil && len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimSuffix(host, ".")))) > 0 {
		return nil, hinted("host: this is not a host name or an IP address", "the scheme, port and path have fields of their own")
	}
	port, err := s.port(env)
	if err != nil {
		return nil, err
	}
	target, err := url.Parse(s.Path)
	if err != nil || target.Scheme != "" || target.Host != "" || target.User != nil {
		return nil, hinted("path: this is not a path", "write a path and any query, as in /hook?cluster=a")
	}
	target.Scheme, target.Host = scheme, net.JoinHostPort(host, strconv.Itoa(port))
	return target, nil
}

func (s *httpSpec) port(env environment) (int, error) {
	if port, err := strconv.ParseUint(s.Port, 10, 16); err == nil && port > 0 {
		return int(port), nil
	}
	if len(validation.IsValidPortName(s.Port)) > 0 {
		return 0, hinted("port: the port is missing or not valid", "write a number from 1 to 65535, or the name of a port in the API server's manifest")
	}
	if env.port != nil {
		if port, ok := env.port(s.Port); ok {
			return port, nil
		}
	}
	return 0, hinted(fmt.Sprintf("port: no port is named %q", s.Port), "write a number, or pass an --apiserver-manifest that has a port of that name")
}

func (s *httpSpec) tlsConfig(scheme string, env environment) (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: s.InsecureSkipTLSVerify}
	switch {
	case scheme != "https" && (s.CAFile != "" || s.InsecureSkipTLSVerify || s.AllowHTTPFallback):
		return nil, hinted("scheme: caFile, insecureSkipTLSVerify and allowHTTPFallback apply only to HTTPS", `add "scheme: HTTPS"`)
	case s.CAFile == "":
		return config, nil
	case s.InsecureSkipTLSVerify:
		return nil, hinted("caFile: it would not be used, because insecureSkipTLSVerify is set", "remove one of them")
	}
	pem, err := env.readFile(s.CAFile)
	if err != nil {
		return nil, hinted("caFile: "+redact(err.Error(), nil), "name a file that keyturn can read")
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, hinted("caFile: the file holds no certificate", "name a file of PEM certificates")
	}
	return config, nil
}
