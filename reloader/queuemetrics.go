package reloader

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
)

// queueMetrics gives one queue the metrics that Kubernetes dashboards expect,
// without component-base's process-wide registry.
type queueMetrics struct {
	depth, unfinished, longest *prometheus.GaugeVec
	adds, retries              *prometheus.CounterVec
	waiting, working           *prometheus.HistogramVec
}

func newQueueMetrics() *queueMetrics {
	labels := []string{"name"}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	counter := func(name, help string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(1e-5, 10, 8)}, labels)
	}
	return &queueMetrics{
		depth:      gauge("workqueue_depth", "Passes waiting to run."),
		unfinished: gauge("workqueue_unfinished_work_seconds", "Time spent so far on passes that have not ended."),
		longest:    gauge("workqueue_longest_running_processor_seconds", "Age of the pass that is running."),
		adds:       counter("workqueue_adds_total", "Passes queued."),
		retries:    counter("workqueue_retries_total", "Passes queued with a delay."),
		waiting:    histogram("workqueue_queue_duration_seconds", "Time that a pass waited to run."),
		working:    histogram("workqueue_work_duration_seconds", "Time that a pass took."),
	}
}

func (m *queueMetrics) all() collectors {
	return collectors{m.depth, m.unfinished, m.longest, m.adds, m.retries, m.waiting, m.working}
}

func (m *queueMetrics) NewDepthMetric(name string) workqueue.GaugeMetric {
	return m.depth.WithLabelValues(name)
}

func (m *queueMetrics) NewAddsMetric(name string) workqueue.CounterMetric {
	return m.adds.WithLabelValues(name)
}

func (m *queueMetrics) NewLatencyMetric(name string) workqueue.HistogramMetric {
	return m.waiting.WithLabelValues(name)
}

func (m *queueMetrics) NewWorkDurationMetric(name string) workqueue.HistogramMetric {
	return m.working.WithLabelValues(name)
}

func (m *queueMetrics) NewUnfinishedWorkSecondsMetric(name string) workqueue.SettableGaugeMetric {
	return m.unfinished.WithLabelValues(name)
}

func (m *queueMetrics) NewLongestRunningProcessorSecondsMetric(name string) workqueue.SettableGaugeMetric {
	return m.longest.WithLabelValues(name)
}

func (m *queueMetrics) NewRetriesMetric(name string) workqueue.CounterMetric {
	return m.retries.WithLabelValues(name)
}
