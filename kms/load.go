package kms

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
)

// Load builds the transformers of cfg. ctx bounds the load only: the Set lives
// until its Close, which the caller owes it.
//
// As in kube-apiserver, a KMS v2 plugin that is away holds the load up for its
// timeout but does not fail it. Set.Check tells whether the Set can serve. An
// error that trying again cannot cure is a *ConfigError.
func Load(ctx context.Context, cfg *Config) (*Set, error) {
	if cfg == nil || cfg.Hash() == "" {
		return nil, errors.New("kms.Load needs a Config from kms.Parse")
	}
	if err := cfg.file().CheckFeatureGates(); err != nil {
		return nil, err
	}

	// Upstream's context is the lifetime of its KMS connections.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, end)
	transformers, err := loadUpstream(life, cfg.file().Loadable())
	if !detach() || ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		end()
		return nil, err
	}

	set := &Set{config: cfg, transformers: transformers, end: end}
	for _, entry := range cfg.file().KMSEntries() {
		p, err := newProvider(set, entry)
		if err != nil {
			set.Close()
			return nil, err
		}
		set.providers = append(set.providers, p)
	}
	return set, nil
}

// loadUpstream hands data to a loader that only takes a path. A pipe gives it
// exactly these bytes, and puts no key on a disk.
func loadUpstream(life context.Context, data []byte) (encryptionconfig.StaticTransformers, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	go func() {
		_, _ = w.Write(data) // fails only once nobody is reading
		_ = w.Close()
	}()

	descriptors := "/dev/fd"
	if runtime.GOOS == "linux" {
		descriptors = "/proc/self/fd" // a chroot may lack the link to it
	}
	loaded, err := encryptionconfig.LoadEncryptionConfig(life, fmt.Sprintf("%s/%d", descriptors, r.Fd()), true, "")
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("reading a pipe, which needs %s: %w", descriptors, pathErr)
	}
	if err != nil {
		// Upstream's message can quote the file, keys and all.
		return nil, &ConfigError{
			Cause: "k8s.io/apiserver cannot build transformers from this file",
			Hint:  "check the length of each key, each KMS endpoint, and that no rule follows a wildcard that covers it",
		}
	}
	return loaded.Transformers, nil
}
