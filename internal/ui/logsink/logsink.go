// Package logsink keeps a daemon from waiting for whoever reads its log.
package logsink

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
)

// backlog is how many lines wait for a slow reader before any is dropped.
const backlog = 1024

// Sink is a writer that never blocks and never fails. It drops what its reader
// does not take, and says how much once the reader is back.
type Sink struct {
	queue   chan entry
	dropped atomic.Int64
}

// entry is a line or, with flushed set, a request to hear when all before it are out.
type entry struct {
	line    []byte
	flushed chan struct{}
}

// New returns a Sink that writes to w for the rest of the process's life.
func New(w io.Writer) *Sink {
	s := &Sink{queue: make(chan entry, backlog)}
	go func() {
		for e := range s.queue {
			if e.flushed != nil {
				close(e.flushed)
				continue
			}
			_, err := w.Write(e.line)
			if err == nil && len(s.queue) == 0 && s.dropped.Load() > 0 {
				klog.Background().Info("Dropped log lines that nobody was reading", "lines", s.dropped.Swap(0))
			}
		}
	}()
	return s
}

func (s *Sink) Write(line []byte) (int, error) {
	select {
	case s.queue <- entry{line: bytes.Clone(line)}:
	default:
		s.dropped.Add(1)
	}
	return len(line), nil
}

// Flush waits, no longer than limit, for the lines so far to be written.
func (s *Sink) Flush(limit time.Duration) {
	timeout, flushed := time.After(limit), make(chan struct{})
	select {
	case s.queue <- entry{flushed: flushed}:
	case <-timeout:
		return
	}
	select {
	case <-flushed:
	case <-timeout:
	}
}
