package staticpod

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// EncryptionConfig returns the host path of kube-apiserver's encryption
// config, or "" if it has none.
func (m *Manifest) EncryptionConfig() (string, error) { return m.File("encryption-provider-config") }

// AutoReload reports whether kube-apiserver polls its encryption config.
func (m *Manifest) AutoReload() bool { return m.isOn("encryption-provider-config-automatic-reload") }

// FeatureGate returns the value that --feature-gates gives a gate.
func (m *Manifest) FeatureGate(name string) (value string, ok bool) {
	for _, item := range m.List("feature-gates") {
		k, v, _ := strings.Cut(item, "=")
		if strings.TrimPrefix(strings.TrimSpace(k), "kube:") == name {
			value, ok = strings.TrimSpace(v), true
		}
	}
	return value, ok
}

// URL returns where this very kube-apiserver listens.
func (m *Manifest) URL() (string, error) {
	addr, err := m.Listener("6443")
	if err != nil {
		return "", err
	}
	if addr.Port() == 0 {
		return "", fmt.Errorf("%s: --secure-port=0 is not a port", m.Path)
	}
	return "https://" + addr.String(), nil
}

// Listener returns where a component is reached from its own machine. For one
// on all interfaces that is loopback: the advertised address may be a floating
// or translated one, which leads to another machine. A listener on "::" takes
// IPv4 too, and is all IPv4 where IPv6 is turned off.
func (m *Manifest) Listener(defaultPort string) (netip.AddrPort, error) {
	bind, _ := m.Flag("bind-address")
	addr, err := netip.ParseAddr(cmp.Or(bind, "0.0.0.0"))
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%s: --bind-address=%s is not an IP address", m.Path, bind)
	}
	if addr.IsUnspecified() {
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	securePort, _ := m.Flag("secure-port")
	port, err := strconv.ParseUint(cmp.Or(securePort, defaultPort), 10, 16)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%s: --secure-port=%s is not a port", m.Path, securePort)
	}
	return netip.AddrPortFrom(addr, uint16(port)), nil
}
