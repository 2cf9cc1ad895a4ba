package rewrite

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/kube/wire"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func wrap(kind string, raw []byte) []byte {
	data, _ := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: kind}, Raw: raw}).Marshal()
	return append([]byte(wire.Magic), data...)
}

// futureList holds a Secret with a field that no release has yet.
func futureList() (list, secret []byte) {
	secret, _ = (&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "name"}}).Marshal()
	secret = appendField(secret, 99, []byte("new"))
	meta, _ := (&metav1.ListMeta{Continue: "token"}).Marshal()
	return wrap("SecretList", appendField(appendField(nil, fieldMetadata, meta), fieldItems, secret)), wrap("Secret", secret)
}

func TestPageKeepsUnknownFields(t *testing.T) {
	list, secret := futureList()
	p, err := parsePage(answer{body: list})
	if err != nil || p.next != "token" || len(p.items) != 1 {
		t.Fatalf("got %+v, %v", p, err)
	}
	if item := p.items[0]; item.namespace != "ns" || item.name != "name" || !bytes.Equal(item.body, secret) {
		t.Errorf("got %+v", item)
	}
}

func FuzzPage(f *testing.F) {
	list, _ := futureList()
	f.Add(list)
	f.Add([]byte(`{"metadata": {"continue": "t"}, "items": [{"metadata": {"name": "a"}}]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		p, _ := parsePage(answer{body: body})
		for _, item := range p.items {
			content := item.body
			if item.contentType == apiserver.Protobuf {
				var envelope runtime.Unknown
				fx.Must(t, envelope.Unmarshal(content[len(wire.Magic):]))
				content = envelope.Raw
			}
			if !bytes.Contains(body, content) {
				t.Errorf("item %q is not among the server's bytes", content)
			}
		}
	})
}
