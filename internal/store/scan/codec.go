package scan

import (
	"errors"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/keyturn-project/keyturn/internal/kube/wire"
)

// Fields of etcdserverpb.RangeResponse and of mvccpb.KeyValue.
const (
	fieldKVs protowire.Number = 2

	fieldKey            protowire.Number = 1
	fieldCreateRevision protowire.Number = 2
	fieldModRevision    protowire.Number = 3
	fieldValue          protowire.Number = 5
)

// pageCodec is gRPC's own codec, except that a page's keys and values stay in the one buffer
// that it arrived in. A copy of each would cost a scan as much as decrypting it.
type pageCodec struct{ encoding.CodecV2 }

// Name is empty so that requests keep the content type of every other etcd client.
func (pageCodec) Name() string { return "" }

func (c pageCodec) Unmarshal(data mem.BufferSlice, reply any) error {
	page, isPage := reply.(*etcdserverpb.RangeResponse)
	if !isPage {
		return c.CodecV2.Unmarshal(data, reply)
	}
	var kvs []*mvccpb.KeyValue
	var rest []byte
	allSound := true
	sound := wire.EachField(data.Materialize(), func(number protowire.Number, content, whole []byte) {
		if number != fieldKVs {
			rest = append(rest, whole...)
			return
		}
		kv := &mvccpb.KeyValue{}
		allSound = parseKeyValue(content, kv) && allSound
		kvs = append(kvs, kv)
	})
	if !sound || !allSound {
		return errors.New("the answer is not a page of keys")
	}
	err := proto.Unmarshal(rest, page)
	page.Kvs = kvs
	return err
}

// parseKeyValue fills in the fields that a scan uses, as far as record is well formed, and
// reports whether all of it is. The key and the value are slices of record.
func parseKeyValue(record []byte, kv *mvccpb.KeyValue) bool {
	return wire.EachField(record, func(number protowire.Number, content, whole []byte) {
		revision, _ := protowire.ConsumeVarint(whole[1:])
		switch number {
		case fieldKey:
			kv.Key = content
		case fieldCreateRevision:
			kv.CreateRevision = int64(revision)
		case fieldModRevision:
			kv.ModRevision = int64(revision)
		case fieldValue:
			kv.Value = content
		}
	})
}
