package reloader

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"

	"github.com/keyturn-project/keyturn/kms"
)

type metrics struct {
	successes, failures prometheus.Counter
	lastSuccess         prometheus.Gauge
	probeDuration       *prometheus.HistogramVec
	// queue is nil to use client-go's process-wide provider, if there is one.
	queue workqueue.MetricsProvider
}

func newMetrics(registerer prometheus.Registerer, health func() []kms.Health) (*metrics, error) {
	reloads := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "keyturn_reloads_total",
		Help: "Attempts to make a new config live. A file that can never load counts once.",
	}, []string{"result"})
	m := &metrics{
		successes: reloads.WithLabelValues("success"),
		failures:  reloads.WithLabelValues("failure"),
		lastSuccess: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "keyturn_last_reload_success_timestamp_seconds",
			Help: "When the live config was loaded, or 0 if none has been.",
		}),
		probeDuration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "keyturn_kms_probe_duration_seconds",
			Help:    "Time taken to check a KMS provider: Status, Encrypt and Decrypt.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 15),
		}, []string{"provider"}),
	}
	if registerer == nil {
		return m, nil
	}

	healthy := healthCollector{health: health, desc: prometheus.NewDesc(
		"keyturn_kms_healthy", "Whether a KMS provider of the live config passed its last check.", []string{"provider"}, nil)}
	if err := registerer.Register(collectors{reloads, m.lastSuccess, m.probeDuration, healthy}); err != nil {
		return nil, err
	}
	// An API server's registry has the workqueue metrics already, and its
	// process-wide provider feeds them.
	if queue := newQueueMetrics(); registerer.Register(queue.all()) == nil {
		m.queue = queue
	}
	return m, nil
}

// collectors registers as one, so a failure leaves none behind.
type collectors []prometheus.Collector

func (cs collectors) Describe(ch chan<- *prometheus.Desc) {
	for _, c := range cs {
		c.Describe(ch)
	}
}

func (cs collectors) Collect(ch chan<- prometheus.Metric) {
	for _, c := range cs {
		c.Collect(ch)
	}
}

// healthCollector reads at scrape time, so its series follow the live config.
type healthCollector struct {
	desc   *prometheus.Desc
	health func() []kms.Health
}

func (c healthCollector) Describe(ch chan<- *prometheus.Desc) { ch <- c.desc }

func (c healthCollector) Collect(ch chan<- prometheus.Metric) {
	for _, h := range c.health() {
		healthy := 0.0
		if h.Err == nil {
			healthy = 1
		}
		ch <- prometheus.MustNewConstMetric(c.desc, prometheus.GaugeValue, healthy, h.Provider)
	}
}
