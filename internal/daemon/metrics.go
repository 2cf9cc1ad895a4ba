package daemon

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

func (d *daemon) registerMetrics() {
	d.registry.MustRegister(&collector{d: d}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	d.registry.MustRegister(d.Hooks.Collectors()...)
}

// collector derives the daemon's metrics from its status at each scrape, so the two cannot disagree.
type collector struct{ d *daemon }

// Describe sends nothing, which makes this an unchecked collector: its series come and go.
func (c *collector) Describe(chan<- *prometheus.Desc) {}

// sink sends metrics. Labels are given as name, value, name, value.
type sink chan<- prometheus.Metric

func (s sink) send(kind prometheus.ValueType, name, help string, value float64, labels ...string) {
	constant := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		constant[labels[i]] = text.Safe(labels[i+1])
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("keyturn_"+name, help, nil, constant), kind, value)
}

func (s sink) gauge(name, help string, value float64, labels ...string) {
	s.send(prometheus.GaugeValue, name, help, value, labels...)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	out, view := sink(ch), c.d.snapshot()
	s := assess.Status(view)
	out.gauge("build_info", "The version of keyturn.", 1, "version", c.d.Version)
	for which, hash := range map[string]string{"source": s.SourceHash, "published": s.PublishedHash, "live": s.LiveHash} {
		if hash != "" {
			out.gauge("config_info", "The hashes of the source, the published file and what the API server runs.", 1, "config", which, "hash", hash)
		}
	}
	for _, phase := range status.Phases {
		out.gauge("phase", "1 for the current phase.", oneIf(phase == s.Phase), "phase", string(phase))
	}
	if s.Reason != "" {
		out.gauge("reason_info", "Why the phase is not InSync.", 1, "reason", string(s.Reason))
	}
	for _, condition := range s.Conditions {
		for _, truth := range []status.Verdict{status.True, status.False, status.Unknown} {
			out.gauge("condition", "1 for each condition's current status.", oneIf(truth == condition.Status), "type", string(condition.Type), "status", string(truth))
		}
	}
	for _, fingerprint := range s.RecoveryKeys {
		out.gauge("recovery_key_info", "Each public key that the keys are sealed to.", 1, "fingerprint", fingerprint)
	}
	for _, id := range s.KeyIDs {
		if !id.Since.IsZero() {
			out.gauge("kms_key_id_since_timestamp_seconds", "When a KMS v2 provider's key ID was first seen.", float64(id.Since.Unix()), "provider", id.Provider, "key_id", id.ID)
		}
	}
	if last := c.d.rotator.Rotations().Last; last != nil {
		out.gauge("last_rotation_timestamp_seconds", "When the cluster's last rotation was completed.", float64(last.Completed.Unix()))
	}
	out.gauge("kms_lost_objects", "Stored objects whose key their KMS no longer decrypts with.", float64(view.Lost.Objects()))
	out.gauge("publish_unconfirmed", "1 while the API server has not confirmed the published file.", oneIf(view.Unconfirmed()))
	out.send(prometheus.CounterValue, "foreign_changes_total", "Times that someone else changed or deleted the published file.", float64(view.Tamperings))
	out.send(prometheus.CounterValue, "rewritten_objects_total", "Objects that this daemon has moved to the write key.", float64(c.d.rewriter.moved.Load()))

	if len(s.Members) > 0 {
		var disagreeing float64
		for _, m := range s.Members {
			disagreeing += oneIf(m.Name != s.Member && (!m.SameKeys || (m.SourceHash != s.SourceHash && m.SourceHash != m.PublishedHash)))
		}
		out.gauge("members", "Members in the ledger.", float64(len(s.Members)))
		out.gauge("members_disagreeing", "Members whose keys differ from this one's, or that are on their way to another source.", disagreeing)
	}
	if view.Published != nil {
		ages := c.d.rotator.Ages()
		for pattern, keys := range view.Published.Shape().Rules {
			if since := ages.Since(keys[0]); !since.IsZero() && keys[0].Provider.IsStatic() {
				out.gauge("write_key_since_timestamp_seconds", "When the age of a static write key starts.", float64(since.Unix()), "resource", pattern, "key", keys[0].String())
			}
		}
	}
	if expiry := view.CertificateEnds; !expiry.IsZero() {
		out.gauge("client_certificate_expiration_timestamp_seconds", "When the kubeconfig's client certificate expires.", float64(expiry.Unix()))
	}
	if view.Share != nil {
		collectSharing(out, view.Share)
	}
	if s.Schedule != nil && !s.Schedule.Due.IsZero() {
		out.gauge("rotation_due_timestamp_seconds", "When the oldest write key reaches the age of --rotate-every.", float64(s.Schedule.Due.Unix()))
	}
	if view.Audit != nil {
		collectAudit(out, view.Audit)
	}
}

func collectAudit(out sink, latest *assess.Audit) {
	out.gauge("last_scan_timestamp_seconds", "When the last periodic scan ended.", float64(latest.At.Unix()))
	type series struct{ resource, key string }
	objects, unreadable := map[series]int64{}, map[series]int64{}
	for _, u := range latest.Usage { // which has a row for each KMS key ID
		s := series{text.Safe(u.Resource), text.Safe(u.Key.String())}
		objects[s] += u.Objects
		unreadable[s] += u.Unreadable
	}
	for s, n := range objects {
		out.gauge("stored_objects", "Objects in etcd at the last periodic scan.", float64(n), "resource", s.resource, "key", s.key)
		out.gauge("unreadable_objects", "Objects that the published config could not read at the last periodic scan.", float64(unreadable[s]), "resource", s.resource, "key", s.key)
	}
}

func collectSharing(out sink, v *share.View) {
	out.gauge("share_generation", "The generation that the source is, or is an edit of.", float64(v.Generation(v.Source)))
	for _, flaw := range share.Flaws {
		out.send(prometheus.CounterValue, "share_ignored_records_total", "Shared records in etcd that were not acted on.", float64(v.Counts[flaw]), "flaw", string(flaw))
	}
}
