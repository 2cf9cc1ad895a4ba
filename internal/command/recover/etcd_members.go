package recover

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// etcdCluster returns the present members, for --initial-cluster. kubeadm's manifest will
// not do: it lists only those that were there when this machine joined.
func (p *Plan) etcdCluster(ctx context.Context, dataDir string) string {
	var members []scan.EtcdMember
	// An etcd that is stopping answers no longer, and still has its file locked.
	_ = wait.PollUntilContextTimeout(ctx, time.Second, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		var err error
		members, err = storedMembers(filepath.Join(dataDir, "member", "snap", "db"))
		if !fault.IsUnknown(err) {
			return true, nil
		}
		members, err = p.liveMembers(ctx)
		return err == nil, nil
	})
	if len(members) == 0 {
		p.warn("this machine's etcd does not say who its members are, so --initial-cluster is the snapshot's. See that it is the same on every machine")
		members, _ = p.opts.Snapshot.EtcdMembers() // with none, etcdutl says that this member is not in the list
	}
	return initialCluster(members)
}

// storedMembers fails with "could not tell" while etcd is using the file.
func storedMembers(path string) ([]scan.EtcdMember, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	database, err := scan.OpenSnapshot(file, path, scan.SnapshotOptions{Prefix: "/", Salvage: true})
	if err != nil {
		return nil, err
	}
	defer func() { _ = database.Close() }()
	return database.EtcdMembers()
}

func (p *Plan) liveMembers(ctx context.Context) ([]scan.EtcdMember, error) {
	c, err := p.opts.Member.Cluster.Open()
	if err != nil {
		return nil, err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return scan.LiveEtcdMembers(ctx, c.Etcd)
}

func initialCluster(members []scan.EtcdMember) string {
	var peers []string
	for _, m := range members {
		for _, url := range m.PeerURLs {
			if m.Name != "" { // one with no name was added, and never started
				peers = append(peers, m.Name+"="+url)
			}
		}
	}
	slices.Sort(peers)
	return strings.Join(peers, ",")
}
