package compression_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/keyturn-project/keyturn/internal/store/compression"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

func TestExpand(t *testing.T) {
	object := []byte(`{"kind": "Thing"}`)
	largest := make([]byte, 1472<<10)
	frame := fx.Compressed(object)
	length, stream := frame[9], frame[10:]
	for name, c := range map[string]struct {
		stored, want []byte
		err          error
	}{
		"no frame":           {object, object, nil},
		"verbatim":           {fx.Frame(0, object), object, nil},
		"deflated":           {frame, object, nil},
		"the largest":        {fx.Compressed(largest), largest, nil},
		"past the limit":     {fx.Compressed(append(largest, 0)), nil, compression.ErrDamaged},
		"a wrong checksum":   {frame[:len(frame)-1], nil, compression.ErrDamaged},
		"half a header":      {frame[:6], nil, compression.ErrDamaged},
		"no body":            {fx.Frame(1, nil), nil, compression.ErrDamaged},
		"an endless length":  {fx.Frame(1, bytes.Repeat([]byte{0xff}, 12)), nil, compression.ErrDamaged},
		"longer than said":   {fx.Frame(1, slices.Concat([]byte{length - 1}, stream)), nil, compression.ErrDamaged},
		"shorter than said":  {fx.Frame(1, slices.Concat([]byte{length + 1}, stream)), nil, compression.ErrDamaged},
		"a padded length":    {fx.Frame(1, slices.Concat([]byte{length | 0x80, 0}, stream)), nil, compression.ErrDamaged},
		"bytes after":        {fx.Frame(1, slices.Concat(frame[9:], []byte{0})), nil, compression.ErrDamaged},
		"a future algorithm": {fx.Frame(2, object), nil, compression.ErrUnknownAlgorithm},
	} {
		if got, err := compression.Expand(c.stored); !errors.Is(err, c.err) || !bytes.Equal(got, c.want) {
			t.Errorf("%s: got %d bytes and %v, want %d and %v", name, len(got), err, len(c.want), c.err)
		}
	}
}
