package statedir

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// Event is a line of the history.
type Event struct {
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	// Hash is empty for an event that is about no one config.
	Hash string `json:"hash"`
	// Detail is for people: a step's summary, what was approved, or what happened.
	Detail string `json:"detail,omitempty"`
	// Revision is etcd's at the scan that allowed a step, or that ended a rewrite.
	Revision int64 `json:"revision,omitempty"`
	// Objects is how many a rewrite moved.
	Objects  int64            `json:"objects,omitempty"`
	Rotation *ledger.Rotation `json:"rotation,omitempty"`
	KeyID    *status.KeyID    `json:"keyID,omitempty"`
	Key      *config.Key      `json:"key,omitempty"`
}

// EventKind says what happened to a config.
type EventKind string

// The kinds of event.
const (
	Published EventKind = "published"
	Adopted   EventKind = "adopted"  // found at the published path on the first start
	Foreign   EventKind = "foreign"  // written there by someone else
	Restored  EventKind = "restored" // put back after a deletion or damage
	Approved  EventKind = "approved"
)

// Log adds a line to the history. Only an approval is worth an fsync: the
// other events are about files that the archive holds durably.
func (a *Archive) Log(e Event) error {
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(filepath.Join(a.dir, HistoryFile), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if endsInMidLine(f) {
		line = append([]byte{'\n'}, line...) // after a line that a crash cut short
	}
	if _, err = f.Write(append(line, '\n')); err == nil && e.Kind == Approved {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

func endsInMidLine(f *os.File) bool {
	var last [1]byte
	info, err := f.Stat()
	if err == nil {
		_, err = f.ReadAt(last[:], info.Size()-1)
	}
	return err == nil && last[0] != '\n'
}

// Note is Log for an event that nothing depends on. A failure only goes to the daemon's log.
func (a *Archive) Note(ctx context.Context, e Event) {
	if err := a.Log(e); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot add to the history", "event", e.Kind)
	}
}

// History returns the events that can be read, oldest first.
func (a *Archive) History() []Event {
	events, _ := a.HistoryFrom(0)
	return events
}

// HistoryFrom returns the events after an offset in the history, and the offset
// after them. A line that is still being written is left for the next call.
func (a *Archive) HistoryFrom(offset int64) (events []Event, next int64) {
	f, err := os.Open(filepath.Join(a.dir, HistoryFile))
	if err != nil {
		return nil, 0 // none yet, or lost
	}
	defer func() { _ = f.Close() }()
	data, _ := io.ReadAll(io.NewSectionReader(f, offset, math.MaxInt64))
	for line := range bytes.Lines(data) {
		var e Event
		if json.Unmarshal(line, &e) == nil && e.Kind != "" {
			events = append(events, e)
		} else if !bytes.HasSuffix(line, []byte("\n")) {
			break
		}
		offset += int64(len(line))
	}
	return events, offset
}
