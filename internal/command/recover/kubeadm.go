package recover

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"sigs.k8s.io/yaml"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/command/extract"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/kubeadm"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// clusterConfiguration is as much of kubeadm's as a rebuild depends on.
type clusterConfiguration struct {
	APIVersion           string `json:"apiVersion"`
	KubernetesVersion    string `json:"kubernetesVersion"`
	ControlPlaneEndpoint string `json:"controlPlaneEndpoint"`
	CertificatesDir      string `json:"certificatesDir"`
	Etcd                 struct {
		Local *struct {
			DataDir string `json:"dataDir"`
		} `json:"local"`
	} `json:"etcd"`
}

// initConfiguration has the API server patched, in case the snapshot is from before the
// installer recorded its flags. The addons are in etcd, and kubeadm would reset them.
const initConfiguration = `apiVersion: %q
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: %q
patches:
  directory: %q
skipPhases: [addon]
`

// planStart works out the commands that start the rebuilt cluster. kubeadm's
// configuration need not have been kept, as the snapshot has it.
func (p *Plan) planStart(ctx context.Context) error {
	snapshot := filepath.Join(p.opts.StateDir, p.copyName())
	if p.planOverrideRestore(snapshot) {
		return nil
	}
	if !p.opts.Snapshot.IsEtcd() {
		// k3s takes its certificates from the database, so it has to start before the installer can run.
		p.planKineRestore(snapshot, "start it with "+kubeadm.ConfigFlag+"="+p.Source+` for its API server, and run "keyturn install systemd" with --recovery-key`)
		p.planServing()
		return nil
	}
	removal := text.ShellLine("rm", snapshot)
	document := p.configMap(ctx, kubeadm.ConfigMap)["ClusterConfiguration"]
	var cluster clusterConfiguration
	if yaml.Unmarshal([]byte(document), &cluster) != nil || cluster.Etcd.Local == nil {
		p.Next = append(p.Next, Step{
			`Restore etcd with this, adding each member's --name, --initial-advertise-peer-urls and --initial-cluster. Then run "keyturn install" with --join and --recovery-key, and start the API server`,
			[]string{p.etcdutl(snapshot, "etcd.restored", etcdMember{})},
		})
		p.planServing(removal)
		return nil //nolint:nilerr // etcd is not kubeadm's to run
	}
	address, err := p.address()
	if err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	documents := []string{fmt.Sprintf(initConfiguration, cluster.APIVersion, address, defaults.Patches), document}
	if kubelet := p.configMap(ctx, "kubelet-config")["kubelet"]; kubelet != "" {
		documents = append(documents, kubelet)
	}
	configuration := p.addFile("kubeadm.yaml", "the configuration of kubeadm "+cluster.KubernetesVersion+", from the snapshot", func(path string) error {
		return statedir.WriteFile(path, []byte(strings.Join(documents, "\n---\n")))
	})
	certDir := cmp.Or(cluster.CertificatesDir, defaults.CertDir)
	if !exists(certDir+"/ca.crt") || !exists(certDir+"/sa.key") {
		p.warn("put the cluster's certificates in %q first. kubeadm would make new ones, which no node and no service account knows", certDir)
	}
	if cluster.ControlPlaneEndpoint != "" && !strings.HasPrefix(cluster.ControlPlaneEndpoint+":", address+":") {
		p.warn("the cluster's endpoint %q has to lead to this machine, or kubeadm will time out", cluster.ControlPlaneEndpoint)
	}

	dataDir := cmp.Or(cluster.Etcd.Local.DataDir, "/var/lib/etcd")
	name, peerURL := strings.ToLower(host), "https://"+net.JoinHostPort(address, "2380")
	p.Next = append(p.Next, Step{"Restore etcd and start the cluster, in the directory that has keyturn's image", []string{
		p.etcdutl(snapshot, dataDir, etcdMember{name, peerURL, name + "=" + peerURL}),
		p.join(certDir),
		text.ShellLine("kubeadm", "init", "--config", configuration, "--ignore-preflight-errors=DirAvailable-"+strings.ReplaceAll(dataDir, "/", "-")),
	}})
	p.planServing(removal, "keyturn install kubeadm --apply --wait")
	return nil
}

// join returns the command that places keyturn's Pod before there is an API server.
func (p *Plan) join(certDir string) string {
	args := []string{"install", "kubeadm", "--join"}
	for _, key := range p.opts.RecoveryKeys {
		args = append(args, "--recovery-key", key)
	}
	if p.Source != DefaultSource {
		args = append(args, "--config", p.Source)
	}
	if certDir != defaults.CertDir {
		args = append(args, "--cert-dir", certDir)
	}
	return p.keyturn(args...) + " --image-file keyturn_*_image.tar --apply"
}

// DefaultSource is where the installer looks for a source.
const DefaultSource = defaults.Dir + "/source/encryption.yaml"

func (p *Plan) address() (string, error) {
	if p.opts.Address != "" {
		return p.opts.Address, nil
	}
	ip, err := utilnet.ChooseHostInterface()
	if err != nil {
		return "", fault.Errorf("cannot tell this machine's address: %w", err).WithHint("pass --advertise-address")
	}
	return ip.String(), nil
}

// configMap returns the data of one in kube-system, or nil if the snapshot has none that can be read.
func (p *Plan) configMap(ctx context.Context, name string) map[string]string {
	var printed bytes.Buffer
	var object corev1.ConfigMap
	wanted := extract.Selection{Resource: "configmaps", Within: "kube-system/" + name}
	opts := extract.Options{Wanted: wanted, Configs: []*config.File{p.after}, Verbatim: true}
	if _, err := extract.Run(ctx, p.opts.Snapshot, &printed, opts); err != nil || yaml.Unmarshal(printed.Bytes(), &object) != nil {
		return nil
	}
	return object.Data
}
