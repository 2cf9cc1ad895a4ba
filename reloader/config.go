package reloader

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Config configures a Reloader. Only Path is required.
type Config struct {
	// Path names the source: the EncryptionConfiguration file to follow. It
	// need not exist yet, and may lead through symlinks.
	Path string

	// Gate decides which config may go live. If nil, any valid and healthy
	// source does, even one that drops a reader that stored data still needs.
	//
	// With or without a Gate, a config is refused if it has a live key's name with
	// another secret, drops a live write key, or turns an encrypted resource to
	// plaintext. A Gate gets such a source as a Pass.SourceErr.
	Gate Gate

	// GateKnowsWhatIsStored leaves those three refusals to the Gate. Set it only
	// for a Gate that checks each step against the stored data.
	GateKnowsWhatIsStored bool

	// RefuseReusedKeyNames has no effect.
	//
	// Deprecated: reused names are refused unless GateKnowsWhatIsStored is set.
	RefuseReusedKeyNames bool

	// OnPass, if not nil, is called at the end of each pass, except one that was
	// cancelled before it swapped. The next pass waits for it to return.
	OnPass func(Result)

	// Registerer receives the reloader's metrics. If nil, none are exported.
	Registerer prometheus.Registerer

	// ResyncInterval is the time between passes when nothing happens. If zero,
	// it is 10 seconds.
	ResyncInterval time.Duration

	// HealthTimeout is how long a pass keeps checking a new config's KMS
	// providers before it fails. A check under way is left to finish. If zero,
	// it is kube-apiserver's grace period: twice the sum of the providers'
	// timeouts, counting v1 double, and at least 10 seconds.
	HealthTimeout time.Duration

	// ProbeInterval is the time between checks of a live, healthy KMS provider.
	// Each costs one Status, Encrypt and Decrypt. If zero, it is 4 seconds. A
	// plugin that ends is checked at once, whatever the interval.
	ProbeInterval time.Duration

	// ProviderErr, if not nil, says what else is wrong with a KMS provider, such
	// as stored data that its plugin no longer decrypts. An error takes the place
	// of the probe's result in Health, Check and the metrics, and keeps the
	// reloader from loading the live config again, which would empty its cache.
	// It must answer at once, and be safe for concurrent use.
	ProviderErr func(provider string) error

	// StartupHold is how long a transformer call waits for the first config
	// before it fails with a 503 Status error. If zero, it is 10 seconds.
	StartupHold time.Duration
}

const (
	defaultResyncInterval = 10 * time.Second
	defaultProbeInterval  = 4 * time.Second
	defaultStartupHold    = 10 * time.Second
)
