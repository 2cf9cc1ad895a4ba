// Package compression reads the frames in which Kubernetes 1.38 and later can
// store an object. A frame lies inside the encryption, if there is any:
//
//	"\x00k8s"  algorithm (1 byte)  CRC32C of all other bytes (4, little-endian)  body
//
// The body of algorithm 0 is the object. That of algorithm 1 is the object's
// length as a varint, and then a raw DEFLATE stream.
package compression

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	magic       = "\x00k8s"
	algorithmAt = len(magic)
	checksumAt  = algorithmAt + 1
	bodyAt      = checksumAt + crc32.Size

	verbatim = 0
	deflated = 1

	// maxObject is the largest object that kube-apiserver compresses or expands.
	maxObject = 1472 << 10
)

var (
	// ErrDamaged is the error for a frame that no API server would read.
	ErrDamaged = errors.New("its compressed form is damaged")
	// ErrUnknownAlgorithm is the error for a sound frame that a later Kubernetes wrote.
	ErrUnknownAlgorithm = errors.New("it is compressed in a way that this keyturn does not know")
)

// inflaters are reused, because each has a window larger than most objects.
var inflaters = sync.Pool{New: func() any { return flate.NewReader(bytes.NewReader(nil)) }}

// IsFrame reports whether data is a frame that matches its checksum.
func IsFrame(data []byte) bool {
	if len(data) < bodyAt || !bytes.HasPrefix(data, []byte(magic)) {
		return false
	}
	table := crc32.MakeTable(crc32.Castagnoli)
	sum := crc32.Update(crc32.Checksum(data[:checksumAt], table), table, data[bodyAt:])
	return sum == binary.LittleEndian.Uint32(data[checksumAt:])
}

// Expand returns the object in a frame, and any other data as it is.
func Expand(data []byte) ([]byte, error) {
	switch {
	case !bytes.HasPrefix(data, []byte(magic)):
		return data, nil
	case !IsFrame(data):
		return nil, ErrDamaged
	case data[algorithmAt] == verbatim:
		return data[bodyAt:], nil
	case data[algorithmAt] == deflated:
		return inflate(data[bodyAt:])
	}
	unknown := fmt.Errorf("%w (algorithm %d)", ErrUnknownAlgorithm, data[algorithmAt])
	return nil, fault.Wrap(unknown).WithHint("use a keyturn that is newer than the cluster's Kubernetes")
}

// inflate is as strict as kube-apiserver, so that nothing passes here that it refuses.
func inflate(body []byte) ([]byte, error) {
	length, width := binary.Uvarint(body)
	if length == 0 || length > maxObject || !slices.Equal(body[:width], binary.AppendUvarint(nil, length)) {
		return nil, ErrDamaged
	}
	stream := bytes.NewReader(body[width:])
	inflater := inflaters.Get().(io.Reader)
	defer inflaters.Put(inflater)
	if err := inflater.(flate.Resetter).Reset(stream, nil); err != nil {
		return nil, ErrDamaged
	}
	object := make([]byte, length)
	if _, err := io.ReadFull(inflater, object); err != nil {
		return nil, ErrDamaged
	}
	if _, err := io.ReadFull(inflater, make([]byte, 1)); !errors.Is(err, io.EOF) || stream.Len() > 0 {
		return nil, ErrDamaged
	}
	return object, nil
}
