package recover

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keyturn-project/keyturn/internal/command/keysearch"
	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func parse(t *testing.T, blocks ...string) *config.File {
	t.Helper()
	f, err := config.Parse([]byte(fx.Header + strings.Join(blocks, "")))
	fx.Must(t, err)
	return f
}

// blank returns the plan of a blank machine, for a backup that lost has written these resources of.
func blank(t *testing.T, lost *config.File, resources ...string) *Plan {
	dir := t.TempDir()
	p := &Plan{Source: filepath.Join(dir, "source.yaml"), needs: &scan.Needs{}}
	p.opts = Options{StateDir: filepath.Join(dir, "state"), Found: &keysearch.Found{}, RecoveryKeys: []string{"recovery.key.pub"}}
	p.opts.Found.Add(lost, keysearch.Place{})
	for _, resource := range resources {
		entry, _ := lost.Entry(lost.Shape().WriteKey(resource))
		p.needs.Met = append(p.needs.Met, scan.Need{Resource: resource, Entry: entry, From: lost, Objects: 1})
	}
	return p
}

func (p *Plan) mustRebuild(t *testing.T) {
	t.Helper()
	base, err := p.firstSource()
	fx.Must(t, err)
	fx.Must(t, p.complete(base))
	fx.Must(t, p.after.Hazards())
}

func TestTheDaemonLearnsThatANewKeyIsInNoBackup(t *testing.T) {
	p := blank(t, parse(t, fx.Block("secrets", fx.Static("aescbc", "old"))), "secrets")
	p.mustRebuild(t)
	fx.Must(t, p.Apply(t.Context()))
	fx.Same(t, "the keys that keyturn made", recovery.MadeIn(statedir.OpenArchive(p.opts.StateDir).History()), []config.Key{p.after.Shape().WriteKey("secrets")})
	fx.Equal(t, "whether a second run would look for a daemon", statedir.IsUsed(p.opts.StateDir), false)
}

func TestEachResourceMayHaveItsOwnKey1(t *testing.T) {
	key1 := fx.Static("aescbc", "key1")
	namesake := strings.Replace(key1, fx.Secret("key1"), fx.Secret("another"), 1)
	for _, others := range []string{"configmaps", "*.*"} {
		for _, providers := range []string{key1, namesake} {
			lost := parse(t, fx.Block("secrets", key1), fx.Block(others, providers))
			p := blank(t, lost, "configmaps", "secrets")
			p.mustRebuild(t)
			for _, resource := range []string{"configmaps", "secrets"} {
				fx.Equal(t, "the write key of "+resource, p.after.Shape().WriteKey(resource).String(), p.NewKeys[0])
				fx.Equal(t, "whether it reads "+resource, p.after.Shape().Reads(resource, lost.Shape().WriteKey(resource)), true)
			}
		}
	}
}

func TestAnOldSourceDecryptsNoResource(t *testing.T) {
	secrets := fx.Block("secrets", fx.Static("aescbc", "first"))
	p := blank(t, parse(t, secrets, fx.Block("configmaps", fx.Static("aescbc", "later"))), "configmaps", "secrets")
	fx.Must(t, p.complete(parse(t, secrets)))
	fx.Equal(t, "the keys of ConfigMaps", fmt.Sprint(p.after.Shape().Keys("configmaps")), "[aescbc/first aescbc/later]")

	p.before, p.opts.Member = parse(t, secrets), &control.Report{}
	fx.Must(t, p.planMember(t.Context()))
	fx.Equal(t, "their keys on a member", fmt.Sprint(p.after.Shape().Keys("configmaps")), "[aescbc/first aescbc/later]")
}
