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
func (m *Manifest) AutoReload() bool { return m.Bool("encryption-provider-config-automatic-reload") }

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

// URL returns where this very kube-apiserver listens. For a server on all
// interfaces that is loopback: the advertised address may be a floating or
// translated one, which leads to another machine.
func (m *Manifest) URL() (string, error) {
	bind, _ := m.Flag("bind-address")
	addr, err := netip.ParseAddr(cmp.Or(bind, "0.0.0.0"))
	if err != nil {
		return "", fmt.Errorf("%s: --bind-address=%s is not an IP address", m.Path, bind)
	}
	switch addr {
	case netip.IPv4Unspecified():
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		addr = netip.IPv6Loopback()
	}
	securePort, _ := m.Flag("secure-port")
	port, err := strconv.ParseUint(cmp.Or(securePort, "6443"), 10, 16)
	if err != nil || port == 0 {
		return "", fmt.Errorf("%s: --secure-port=%s is not a port", m.Path, securePort)
	}
	return "https://" + netip.AddrPortFrom(addr, uint16(port)).String(), nil
}
