package kms

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
)

var ErrStale error

type Config struct{ _ []int }

func Parse([]byte) (*Config, error) { panic(0) }
func (*Config) Bytes() []byte       { panic(0) }
func (*Config) Hash() string        { panic(0) }
func (*Config) String() string      { panic(0) }

type Health struct {
	Provider string
	KeyID    string
	Latency  time.Duration
	Err      error
}

type Set struct{ _ []int }

func Load(context.Context, *Config) (*Set, error)                          { panic(0) }
func (*Set) Check(context.Context, ...string) []Health                     { panic(0) }
func (*Set) Close()                                                        { panic(0) }
func (*Set) Config() *Config                                               { panic(0) }
func (*Set) String() string                                                { panic(0) }
func (*Set) TransformerForResource(schema.GroupResource) value.Transformer { panic(0) }
