package recovery

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// manual returns the blocks of shell commands under a heading of a page.
func manual(t *testing.T, page, heading string) (blocks []string) {
	data, err := os.ReadFile("../../docs/" + page)
	fx.Must(t, err)
	_, section, _ := strings.Cut(string(data), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestWhoOpensLaterSnapshots(t *testing.T) {
	t.Parallel()
	oldKey, newKey := newRecoveryKey(t), newRecoveryKey(t)
	shareSecret := testenv.WriteFile(t, "sa.key", rand.Text()+rand.Text())
	keepHistory := testenv.APIServerOptions{Flags: []string{"--etcd-compaction-interval=0"}}
	m := startMember(t, "cp1", aescbc("first"), keepHistory, "--share-secret="+shareSecret, "--recovery-key="+oldKey+".pub")
	e := m.API.Etcd
	m.AwaitInSync()
	disk := t.TempDir()
	finish(t, 0, shell(t, disk, "cp -a "+filepath.Dir(m.Source)+" "+shareSecret+" "+oldKey+".pub ."))
	snapshots := []string{snapshot(t, e)}
	keyturn(t, 0, "extract", "secrets/default/db", "--snapshot", snapshots[0], "--keys-from", disk)

	second := turn(t, "--keep=0", m)
	snapshots = append(snapshots, snapshot(t, e))
	m.Daemon.Stop()
	for i, flag := range m.Flags {
		m.Flags[i] = strings.Replace(flag, oldKey, newKey, 1)
	}
	m.StartDaemon()
	turn(t, "--keep=0", m)
	snapshots = append(snapshots, snapshot(t, e))
	last := regexp.MustCompile(`secret: "?([^"\s}]+)`).FindStringSubmatch(m.SourceText())[1]

	t.Run("not a copy of the disk", func(t *testing.T) {
		everything := []string{"--keys-from", disk}
		for _, path := range snapshots {
			everything = append(everything, "--keys-from", path)
		}
		for _, path := range snapshots[1:] {
			stdout, _ := keyturn(t, 1, append([]string{"extract", "secrets/default/db", "--snapshot", path}, everything...)...)
			fx.Equal(t, "what is printed", stdout, "")
		}
		// Nor is the key anywhere in them for another program to find.
		finish(t, 1, shell(t, disk, "grep -r -a -F -e '"+last+"' -e AGE-SECRET-KEY . "+strings.Join(snapshots, " ")))
	})

	drill := func(exit int, key, backup string) {
		t.Helper()
		finish(t, exit, shell(t, filepath.Dir(key), "BACKUP="+backup+"; "+manual(t, "backups.md", "The drill")[0]))
	}
	t.Run("a changed recovery key", func(t *testing.T) {
		drill(0, oldKey, snapshots[1])
		drill(1, oldKey, snapshots[2])
		drill(0, newKey, snapshots[2])
		drill(1, newKey, snapshots[1])
		keyturn(t, 0, "scan", "--snapshot", snapshots[1], "--keys-from", newKey, "--keys-from", snapshots[2])
	})

	t.Run("the stock age command", func(t *testing.T) {
		testenv.Tool(t, "age")
		testenv.Tool(t, "etcdctl")
		blocks := manual(t, "backups.md", "Opening a record without keyturn")
		fx.Equal(t, "ways", len(blocks), 2)
		for _, script := range blocks {
			cmd := shell(t, filepath.Dir(newKey), "set +e; "+script)
			cmd.Env = append(cmd.Env, "BACKUP="+snapshots[2], "ETCDCTL_ENDPOINTS="+e.Endpoints[0])
			out, _ := cmd.Output() // age fails on the records for the old key
			fx.Contains(t, string(out), `"name":"first","secret":"`+fx.Secret("first")+`"`, strings.TrimPrefix(second, "aescbc/"), last)
		}
	})
}
