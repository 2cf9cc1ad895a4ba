package install

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// planConfigs decides on the source and the published file. It only ever
// creates them: one that exists may hold the last copy of a key.
func (s *setup) planConfigs(ctx context.Context) error {
	currentPath, err := s.currentConfig()
	if err != nil {
		return err
	}
	if err := s.planModes(currentPath); err != nil {
		return err
	}
	newMember, err := s.isNewMember(ctx, currentPath)
	if err != nil {
		return err
	}
	if newMember {
		return s.planFirstPublish()
	}
	var current *config.File
	if currentPath != "" {
		if current, err = config.Open(s.host.path(currentPath)); err != nil {
			return fmt.Errorf("cannot adopt the API server's config: %w", err)
		}
	}
	if s.published, err = s.openIfThere(s.publishedPath); err != nil {
		return err
	}
	if s.published != nil && current != nil && s.published.Hash() != current.Hash() {
		return fault.Errorf("the API server reads %s, but keyturn has published a different config at %s\n"+
			"  Either may hold a key that stored objects need. Nothing was changed.", currentPath, s.publishedPath).
			WithHint("find one that reads everything with \"keyturn scan --config FILE %s\",\n"+
				"  then keep a copy of the other and overwrite it", text.ShellLine(s.clusterFlags...))
	}
	existed := s.published != nil
	switch {
	case !existed || current != nil:
	case s.common.Continued, s.published.Shape().WriteKey("secrets") == config.Plaintext: // a later machine's daemon has just published it
		s.adviseRewrite()
	default:
		s.warn("The API server has no encryption config, though keyturn has published one. It cannot read what is encrypted until it runs on %s.", s.publishedPath)
	}
	if !existed {
		s.published = current
	}
	if err := s.planSource(currentPath); err != nil {
		return err
	}
	if s.source.Shape().WritesAESGCM() && !s.scheduled() {
		s.warn("%s", config.AESGCMLimit)
	}
	if existed {
		return nil
	}
	summary := "an exact copy of " + currentPath
	if s.published == nil {
		if s.published, err = readersOnly(s.source); err != nil {
			return err
		}
		if err := s.requireReadableData(ctx); err != nil {
			return err
		}
		// This comes last: a recovery key would be no help to a machine that must not make a key.
		if s.makesKey && s.recoveryKey == "" {
			return needsRecoveryKey("making a key")
		}
		summary = "plaintext until every API server has the key"
		s.adviseRewrite()
	}
	s.config(s.publishedPath, "the published file: "+summary, s.published)
	return nil
}

// adviseRewrite says how the objects that are stored in plaintext come to be encrypted.
func (s *setup) adviseRewrite() {
	const begins = "Once every machine is installed, keyturn"
	if automatic, err := strconv.ParseBool(flagValue(s.args, "auto-rewrite")); automatic || err != nil {
		s.next("%s encrypts all that is stored. To wait for that: keyturn wait --for=rewritten%s", begins, s.stateDirFlag())
		return
	}
	s.next("%[1]s starts to encrypt. Then encrypt what is already stored:\n  keyturn wait --for=live%[2]s\n  keyturn rewrite%[2]s", begins, s.stateDirFlag())
}

// stateDirFlag returns what a command needs, after a space, to find the daemon.
func (s *setup) stateDirFlag() string {
	if s.stateDir == defaults.StateDir {
		return ""
	}
	return " --state-dir " + text.ShellWord(s.stateDir)
}

// currentConfig returns the file that the API server reads now, or "".
func (s *setup) currentConfig() (string, error) {
	path, err := s.server.EncryptionConfig()
	if err != nil {
		return "", fault.Wrap(err).WithHint("keyturn can only adopt a config that is a file on this machine")
	}
	return path, nil
}

// planSource opens or makes the source. s.published is nil if nothing is encrypted.
func (s *setup) planSource(currentPath string) (err error) {
	if s.source, err = s.openIfThere(s.sourcePath); err != nil {
		return err
	}
	switch currentPath {
	case "", s.publishedPath:
	case s.sourcePath:
		s.next("%s is now the source. Edit it as before: keyturn passes on what is safe.", s.sourcePath)
	default:
		s.warn("The API server will no longer read %s, and keyturn will not keep it up to date. Edit %s instead.", currentPath, s.sourcePath)
	}

	switch {
	case s.source != nil:
		if err := s.source.Hazards(s.published); err != nil {
			return fmt.Errorf("%s: %w", s.sourcePath, err)
		}
		if currentPath != s.publishedPath && s.published != nil && s.published.Hash() != s.source.Hash() {
			s.warn("%s differs from the API server's config. keyturn will take the cluster there, by safe steps.", s.sourcePath)
		}
	case s.published != nil:
		s.source = s.published
		s.config(s.sourcePath, "the source: an exact copy of the API server's config", s.source)
	default:
		return s.planNewSource()
	}
	return s.requireAskedShape()
}

// planNewSource makes the cluster's first key. The history says so before the key
// exists, so that no report has to guess its age.
func (s *setup) planNewSource() (err error) {
	resources := s.common.Resources
	if len(resources) == 0 {
		resources = []string{"secrets"}
	}
	if s.source, err = config.Generate(cmp.Or(s.common.Provider, config.DefaultProvider), resources); err != nil {
		return OptionError(err.Error())
	}
	s.makesKey = true
	key := s.source.Blocks()[0].Entries[0].Key
	made := statedir.Event{Time: s.common.Now.UTC(), Kind: statedir.KeyMade, Key: &key, Detail: "the installer made " + key.String()}
	history := filepath.Join(s.stateDir, statedir.HistoryFile)
	s.add(Change{Action: s.writing(history), Path: history, Summary: "when the key was made", Minor: true}, func(path string) error {
		return statedir.OpenArchive(filepath.Dir(path)).Log(made)
	})
	s.config(s.sourcePath, "the source, with a new key", s.source)
	s.adviseBackup()
	if !s.sharing {
		s.next("Copy %s to the same path on every other control-plane machine before you install there.", s.sourcePath)
	}
	return nil
}

// requireAskedShape refuses a --provider or --resources that the existing source does
// not have. Where it has them they pass, so that one command serves every machine and every run.
func (s *setup) requireAskedShape() error {
	shape := s.source.Shape()
	for _, name := range s.common.Resources {
		if _, listed := shape.Rules[name]; !listed && !shape.Encrypts(name) {
			return fault.Wrap(OptionError(fmt.Sprintf("--resources only shapes a new source, and %s does not encrypt %q", s.sourcePath, name))).
				WithHint("leave the flag out, and add the resource to that file")
		}
	}
	writesWithIt := func(b config.Block) bool { return b.Entries[0].Key.Provider == s.common.Provider }
	if s.common.Provider != "" && !slices.ContainsFunc(s.source.Blocks(), writesWithIt) {
		return fault.Wrap(OptionError(fmt.Sprintf("--provider only shapes a new source, and %s does not write with %q", s.sourcePath, s.common.Provider))).
			WithHint(`leave the flag out; "keyturn rotate --provider" changes the provider`)
	}
	return nil
}

func (s *setup) openIfThere(path string) (*config.File, error) {
	if !s.host.exists(path) {
		return nil, nil
	}
	return config.Open(s.host.path(path))
}

// config plans a config file, and describes it by the names of its keys.
func (s *setup) config(path, summary string, f *config.File) {
	for _, b := range f.Blocks() {
		keys := make([]string, len(b.Entries))
		for i, e := range b.Entries {
			keys[i] = e.Key.String()
		}
		summary += text.Safe(" (" + strings.Join(b.Resources, ", ") + ": " + strings.Join(keys, ", ") + ")")
	}
	s.dir(filepath.Dir(path), "for a config")
	s.secret(path, summary, f.Bytes())
}

// readersOnly returns the first config for an API server that had none. It
// writes plaintext as before and only gains readers, so it needs no proof
// about the stored data or the other servers. A KMS is left for the daemon to
// add once it is healthy, since a dead one would make the server unready.
func readersOnly(source *config.File) (*config.File, error) {
	var blocks []config.Block
	for _, b := range source.Blocks() {
		static := slices.DeleteFunc(slices.Clone(b.Entries), func(e config.Entry) bool { return !e.Key.Provider.IsStatic() })
		blocks = append(blocks, config.Block{Resources: b.Resources, Entries: slices.Insert(static, 0, config.Entry{Key: config.Plaintext})})
	}
	return config.Render(blocks)
}
