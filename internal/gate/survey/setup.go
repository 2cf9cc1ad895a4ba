package survey

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/kube/connect"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Setup is keyturn's own flags, held against the API server's manifest.
type Setup struct {
	// Etcd names the servers of the main etcd, and Overrides counts the other sets.
	Etcd      string
	Overrides int
	// LeasesApart means that Leases are not kept in the main etcd.
	LeasesApart bool
	// RequestTimeout is 0 if there is no manifest.
	RequestTimeout time.Duration
	// NamesPublished means that the manifest is seen to name the published file.
	NamesPublished bool
	// These are set where the manifest is seen to differ.
	OtherFile, OtherEtcd, OtherOverride error
}

// Flags makes Setups. It is for one goroutine.
type Flags struct {
	Cluster *connect.Cluster
	// Published is the path of the published file, or empty if that is not known.
	Published string
	// OnManifest, if set, is called when the manifest has been read anew.
	OnManifest func()

	manifest *staticpod.Manifest
	read     fs.FileInfo
}

// Setup reads the manifest again if it has changed. While it is away or cut
// short, the last one stands.
func (f *Flags) Setup() Setup {
	var s Setup
	if client := f.Cluster.Etcd; client != nil {
		s.Etcd = serversOf(client)
		sets := map[string]bool{}
		for _, override := range f.Cluster.EtcdConfig.Overrides {
			_, servers, _ := strings.Cut(override, "#")
			sets[fmt.Sprint(slices.Sorted(strings.SplitSeq(servers, ";")))] = true
		}
		s.Overrides, s.LeasesApart = len(sets), client.For(ledger.LeaseResource) != client.Main()
	}
	m := f.reread()
	if m == nil {
		return s
	}
	timeout, _ := m.Flag("request-timeout")
	s.RequestTimeout, _ = time.ParseDuration(cmp.Or(timeout, "1m")) // the API server would not have started
	if f.Published != "" {
		s.NamesPublished, s.OtherFile = namesFile(m, f.Published)
	}
	if f.Cluster.Etcd != nil {
		s.OtherEtcd, s.OtherOverride = f.movedEtcd(m), f.lackedOverride(m)
	}
	return s
}

func serversOf(client *etcd.Client) string {
	return strings.Join(slices.Sorted(slices.Values(client.Main().Endpoints())), ",")
}

func (f *Flags) reread() *staticpod.Manifest {
	path := f.Cluster.Options.Manifest
	info, err := os.Stat(path)
	if err != nil || (f.read != nil && os.SameFile(info, f.read) && info.ModTime().Equal(f.read.ModTime()) && info.Size() == f.read.Size()) {
		return cmp.Or(f.manifest, f.Cluster.Manifest)
	}
	if m, err := staticpod.Read(path); err == nil && len(m.List("etcd-servers")) > 0 {
		f.manifest, f.read = m, info
		if f.OnManifest != nil {
			f.OnManifest()
		}
	}
	return cmp.Or(f.manifest, f.Cluster.Manifest)
}

// namesFile returns neither if the manifest does not show where its file is.
func namesFile(m *staticpod.Manifest, published string) (same bool, other error) {
	const hint = `its --encryption-provider-config must name the published file; "keyturn install" sets that up`
	flag, _ := m.Flag("encryption-provider-config")
	onHost, mounted := m.HostPath(flag)
	_, unseen := os.Stat(onHost)
	switch {
	case flag == "" && len(m.List("etcd-servers")) == 0: // it is started from a shell
		return false, nil
	case flag == "":
		return false, fault.Errorf("%s gives the API server no encryption config", m.Path).WithHint(hint)
	case mounted && statedir.SameFile(onHost, published):
		return true, nil
	case (!mounted || unseen != nil) && statedir.SameFile(flag, published): // keyturn has the API server's mounts
		return true, nil
	case !mounted:
		return false, nil
	}
	return false, fault.Errorf("%s has the API server read %s, and not the published file %s", m.Path, onHost, published).WithHint(hint)
}

const restartHint = "restart keyturn, with the API server's etcd flags or none besides --apiserver-manifest"

// movedEtcd compares the manifest with what it was at the start, as keyturn's own
// flags may name the same etcd in other words. A member that is added or removed is no move.
func (f *Flags) movedEtcd(m *staticpod.Manifest) error {
	was, now := f.Cluster.Manifest.List("etcd-servers"), m.List("etcd-servers")
	prefix, _ := m.Flag("etcd-prefix")
	switch {
	case len(now) == 0:
	case etcd.CleanPrefix(prefix) != f.Cluster.Etcd.Prefix():
		return fault.Errorf("%s has the etcd prefix %s, and keyturn reads %s", m.Path, etcd.CleanPrefix(prefix), f.Cluster.Etcd.Prefix()).WithHint(restartHint)
	case !overlap(now, was) && !overlap(now, f.Cluster.EtcdConfig.Servers):
		return fault.Errorf("%s now names the etcd at %s, and keyturn reads the one at %s", m.Path, strings.Join(now, ","), strings.Join(f.Cluster.EtcdConfig.Servers, ",")).
			WithHint(restartHint)
	}
	return nil
}

// lackedOverride wants the manifest's very addresses, as no Lease shows an override to be the same etcd.
func (f *Flags) lackedOverride(m *staticpod.Manifest) error {
	const flag = "etcd-servers-overrides"
	own, now := overrides(f.Cluster.EtcdConfig.Overrides), overrides(m.List(flag))
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if !overlap(now[name], own[name]) {
			return fault.Errorf("%s keeps %s in the etcd at %s, where keyturn does not look", m.Path, name, strings.Join(now[name], ",")).WithHint(restartHint)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if now[name] == nil && len(m.List("etcd-servers")) > 0 {
			return fault.Errorf("%s keeps %s in the main etcd, and keyturn looks in another", m.Path, name).WithHint(restartHint)
		}
	}
	return nil
}

func overrides(list []string) map[string][]string {
	byResource := map[string][]string{}
	for _, override := range list {
		name, servers, _ := strings.Cut(override, "#")
		byResource[name] = strings.Split(servers, ";")
	}
	return byResource
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}
