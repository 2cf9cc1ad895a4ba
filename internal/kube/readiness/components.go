package readiness

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
)

// Machine says where to find the components.
type Machine struct {
	// APIServer is kube-apiserver's static Pod. The others are beside it, under
	// the names that kubeadm gives them.
	APIServer *staticpod.Manifest
	// API, if set, asks that API server with credentials. Otherwise it has to
	// allow anonymous health checks, as kubeadm's does.
	API *apiserver.Client
	// Kubelet is the kubelet's health listener. Port 0 leaves it out.
	Kubelet netip.AddrPort
}

// Checks returns a check for each component.
func (m Machine) Checks() ([]Check, error) {
	server, err := m.APIServer.URL()
	if err != nil {
		return nil, err
	}
	checks := []Check{{Name: "kube-apiserver", Target: server + "/livez", probe: get(server + "/livez"), next: inspect("kube-apiserver")}}
	if m.API != nil {
		checks[0].Target = m.API.URL() + "/livez"
		checks[0].probe = func(ctx context.Context) error {
			_, err := m.API.Bytes(ctx, apiserver.Request{Path: "/livez", Accept: "*/*"})
			return err
		}
	}
	for _, c := range []struct{ name, port, path string }{
		{"kube-controller-manager", "10257", "/healthz"},
		{"kube-scheduler", "10259", "/livez"},
	} {
		pod, err := staticpod.Read(filepath.Join(filepath.Dir(m.APIServer.Path), c.name+".yaml"))
		if err != nil {
			return nil, fmt.Errorf("finding %s: %w", c.name, err)
		}
		addr, err := pod.Listener(c.port)
		if err != nil {
			return nil, err
		}
		if addr.Port() == 0 { // it serves nothing
			continue
		}
		base := "https://" + addr.String()
		// The scheduler has had /livez only since 1.31.
		checks = append(checks, Check{Name: c.name, Target: base + c.path, probe: getEither(base+c.path, base+"/healthz"), next: inspect(c.name)})
	}
	if m.Kubelet.Port() != 0 {
		url := "http://" + m.Kubelet.String() + "/healthz"
		checks = append(checks, Check{Name: "kubelet", Target: url, probe: get(url), next: []string{"systemctl status kubelet", kubeletLog}})
	}
	return checks, nil
}

// Keyturn returns a check that keyturn's own container, at base, is ready.
func Keyturn(base string) Check {
	next := append([]string{"crictl images | grep keyturn"}, inspect("keyturn")...)
	return Check{Name: "keyturn", Target: base + "/readyz", probe: get(base + "/readyz"), next: next}
}
