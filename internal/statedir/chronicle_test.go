package statedir

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/store/ledger"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestTombstonesAndRotationsOfFormat1OpenWhole(t *testing.T) {
	dir := sample(t, "destroyed1")
	archive := OpenArchive(dir)
	history := archive.History()
	var again strings.Builder
	for _, event := range history {
		fx.Must(t, json.NewEncoder(&again).Encode(event))
	}
	fx.Same(t, "history", again.String(), contentOf(t, filepath.Join(dir, HistoryFile)))
	fx.Same(t, "names in use", archive.Shapes()[0].WriteKey("secrets").Name, "key1")
	record := ledger.Rotations{Last: history[4].Rotation, KeyIDs: KeyIDs(history)}
	fx.Same(t, "events that the history lacks", len(Unrecorded(history, record)), 0)
	fx.Same(t, "events that an empty one lacks", len(Unrecorded(nil, record)), 3)
}

func TestHistoryFromWaitsForAWholeLine(t *testing.T) {
	dir := t.TempDir()
	const line = `{"kind": "rewritten"}` + "\n"
	var offset int64
	for _, step := range []struct {
		content string
		events  int
	}{{line + line[:9], 1}, {line + line, 1}, {line + line, 0}} {
		fx.Must(t, os.WriteFile(filepath.Join(dir, HistoryFile), []byte(step.content), 0o600))
		var events []Event
		events, offset = OpenArchive(dir).HistoryFrom(offset)
		fx.Same(t, "new events", len(events), step.events)
	}
}
