package install

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/fault"
	"github.com/keyturn-project/keyturn/internal/text"
)

// planConfigs decides on the source and the published file. It only ever
// creates them: one that exists may hold the last copy of a key.
func (k *kubeadm) planConfigs() error {
	currentPath, err := k.pod.EncryptionConfig()
	if err != nil {
		return fault.Wrap(err).WithHint("keyturn can only adopt a config that is a file on this machine")
	}
	var current *config.File
	if currentPath != "" {
		if current, err = config.Open(k.host.path(currentPath)); err != nil {
			return fmt.Errorf("cannot adopt the API server's config: %w", err)
		}
	}
	if k.live, err = k.openIfThere(k.layout.live()); err != nil {
		return err
	}
	if k.live != nil && current != nil && k.live.Hash() != current.Hash() {
		return fault.Errorf("the API server reads %s, but keyturn has published a different config at %s\n"+
			"  Either may hold a key that stored objects need. Nothing was changed.", currentPath, k.layout.live()).
			WithHint("find one that reads everything with \"keyturn scan --config FILE --apiserver-manifest %s\",\n"+
				"  then keep a copy of the other and overwrite it", k.Manifest)
	}
	published := k.live != nil
	if published && current == nil {
		k.warn("The API server has no encryption config, though keyturn has published one. Was it upgraded without --patches? This puts it back on %s.", k.layout.live())
	}
	if !published {
		k.live = current
	}
	if err := k.planSource(currentPath); err != nil {
		return err
	}
	if published {
		return nil
	}
	summary := "an exact copy of " + currentPath
	if k.live == nil {
		if k.live, err = readersOnly(k.source); err != nil {
			return err
		}
		summary = "writes plaintext until every API server can read the source's key"
		k.next("Once every machine is installed, keyturn starts to encrypt. Then encrypt what is already stored:\n"+
			"  keyturn wait --for=live\n  keyturn rewrite --config %s --apiserver-manifest %s --kubeconfig %s",
			text.ShellWord(k.Source), text.ShellWord(k.Manifest), text.ShellWord(k.layout.kubeconfig()))
	}
	k.config(k.layout.live(), "the published file: "+summary, k.live)
	return nil
}

// planSource finds or makes the source. k.live is nil if nothing is encrypted.
func (k *kubeadm) planSource(currentPath string) (err error) {
	adoptable := currentPath != "" && currentPath != k.layout.live()
	switch {
	case k.Source != "":
	case adoptable && !k.host.exists(k.layout.source()) && k.host.mountable(currentPath):
		// The operator's tooling goes on delivering to the same file, and an
		// upgrade that forgets the patch falls back to one that is up to date.
		k.Source = currentPath
	default:
		k.Source = k.layout.source()
	}
	if k.Source == k.layout.live() {
		return errSameFile
	}
	if err := k.host.requireMountable(k.Source); err != nil {
		return err
	}
	if k.source, err = k.openIfThere(k.Source); err != nil {
		return err
	}
	switch {
	case adoptable && k.Source == currentPath:
		k.next("%s is now the source. Edit it as before: keyturn passes on what is safe.", k.Source)
	case adoptable:
		k.warn("The API server will no longer read %s, and keyturn will not keep it up to date. Edit %s instead.", currentPath, k.Source)
	}

	switch {
	case k.source != nil:
		if err := k.source.Hazards(k.live); err != nil {
			return fmt.Errorf("%s: %w", k.Source, err)
		}
		running := slices.ContainsFunc(k.pod.Pod.Spec.Containers, isSidecar)
		if !running && k.live != nil && k.live.Hash() != k.source.Hash() {
			k.warn("%s differs from the API server's config. keyturn will take the cluster there, by safe steps.", k.Source)
		}
	case k.live != nil:
		k.source = k.live
		k.config(k.Source, "the source: an exact copy of the API server's config", k.source)
	default:
		if k.source, err = config.Generate(k.Provider, k.Resources); err != nil {
			return OptionError(err.Error())
		}
		k.config(k.Source, "the source, with a new key", k.source)
		k.warn("This makes a new key. If another control-plane machine already has a source, stop: copy that file to %s first.", k.Source)
		k.next("Back up %s. Copy it to the same path on every other control-plane machine BEFORE installing there: each would otherwise make a key of its own.", k.Source)
	}
	return nil
}

func (k *kubeadm) openIfThere(path string) (*config.File, error) {
	if !k.host.exists(path) {
		return nil, nil
	}
	return config.Open(k.host.path(path))
}

// config plans a config file, and describes it by the names of its keys.
func (k *kubeadm) config(path, summary string, f *config.File) {
	for _, b := range f.Blocks() {
		keys := make([]string, len(b.Entries))
		for i, e := range b.Entries {
			keys[i] = e.Key.String()
		}
		summary += "\n" + text.Safe(strings.Join(b.Resources, ", ")+": "+strings.Join(keys, ", "))
	}
	k.dir(filepath.Dir(path), "for a config")
	k.secret(path, summary, f.Bytes())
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
