package scan

import (
	"context"
	"encoding/json"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
)

// EtcdMember is a value in the bucket "members" of etcd's database.
type EtcdMember struct {
	Name     string   `json:"name"`
	PeerURLs []string `json:"peerURLs"`
}

// EtcdMembers returns the members that the cluster had, or none if damage may hide some.
func (s *Snapshot) EtcdMembers() (members []EtcdMember, err error) {
	if !s.IsEtcd() {
		return nil, nil
	}
	whole := true
	add := func(_, value []byte, _ int) {
		var m EtcdMember
		whole = json.Unmarshal(value, &m) == nil && whole
		members = append(members, m)
	}
	err = guard(func() error {
		newest, _ := s.pages.newestSuperblock()
		tree := &treeReader{pages: s.pages, reached: make([]bool, len(s.pages.data)/s.pages.size)}
		tree.walk(tree.node(newest.root), 0, visitor{found: func(name, bucket []byte, _ int) {
			if string(name) == "members" {
				tree.walkBucket(bucket, visitor{found: add})
			}
		}})
		whole = whole && !tree.damaged
		return nil
	})
	if err != nil || !whole {
		return nil, err
	}
	return members, nil
}

// LiveEtcdMembers is EtcdMembers for a running etcd, which need have no quorum.
func LiveEtcdMembers(ctx context.Context, client *etcd.Client) (members []EtcdMember, err error) {
	list, err := client.Main().MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return nil, err
	}
	for _, m := range list.Members {
		members = append(members, EtcdMember{Name: m.Name, PeerURLs: m.PeerURLs})
	}
	return members, nil
}
