package install

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
)

// distribution is k3s or k0s, each of which starts kube-apiserver itself. No file has
// that command line, so the part that matters is worked out from their own settings.
type distribution struct {
	args []string
	// user is who the API server runs as, or "" for root.
	user string
	// step says how to put the API server on the published file, whose path it takes.
	step string
}

const (
	k3sConfig = "/etc/rancher/k3s/config.yaml"
	k3sStep   = "Then add this to " + k3sConfig + ", beside any kube-apiserver-arg that it has:\n" +
		"  kube-apiserver-arg:\n  - " + kubeadm.ConfigFlag + "=%s\n  - " + kubeadm.ReloadFlag + "=true\n" +
		"Take out secrets-encryption, there or in the unit, so that k3s no longer manages the keys. Then restart k3s."
	k0sStep = "Then add this under spec.api in k0s's config:\n" +
		"  extraArgs:\n    " + kubeadm.ConfigFlag + ": %s\n    " + kubeadm.ReloadFlag + ": \"true\"\n" +
		"Then restart k0s."
)

// loadDistribution returns nil if a unit's command is neither k3s's server nor k0s's controller.
func (h host) loadDistribution(command []string) (*distribution, error) {
	switch {
	case len(command) < 2:
	case filepath.Base(command[0]) == "k3s" && command[1] == "server":
		return h.loadK3s(settingsOf(command[2:]))
	case filepath.Base(command[0]) == "k0s" && command[1] == "controller":
		return h.loadK0s(settingsOf(command[2:]))
	}
	return nil, nil
}

// settings has the values of each flag, or of each key of k3s's config.
type settings map[string][]string

func settingsOf(args []string) settings {
	s := settings{}
	for i, arg := range args {
		name, value, attached := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		switch {
		case !strings.HasPrefix(arg, "-"):
			continue
		case attached:
		case i+1 < len(args) && (!strings.HasPrefix(args[i+1], "-") || strings.HasSuffix(name, "-arg")):
			value = args[i+1]
		default:
			value = "true"
		}
		s[name] = append(s[name], value)
	}
	return s
}

// last returns the value of the first of these names that is set, or "".
func (s settings) last(names ...string) string {
	for _, name := range names {
		if values := s[name]; len(values) > 0 {
			return values[len(values)-1]
		}
	}
	return ""
}

func (s settings) isOn(name string) bool {
	on, _ := strconv.ParseBool(s.last(name))
	return on
}

// k3sSettings merges as k3s does: a later file replaces a key, unless that ends
// in a plus sign, and the command line replaces them all.
func (h host) k3sSettings(flags settings) (settings, error) {
	paths := []string{cmp.Or(flags.last("config", "c"), k3sConfig)}
	dropIns, _ := os.ReadDir(h.path(paths[0] + ".d")) // most have none
	for _, entry := range dropIns {
		if ext := filepath.Ext(entry.Name()); ext == ".yaml" || ext == ".yml" {
			paths = append(paths, filepath.Join(paths[0]+".d", entry.Name()))
		}
	}
	s := settings{}
	for _, path := range paths {
		var file map[string]any
		if err := h.readYAML(path, &file); err != nil {
			return nil, err
		}
		for _, key := range slices.Sorted(maps.Keys(file)) {
			name, appends := strings.CutSuffix(key, "+")
			if !appends {
				s[name] = nil
			}
			values, isList := file[key].([]any)
			if !isList {
				values = []any{file[key]}
			}
			for _, value := range values {
				s[name] = append(s[name], fmt.Sprint(value))
			}
		}
	}
	maps.Copy(s, flags)
	return s, nil
}

func (h host) readYAML(path string, v any) error {
	data, err := h.readIfThere(path)
	if err == nil && yaml.Unmarshal(data, v) != nil { // whose text could quote a token
		err = fmt.Errorf("%s is not the YAML that was expected", path)
	}
	return err
}

func (h host) loadK3s(flags settings) (*distribution, error) {
	s, err := h.k3sSettings(flags)
	if err != nil {
		return nil, err
	}
	port, err := strconv.Atoi(cmp.Or(s.last("https-listen-port"), "6443"))
	if err != nil {
		return nil, fmt.Errorf("k3s's https-listen-port: %w", err)
	}
	dir := filepath.Join(cmp.Or(s.last("data-dir", "d"), "/var/lib/rancher/k3s"), "server")
	// k3s listens on the port that it is given, and the API server on the next.
	args := []string{
		"--bind-address=127.0.0.1", "--secure-port=" + strconv.Itoa(port+1), "--tls-cert-file=" + dir + "/tls/serving-kube-apiserver.crt",
		"--client-ca-file=" + dir + "/tls/client-ca.crt", "--service-account-signing-key-file=" + dir + "/tls/service.current.key",
	}
	tls := etcdTLS(dir+"/tls/etcd/server-ca.crt", dir+"/tls/etcd/client")
	switch {
	case h.exists(dir + "/db/etcd"):
		args = append(append(args, "--etcd-servers=https://127.0.0.1:2379"), tls...)
	case s.isOn("kine-tls"):
		args = append(append(args, "--etcd-servers=unixs://"+dir+"/kine.sock"), tls...)
	default:
		args = append(args, "--etcd-servers=unix://"+dir+"/kine.sock")
	}
	if s.isOn("secrets-encryption") {
		args = append(args, "--"+kubeadm.ConfigFlag+"="+dir+"/cred/encryption-config.json")
	}
	for _, arg := range s["kube-apiserver-arg"] {
		args = append(args, "--"+strings.TrimLeft(arg, "-"))
	}
	return &distribution{args: args, step: k3sStep}, nil
}

func (h host) loadK0s(flags settings) (*distribution, error) {
	var file struct {
		Spec struct {
			API struct {
				Port      int
				ExtraArgs map[string]string
			}
			Storage struct{ Type string }
		}
	}
	if err := h.readYAML(cmp.Or(flags.last("config", "c"), "/etc/k0s/k0s.yaml"), &file); err != nil {
		return nil, err
	}
	api, pki := file.Spec.API, filepath.Join(cmp.Or(flags.last("data-dir"), "/var/lib/k0s"), "pki")
	args := []string{
		"--secure-port=" + strconv.Itoa(cmp.Or(api.Port, 6443)), "--tls-cert-file=" + pki + "/server.crt",
		"--client-ca-file=" + pki + "/ca.crt", "--service-account-signing-key-file=" + pki + "/sa.key",
	}
	if storage := file.Spec.Storage.Type; storage == "kine" || (storage == "" && flags.isOn("single")) {
		args = append(args, "--etcd-servers=unix:///run/k0s/kine/kine.sock:2379")
	} else {
		args = append(append(args, "--etcd-servers=https://127.0.0.1:2379"), etcdTLS(pki+"/etcd/ca.crt", pki+"/apiserver-etcd-client")...)
	}
	for name, value := range api.ExtraArgs {
		args = append(args, "--"+name+"="+value)
	}
	return &distribution{args: args, user: "kube-apiserver", step: k0sStep}, nil
}

func etcdTLS(ca, client string) []string {
	return []string{"--etcd-cafile=" + ca, "--etcd-certfile=" + client + ".crt", "--etcd-keyfile=" + client + ".key"}
}
