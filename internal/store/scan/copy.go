package scan

import (
	"encoding/json"
	"io"
	"io/fs"
	"os"
)

// IsEtcd reports whether the file is etcd's own database.
func (s *Snapshot) IsEtcd() bool { return s.pages != nil }

// Content returns the database itself, unpacked and without the checksum that may follow it.
func (s *Snapshot) Content() (io.Reader, error) {
	info, err := s.file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(s.file, 0, info.Size()/sector*sector), nil
}

// IsFile reports whether the snapshot is this very file, and not something unpacked from it.
func (s *Snapshot) IsFile(other fs.FileInfo) bool {
	info, err := s.file.Stat()
	return err == nil && os.SameFile(info, other)
}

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
