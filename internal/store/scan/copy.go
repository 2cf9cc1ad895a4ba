package scan

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// IsEtcd reports whether the file is etcd's own database.
func (s *Snapshot) IsEtcd() bool { return s.pages != nil }

// IsFile reports whether the snapshot is this very file, and not something unpacked from it.
func (s *Snapshot) IsFile(other fs.FileInfo) bool {
	info, err := s.file.Stat()
	return err == nil && os.SameFile(info, other)
}

// Edit returns what a revision of a key is to hold in the copy, and false to leave it out.
type Edit func(key string, value []byte) (edited []byte, keep bool)

// Copy saves the snapshot as "etcdctl snapshot save" would have, or kine's as one file, changed by change unless that is nil.
func (s *Snapshot) Copy(path string, change Edit) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if !s.IsEtcd() {
		if err := s.copyKine(file.Name(), change); err != nil {
			return err
		}
		return file.CloseAtomicallyReplace()
	}
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	content := io.NewSectionReader(s.file, 0, info.Size()/sector*sector) // without the checksum that may follow it
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	if change != nil {
		if err := editHistory(file.Name(), change); err != nil {
			return err
		}
	}
	if err := appendChecksum(file.File); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// editHistory changes the one bucket in which etcd keeps every revision of every key.
// etcd builds its index from that as it starts, so a key with none left never was.
func editHistory(path string, change Edit) error {
	db, err := bbolt.Open(path, 0o600, nil)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		history := tx.Bucket([]byte(historyBucket))
		changed := map[string][]byte{} // nil deletes
		err := history.ForEach(func(revision, stored []byte) error {
			var kv mvccpb.KeyValue
			if err := proto.Unmarshal(stored, &kv); err != nil {
				return err
			}
			var err error
			switch value, keep := change(string(kv.Key), kv.Value); {
			case !keep:
				changed[string(revision)] = nil
			case !bytes.Equal(value, kv.Value):
				kv.Value = value
				changed[string(revision)], err = proto.Marshal(&kv)
			}
			return err
		})
		for revision, stored := range changed {
			if stored == nil {
				err = errors.Join(err, history.Delete([]byte(revision)))
			} else {
				err = errors.Join(err, history.Put([]byte(revision), stored))
			}
		}
		return err
	})
	return errors.Join(err, db.Close())
}

func appendChecksum(file *os.File) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return err
	}
	_, err := file.Write(sum.Sum(nil))
	return err
}
