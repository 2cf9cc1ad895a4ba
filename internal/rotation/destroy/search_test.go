package destroy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/command/defaults"
	"github.com/keyturn-project/keyturn/internal/command/install"
	"github.com/keyturn-project/keyturn/internal/kube/staticpod"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func write(t *testing.T, path, content string) string {
	t.Helper()
	fx.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	fx.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (m *machine) destroy(t *testing.T, name string) *Plan {
	t.Helper()
	plan, err := Prepare(t.Context(), name, m.opts)
	fx.Must(t, err)
	fx.Must(t, plan.Apply(day(9)))
	return plan
}

func TestConfigsThatAJoinSetAsideAreErased(t *testing.T) {
	m := published(t, aescbc("leaked"), aescbc("new"))
	root := t.TempDir()
	dir := root + defaults.Dir
	write(t, root+"/etc/hostname", "cp1\n")
	write(t, dir+"/source/encryption.yaml", aescbc("never-published", "leaked"))
	m.opts.Published = write(t, dir+"/live/encryption.yaml", aescbc("leaked", "other"))
	join, err := install.Kubeadm{Common: install.Common{Root: root, Join: true, Now: day(3)}}.Plan(t.Context())
	fx.Must(t, err)
	fx.Must(t, join.Apply(t.Context()))
	write(t, m.opts.Published, aescbc("new")) // the source is an adopted one, elsewhere
	fx.Equal(t, "copies that the join made", filesWith(t, dir, "leaked"), 2)

	plan := m.destroy(t, "leaked")
	fx.Must(t, plan.CheckGone())
	fx.Equal(t, "files that were changed", len(plan.Files), 3)
	fx.Equal(t, "copies of the key", filesWith(t, dir, "leaked"), 0)
	fx.Equal(t, "copies of another key", filesWith(t, dir, "other"), 1)

	fx.Equal(t, "files with a key that only a backup has", len(m.destroy(t, "never-published").Files), 1)
	fx.Equal(t, "copies of that key", filesWith(t, dir, "never-published"), 0)
}

func TestAKeyIsNotDestroyedWhileACopyIsLeft(t *testing.T) {
	m := published(t, aescbc("leaked"), aescbc("new"))
	former := testenv.WriteFile(t, "enc.yaml", aescbc("leaked"))
	write(t, filepath.Join(m.opts.Published, "..", "..", "backup", "kube-apiserver.yaml.20260101T000000Z.0123abcd"), fmt.Sprintf(`
kind: Pod
spec:
  containers: [{name: kube-apiserver, args: [--encryption-provider-config=/enc/enc.yaml], volumeMounts: [{name: enc, mountPath: /enc}]}]
  volumes: [{name: enc, hostPath: {path: %q}}]
`, filepath.Dir(former)))
	write(t, m.opts.Source+".other-cluster", strings.ReplaceAll(aescbc("leaked"), fx.Secret("leaked"), fx.Secret("a namesake")))

	for _, ownFiles := range []int{1, 0} {
		plan := m.destroy(t, "leaked")
		fx.Equal(t, "keyturn's own files", len(plan.Files), ownFiles)
		fx.Equal(t, "other files", fmt.Sprint(plan.Others), "["+former+"]")
		fx.Equal(t, "destroyed", plan.Destroyed, false)
		fx.Contains(t, fmt.Sprint(plan.CheckGone()), "still in 1 other file")
	}
	fx.Equal(t, "the operator's copies", filesWith(t, former, "leaked"), 1)

	fx.Must(t, os.Remove(former))
	fx.Must(t, m.destroy(t, "leaked").CheckGone())
}

func TestADirectoryBelowTheSourcesIsSearched(t *testing.T) {
	m := published(t, aescbc("leaked"), aescbc("new"))
	m.opts.Published = write(t, filepath.Join(filepath.Dir(m.opts.Source), "live", "encryption.yaml"), aescbc("new"))
	left := write(t, m.opts.Published+".bak", aescbc("leaked"))
	fx.Equal(t, "other files", fmt.Sprint(m.destroy(t, "leaked").Others), "["+left+"]")
}

func TestTheOperatorIsNotToldToDeleteALastCopyThatEtcdNeeds(t *testing.T) {
	m := published(t, aescbc("leaked"), aescbc("new"))
	last := write(t, m.opts.Source+".bak", aescbc("leaked"))
	store := testenv.StartEtcd(t, testenv.EtcdOptions{})
	m.destroy(t, "leaked")
	m.opts.Etcd = store.Dial()
	store.LoadSecrets(testenv.Secrets{EncryptionConfig: last, Count: 2}) // as by a restore
	m.refuses(t, "leaked", "etcd holds 2 objects")

	// With no copy left here, a second run would delete the sealed records.
	fx.Must(t, os.Remove(last))
	m.refuses(t, "leaked", "etcd holds 2 objects", "sealed records")
	store.DeletePrefix("/registry/secrets/")
	store.LoadSecrets(testenv.Secrets{EncryptionConfig: m.opts.Published, Count: 2})
	fx.Must(t, m.destroy(t, "leaked").CheckGone())
}

func TestAFileThatThePodMountsIsNotOfferedForDeletion(t *testing.T) {
	m := published(t, aescbc("leaked"), aescbc("new"))
	adopted, loose := m.opts.Source+".adopted", m.opts.Source+".bak"
	write(t, adopted, aescbc("leaked"))
	write(t, loose, aescbc("leaked"))
	var err error
	m.opts.Manifest, err = staticpod.Read(testenv.WriteFile(t, "kube-apiserver.yaml", fmt.Sprintf(
		`{kind: Pod, spec: {containers: [{name: kube-apiserver}], volumes: [{name: enc, hostPath: {path: %q, type: File}}]}}`, adopted)))
	fx.Must(t, err)
	plan := m.destroy(t, "leaked")
	fx.Contains(t, plan.Mounted[adopted], `the volume "enc"`)
	fx.Equal(t, "mounted files", len(plan.Mounted), 1)
	fx.Contains(t, fmt.Sprint(plan.CheckGone()), "delete none that the API server's Pod mounts")
}
