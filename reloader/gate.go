package reloader

import (
	"context"
	"time"

	"github.com/keyturn-project/keyturn/kms"
)

// Gate decides what goes live.
type Gate interface {
	// Next is called on every pass, one call at a time, also when the source is
	// unchanged, missing or broken. ctx ends with the pass, or earlier if the
	// source changes. After an error only the Step's RequeueAfter counts, and
	// the pass is retried with back-off unless the error is a *kms.ConfigError.
	Next(ctx context.Context, pass Pass) (Step, error)
}

// Pass is what the reloader knows when it asks the Gate.
type Pass struct {
	// Source is the file's content, or nil if it is unusable.
	Source *kms.Config
	// SourceHash is the hash of the file's bytes, usable or not. It is empty if
	// the file could not be read.
	SourceHash string
	// SourceErr says why Source is nil, and names the file.
	SourceErr error
	// Current is the live config, or nil if there is none yet.
	Current *kms.Config
}

// Step is a Gate's answer. The zero Step changes nothing.
type Step struct {
	// Config is to go live, and need not be the source. If it is nil, or has
	// the live config's hash, nothing is loaded and no KMS is called. After a
	// swap, the next pass follows at once.
	Config *kms.Config
	// SkipHealth lets Config go live without a check of its KMS providers.
	SkipHealth bool
	// Commit, if not nil, is called once Config is loaded and healthy. An error
	// keeps the live config. After nil the swap is certain, even if ctx has ended.
	Commit func(ctx context.Context) error
	// RequeueAfter, if positive, asks for another pass within that time, whether
	// or not this one succeeds.
	RequeueAfter time.Duration
}

// Result is the outcome of a pass.
type Result struct {
	// SourceHash is that of the Pass.
	SourceHash string
	// Swapped reports whether another config went live.
	Swapped bool
	// Err is the error of the Gate, the load, the health check (an
	// *UnhealthyError) or Commit. Failing those, it is the Pass's SourceErr.
	Err error
}
