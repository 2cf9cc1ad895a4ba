package simulation

import (
	"cmp"
	"context"
	"iter"
	"runtime/debug"
	"time"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/assess"
	"github.com/keyturn-project/keyturn/internal/daemon/hooks"
	"github.com/keyturn-project/keyturn/internal/gate"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/kms"
	"github.com/keyturn-project/keyturn/reloader"
)

var silent = klog.NewContext(context.Background(), klog.Logger{})

// daemon is one keyturn process: a gate, driven as the reloader drives it.
type daemon struct {
	*machine
	gate               *gate.Gate
	current, candidate *config.File
	// requests are the operator's commands, which run between passes.
	requests []func()
	// at is the call that the daemon is held up in, or "" between passes.
	at     string
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
	stop   func()
	cancel func()
	dead   bool
	// sealed is what its loop for sealing found last.
	sealed *recovery.State
	// hurry keeps it from being held up.
	hurry bool
	// trap, if set, is a call of its next step that it will be held up in.
	trap string
}

// killed unwinds the stack of a daemon that crashes.
type killed struct{}

func (m *machine) startDaemon() {
	d := &daemon{machine: m, cancel: func() {}}
	cfg := gate.Config{
		Name: m.name, ID: m.disk.id, Lease: m.leaseName(), Disk: &m.disk, Server: &m.server, Etcd: cluster{m}, Plugins: cluster{m},
		Drain: drain, AutoRewrite: m.autoRewrite, Now: func() time.Time { return m.now }, OnPublish: d.published,
		OnSnapshot: func(_ context.Context, s *gate.Snapshot) ledger.Summary {
			r := assess.Snapshot{Snapshot: s}
			return r.Summary(r.Headline())
		},
	}
	if m.noDrain {
		cfg.Drain = 0
	}
	m.misconfigure(&cfg)
	if d.sealsKeys() && !m.noSealBeforePromotion {
		cfg.Proofs = []gate.Proof{d.sealer().Prove}
	}
	m.daemon, d.gate = d, gate.New(cfg)
	d.resume, d.stop = iter.Pull(d.loop)
	m.logf("daemon starts")
}

func (m *machine) crash() {
	if d := m.daemon; d != nil {
		m.logf("daemon is killed, in %q", d.at)
		d.dead = true
		d.stop()
		m.daemon = nil
	}
}

func (d *daemon) status() status.Status {
	return assess.Status(assess.Snapshot{Snapshot: d.gate.Snapshot()})
}

func (d *daemon) busy() bool { return d != nil && d.at != "" }

// run lets a machine's daemon go on until it is idle or, unless hurried, held up.
func (m *machine) run(hurry bool) {
	if m.daemon == nil {
		m.startDaemon()
	}
	whole := hurry && !m.daemon.busy()
	m.daemon.hurry = hurry
	if m.daemon.resume(); whole && !m.daemon.busy() && m.daemon.gate.Snapshot().Failure == nil {
		m.checkConditions()
	}
}

// pause is called at each call to the world. The calls that a step hangs on are the likeliest to be slow.
func (d *daemon) pause(call string) {
	odds := 1
	if d.candidate != nil {
		odds = 4
	}
	if call == "Swap" {
		odds *= 7
	}
	trapped := call == d.trap && d.candidate != nil
	if d.dead || !trapped && (d.hurry || !d.chance(odds)) {
		return
	}
	d.at, d.trap = call, ""
	d.logf("daemon is held up in %s", call)
	if !d.yield(struct{}{}) {
		panic(killed{})
	}
	d.logf("daemon goes on")
}

func (d *daemon) loop(yield func(struct{}) bool) {
	defer func() {
		if r := recover(); r != nil && r != (killed{}) {
			d.fail(errUnsafe, "%s panics: %v\n%s", d.name, r, debug.Stack())
		}
	}()
	for d.yield = yield; ; {
		for len(d.requests) > 0 {
			request := d.requests[0]
			d.requests = d.requests[1:]
			request()
		}
		for n := 0; d.pass() && d.err == nil; n++ {
			if n == 50 {
				d.fail(errStuck, "%s publishes without end", d.name)
			}
		}
		if d.sealsKeys() && (d.calm || d.chance(30)) {
			d.sealArchive()
		}
		if d.at = ""; !yield(struct{}{}) {
			return
		}
	}
}

// pass reports whether another follows at once.
func (d *daemon) pass() (again bool) {
	ctx, cancel := context.WithCancel(silent)
	defer cancel()
	d.cancel, d.candidate = cancel, nil
	pass := reloader.Pass{Source: (*kms.Config)(d.source), Current: (*kms.Config)(d.current), SourceErr: errBrokenSource}
	if d.source != nil {
		pass.SourceHash, pass.SourceErr = d.source.Hash(), nil
	}
	before := d.status().Cause
	step, err := d.gate.Next(ctx, pass)
	next := (*config.File)(step.Config)
	if err == nil && next == nil && step.RequeueAfter <= 0 && !d.noFlags {
		d.fail(errStuck, "%s asks for no further pass", d.name)
	}
	if err == nil && next != nil {
		d.candidate = next
		d.pause("the health check")
		if err = ctx.Err(); err == nil && d.kmsOut && !step.SkipHealth && len(next.KMSEntries()) > 0 {
			err = errFault
		}
		if err == nil && step.Commit != nil {
			err = step.Commit(ctx)
		}
	}
	swapped := err == nil && next != nil && (d.current == nil || d.current.Hash() != next.Hash())
	if swapped {
		d.current = next
	} else if ctx.Err() != nil {
		return true
	}
	if err == nil {
		err = pass.SourceErr
	}
	d.gate.Done(silent, reloader.Result{SourceHash: pass.SourceHash, Swapped: swapped, Err: err})

	s := d.status()
	if s.Message != before.Message {
		d.saw(cmp.Or(string(s.Reason), string(s.Phase)))
		d.logf("is %s (%s): %s", s.Phase, s.Reason, s.Message)
	}
	if s.LiveEvidence != "" {
		d.saw("confirmed by " + string(s.LiveEvidence))
	}
	return swapped
}

func (d *daemon) published(e hooks.Event) {
	d.saw(e.Step)
	switch {
	case e.PreviousHash == "" && !d.etcd.used:
		d.saw("first start")
	case e.PreviousHash == "" && d.server.legacy:
		d.saw("enabling")
	case e.PreviousHash == "":
		d.saw("join")
	case len(d.machines) > 2 && !d.calm:
		d.saw(e.Step + " among three or more, under faults")
	}
}
