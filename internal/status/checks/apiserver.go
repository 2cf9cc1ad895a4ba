package checks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func (s *subject) checkReady(ctx context.Context) (string, error) {
	if s.API == nil {
		return "", errNoAPI
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	err := s.API.Ready(ctx)
	if errors.Is(err, apiserver.ErrNotReady) {
		return "", err
	}
	return s.API.URL() + " is ready", apiError(err)
}

const installHint = `"keyturn install" sets up the API server's flags`

// openFile returns the published config.
func (s *subject) openFile() (*config.File, error) {
	path := cmp.Or(s.Publish, s.Config)
	if path == "" && s.Manifest != nil {
		var err error
		if path, err = s.Manifest.EncryptionConfig(); err != nil {
			return nil, fault.Wrap(err).WithHint("name the file with --publish")
		}
		if path == "" {
			return nil, fault.Errorf("%s has no --encryption-provider-config", s.Manifest.Path).WithHint(installHint)
		}
	}
	if path == "" {
		return nil, notApplicable("no --publish, --config or --apiserver-manifest was given")
	}
	return config.Open(path)
}

// needFile is for the other checks, so that a bad file is reported only once.
func (s *subject) needFile() (*config.File, error) {
	file, err := s.file()
	if err != nil && !errors.As(err, new(notApplicable)) {
		err = fault.Unknown(errors.New("needs the published file"))
	}
	return file, err
}

func (s *subject) checkPublished(context.Context) (string, error) {
	file, err := s.file()
	if err != nil {
		return "", err
	}
	if err := s.manifestNames(file); err != nil {
		return "", err
	}
	hash := text.ShortHash(file.Hash())
	if s.API == nil {
		return hash + " is a valid config; with no --kubeconfig, the API server was not asked", nil
	}
	o, err := s.observe()
	switch {
	case err != nil:
		return "", apiError(err)
	case o.Hash == file.Hash():
		return "the API server has loaded " + hash, nil
	case o.Hash != "":
		return "", fault.Errorf("the API server has loaded %s, but the published file is %s", text.ShortHash(o.Hash), hash).
			WithHint("a reload takes up to a minute; if this lasts, the server reads another file or rejects this one")
	case !o.Encrypts:
		return "", fault.Errorf("the API server shows no sign of an encryption config").WithHint(installHint)
	}
	return fmt.Sprintf("the API server has a config; %s does not say which, so only CanarySecret can show that it is %s", o.Version, hash), nil
}

// manifestNames fails if the API server's next start would not load file.
func (s *subject) manifestNames(file *config.File) error {
	if s.Manifest == nil {
		return nil
	}
	path, err := s.Manifest.EncryptionConfig()
	if err == nil && path == "" {
		return fault.Errorf("%s has no --encryption-provider-config", s.Manifest.Path).WithHint(installHint)
	}
	theirs, err := os.Stat(path)
	if err != nil {
		return nil //nolint:nilerr // from inside a container, the host's path may lead nowhere
	}
	if ours, err := os.Stat(s.Publish); err == nil && !os.SameFile(ours, theirs) {
		return fault.Errorf("the API server reads %s, not %s", path, s.Publish).WithHint(installHint)
	}
	if data, err := config.ReadFile(path); err == nil && config.Hash(data) != file.Hash() {
		return fault.Errorf("the API server reads %s, which differs from %s", path, cmp.Or(s.Publish, s.Config)).
			WithHint(`"keyturn status" says what a change is waiting for`)
	}
	return nil
}

func (s *subject) checkAutoReload(context.Context) (string, error) {
	const flag = "--encryption-provider-config-automatic-reload=true"
	if s.Manifest != nil && !s.Manifest.AutoReload() {
		return "", fault.Errorf("%s lacks %s, so each step would wait for a restart", s.Manifest.Path, flag).WithHint(installHint)
	}
	if s.API == nil {
		if s.Manifest == nil {
			return "", errNoAPI
		}
		return "the manifest has " + flag, nil
	}
	o, err := s.observe()
	if err != nil {
		return "", apiError(err)
	}
	if !o.AutoReload {
		return "", fault.Errorf("the API server runs without " + flag + ", so each step would wait for a restart").WithHint(installHint)
	}
	return "the API server polls its config", nil
}
