package extract

import (
	"encoding/json"
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// Protobuf and JSON come from a real API server in test/recovery.
func TestOtherEncodings(t *testing.T) {
	for _, stored := range []string{
		"apiVersion: v1\nkind: X\nbig: 9007199254740993\n",
		"\xd9\xd9\xf7\xa3\x43big\x1b\x00\x20\x00\x00\x00\x00\x00\x01\x44kind\x41X\x4aapiVersion\x42v1",
	} {
		object, err := decode(nil, []byte(stored))
		fx.Must(t, err)
		data, err := json.Marshal(object)
		fx.Must(t, err)
		fx.Equal(t, "object", string(data), `{"apiVersion":"v1","big":9007199254740993,"kind":"X"}`)
	}
	_, err := decode(nil, []byte(`{"password": "has no kind"}`))
	fx.Equal(t, "error", err, errMalformed)
}
