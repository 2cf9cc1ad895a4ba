package reloader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/config/watch"
	"github.com/keyturn-project/keyturn/internal/ui/text"
	"github.com/keyturn-project/keyturn/kms"
)

// settleWait is how long a pass waits for a write to end before it goes ahead
// with the source as it was, so that a slow writer cannot starve the Gate.
const settleWait = time.Second

var errBeingWritten = errors.New("the file is still being written")

// source is the last settled version of the file, and what was made of it.
type source struct {
	snapshot watch.Snapshot
	parsed   *config.File
	parseErr error
}

// update reads the file, and parses it if it has changed.
func (s *source) update(ctx context.Context, file *watch.File) (changed, settled bool) {
	ctx, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	snapshot, settled := file.Read(ctx, s.snapshot)
	if !settled || snapshot.Same(s.snapshot) {
		return false, settled
	}
	*s = source{snapshot: snapshot, parseErr: snapshot.Err}
	if snapshot.Err == nil {
		s.parsed, s.parseErr = config.Parse(snapshot.Data)
	}
	return true, true
}

// pass judges the source against the live config, which a Gate may have
// changed since the source was parsed.
func (s *source) pass(path string, current *kms.Config, settings Config) Pass {
	err := s.parseErr
	switch {
	case err != nil:
	case s.parsed == nil:
		err = errBeingWritten
	default:
		err = s.parsed.Hazards((*config.File)(current))
	}
	if err == nil {
		err = settings.checkLosses(current, (*kms.Config)(s.parsed))
	}
	pass := Pass{SourceHash: s.snapshot.Hash, Current: current}
	switch {
	case err == nil:
		pass.Source = (*kms.Config)(s.parsed)
	case s.snapshot.Err != nil:
		pass.SourceErr = err // names the path already
	default:
		pass.SourceErr = fmt.Errorf("%s: %w", text.Safe(path), err)
	}
	return pass
}
