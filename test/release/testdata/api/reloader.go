package reloader

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/keyturn-project/keyturn/kms"
)

type Config struct {
	Path           string
	Gate           Gate
	OnPass         func(Result)
	Registerer     prometheus.Registerer
	ResyncInterval time.Duration
	HealthTimeout  time.Duration
	ProbeInterval  time.Duration
	StartupHold    time.Duration

	RefuseReusedKeyNames bool
	ProviderErr          func(provider string) error
}

type Gate interface {
	Next(context.Context, Pass) (Step, error)
}

type Pass struct {
	Source     *kms.Config
	SourceHash string
	SourceErr  error
	Current    *kms.Config
}

type Step struct {
	Config       *kms.Config
	SkipHealth   bool
	Commit       func(context.Context) error
	RequeueAfter time.Duration
}

type Result struct {
	SourceHash string
	Swapped    bool
	Err        error
}

type Reloader struct{ _ []int }

func New(Config) (*Reloader, error)                                             { panic(0) }
func (*Reloader) Check(*http.Request) error                                     { panic(0) }
func (*Reloader) Current() *kms.Config                                          { panic(0) }
func (*Reloader) Health() []kms.Health                                          { panic(0) }
func (*Reloader) Name() string                                                  { panic(0) }
func (*Reloader) Reload()                                                       { panic(0) }
func (*Reloader) Run(context.Context) error                                     { panic(0) }
func (*Reloader) Running() bool                                                 { panic(0) }
func (*Reloader) TransformerForResource(schema.GroupResource) value.Transformer { panic(0) }

type UnhealthyError struct{ Providers []kms.Health }

func (*UnhealthyError) Error() string   { panic(0) }
func (*UnhealthyError) Unwrap() []error { panic(0) }
