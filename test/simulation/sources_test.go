package simulation

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/keyturn-project/keyturn/internal/config"
)

// provider is an item of a "providers" list, as an operator writes it.
type provider struct {
	kind config.Provider
	name string
	// secret is a static key's filling, or the name of a KMS plugin's socket.
	secret string
}

var (
	identity = provider{kind: config.Identity}
	statics  = []provider{{config.AESCBC, "k0", "0"}, {config.AESCBC, "k1", "1"}, {config.AESGCM, "k2", "2"}, {config.Secretbox, "k3", "3"}}
	plugins  = []provider{{config.KMSv2, "vault", "a"}, {config.KMSv2, "vault", "a-moved"}, {config.KMSv1, "hsm", "b"}}
	// impostors have the name of another provider, and not its secret.
	impostors = []provider{{config.AESCBC, "k1", "x"}, {config.KMSv2, "vault", "c"}, {config.KMSv2, "vault", "local"}}
	// spare is in no edit. It is what the operator turns to when told to use a new name.
	spare = provider{config.AESGCM, "spare", "s"}
)

func (p provider) yaml() string {
	switch {
	case p == identity:
		return "{identity: {}}"
	case p.kind.IsKMS():
		return fmt.Sprintf("{kms: {apiVersion: %s, name: %s, endpoint: 'unix:///%s'}}", strings.TrimPrefix(string(p.kind), "kms-"), p.name, p.secret)
	}
	return fmt.Sprintf("{%s: {keys: [{name: %s, secret: %s}]}}", p.kind, p.name, base64.StdEncoding.EncodeToString([]byte(strings.Repeat(p.secret, 32))))
}

// layouts are the "resources" lists of a source's one or two blocks.
var layouts = [][]string{
	{"secrets"}, {"secrets"}, {"secrets, configmaps"}, {"'*.*'"},
	{"secrets", "configmaps"}, {"secrets", "'*.apps'"}, {"configmaps", "'*.*'"},
}

var parsed sync.Map // text to *config.File, shared because parsing costs more than a pass

func parse(text string) *config.File {
	if f, ok := parsed.Load(text); ok {
		return f.(*config.File)
	}
	f, err := config.Parse([]byte(text))
	if err == nil {
		err = f.Hazards()
	}
	if err != nil {
		panic(fmt.Sprintf("%v in\n%s", err, text))
	}
	parsed.Store(text, f)
	return f
}

// compose writes a source. A second block has a static key of its own.
func compose(layout []string, first []provider, second provider) *config.File {
	text := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
	for i, resources := range layout {
		var items []string
		for _, p := range [][]provider{first, {second}}[i] {
			items = append(items, p.yaml())
		}
		text += "- resources: [" + resources + "]\n  providers: [" + strings.Join(items, ", ") + "]\n"
	}
	return parse(text)
}

// operator is whoever writes the sources.
type operator struct {
	pool   []provider
	layout []string
	writer provider
	second provider
	edits  []*config.File
}

func (o *operator) latest() *config.File { return o.edits[len(o.edits)-1] }

// edit makes the next version of the source.
func (w *world) edit() {
	o := &w.operator
	if len(o.edits) > 1 && w.chance(30) {
		o.edits = append(o.edits, o.edits[len(o.edits)-2])
		w.saw("revert")
		return
	}
	previous := o.writer
	if len(o.edits) == 0 || w.chance(15) {
		o.layout, o.second = pick(w, layouts), pick(w, statics[:2])
	}
	if o.writer = pick(w, o.pool); len(o.edits) > 0 && w.chance(8) {
		o.writer = identity
	}
	list := []provider{o.writer}
	if len(o.edits) > 0 && previous.name != o.writer.name && w.chance(35) {
		if list = append(list, previous); w.chance(40) {
			slices.Reverse(list) // the operator stages by hand
		}
	}
	if !slices.Contains(list, identity) && w.chance(15) {
		list = append(list, identity)
	}
	o.edits = append(o.edits, compose(o.layout, list, o.second))
}

// deliver changes a machine's source, which cancels the pass in flight. nil is a broken file.
func (m *machine) deliver(f *config.File) {
	if m.source == f {
		return
	}
	m.source = f
	m.logf("gets the source %v", brief{f})
	if m.daemon != nil {
		m.daemon.cancel()
	}
}
