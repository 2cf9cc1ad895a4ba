package unpack

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	// defaultMaxBytes is twice the largest database that etcd recommends.
	defaultMaxBytes = 16 << 30
	// Past anyRatioBytes, the default also refuses what has grown more than
	// maxRatio times, so that a bomb does not get to fill the disk first.
	anyRatioBytes = 512 << 20
	maxRatio      = 200

	maxDepth = 8
	maxFiles = 200_000
	// maxWindow bounds a decompressor's memory. It is what "zstd --long" takes.
	maxWindow = 128 << 20
)

// ErrLimit is in the error for an input that unpacks to too much.
var ErrLimit = errors.New("it is past a limit of unpacking")

// budget holds one Walk to its limits.
type budget struct {
	ctx      context.Context
	maxBytes int64
	// bytes counts what has been read at each depth of wrapping. The input is at 0.
	bytes   [maxDepth + 1]int64
	buffers [maxDepth + 1]*bufio.Reader
	files   int
	// exceeded, once set, fails every read.
	exceeded error
}

func (b *budget) exceed(hint, format string, args ...any) {
	b.exceeded = cmp.Or(b.exceeded, fault.Unknown(fault.Errorf("%w: %s", ErrLimit, fmt.Sprintf(format, args...)).WithHint("%s", hint)))
}

const (
	raiseHint  = "if it really is a backup, allow its size with --max-unpacked"
	unpackHint = "if it really is a backup, unpack it yourself"
)

func (b *budget) enter(depth int) error {
	if depth > maxDepth {
		b.exceed(unpackHint, "more than %d wrappings, one inside another", maxDepth)
	}
	return b.exceeded
}

// admit counts a file of an archive, and refuses it at once if it says that it is too large.
func (b *budget) admit(size int64) error {
	b.files++
	if b.files > maxFiles {
		b.exceed(unpackHint, "more than %d files", maxFiles)
	}
	b.checkSize(size)
	return b.exceeded
}

func (b *budget) checkSize(size int64) {
	if limit := cmp.Or(b.maxBytes, defaultMaxBytes); size > limit {
		b.exceed(raiseHint, "more than %d MiB", limit>>20)
	}
}

// buffer returns input, buffered and counted. Only one file is open at each depth.
func (b *budget) buffer(depth int, input io.Reader) *bufio.Reader {
	if b.buffers[depth] == nil {
		b.buffers[depth] = bufio.NewReaderSize(nil, HeadSize)
	}
	b.buffers[depth].Reset(&meter{budget: b, depth: depth, input: input})
	return b.buffers[depth]
}

type meter struct {
	*budget
	depth int
	input io.Reader
	// err is repeated, because a buffer that reads ahead reports it only once.
	err error
}

func (m *meter) Read(p []byte) (n int, err error) {
	m.exceeded = cmp.Or(m.exceeded, m.ctx.Err())
	if err := cmp.Or(m.exceeded, m.err); err != nil {
		return 0, err
	}
	n, m.err = m.input.Read(p)
	m.bytes[m.depth] += int64(n)
	m.checkSize(m.bytes[m.depth])
	if m.maxBytes == 0 && m.bytes[m.depth] > anyRatioBytes+maxRatio*m.bytes[0] {
		m.exceed(raiseHint, "it expands more than %d times", maxRatio)
	}
	return n, m.err
}
