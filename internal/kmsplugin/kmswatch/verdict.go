package kmswatch

import (
	"context"
	"slices"

	"k8s.io/klog/v2"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// verdict is what the last scan found. It is never changed once made.
type verdict struct {
	// file is the config whose plugins were asked.
	file *config.File
	lost scan.LostKeys
	// exposed counts all objects under the lost keys' IDs.
	exposed int64
}

// judge scans with a published file, and keeps the verdict.
func (w *Watcher) judge(ctx context.Context, file *config.File) (*scan.Result, error) {
	result, err := scan.FindLost(ctx, w.cfg.Etcd, file)
	if err != nil {
		return nil, err
	}
	v := &verdict{file: file, lost: result.Lost}
	v.exposed = v.count(result.Usage)
	old := w.verdict.Swap(v)
	switch {
	case old.exposed == v.exposed:
		return result, nil
	case len(v.lost) > 0:
		klog.FromContext(ctx).Error(v.lost.Err(), "A KMS has lost a key that is in use")
	default:
		klog.FromContext(ctx).Info("The KMS decrypts all that is stored again")
	}
	w.cfg.OnChange()
	return result, nil
}

func (v *verdict) count(usage []scan.Usage) (objects int64) {
	for _, u := range usage {
		if slices.ContainsFunc(v.lost, func(lost scan.LostKey) bool { return lost.Key == u.Key && lost.KeyID == u.KeyID }) {
			objects += u.Objects
		}
	}
	return objects
}

// someWereMoved notices a rescue by another member or tool, and calls no KMS.
func (v *verdict) someWereMoved(ctx context.Context, etcd scan.Source) bool {
	if len(v.lost) == 0 {
		return false
	}
	result, err := scan.CountKMSv2(ctx, etcd, v.file)
	return err == nil && v.count(result.Usage) < v.exposed
}

// stillLostWith returns the lost keys whose provider next has at the same
// endpoint, and whether it has any of the others at another.
func (v *verdict) stillLostWith(next *config.File) (lost scan.LostKeys, moved bool) {
	for _, entry := range next.KMSEntries() {
		keys := v.lost.Of(entry.Key.String())
		if len(keys) == 0 {
			continue
		}
		if _, same := v.file.Entry(entry.Key); same {
			lost = append(lost, keys...)
		} else {
			moved = true
		}
	}
	return lost, moved
}

// Lost returns the keys that are lost, as of the last scan.
func (w *Watcher) Lost() scan.LostKeys { return w.verdict.Load().lost }

// ProviderErr is a reloader.Config.ProviderErr.
func (w *Watcher) ProviderErr(provider string) error { return w.Lost().Of(provider).Err() }

// Hold is a gate.Hold. It keeps back every step while a key is known to be lost.
func (w *Watcher) Hold(in plan.Input, step *plan.Step) *status.Cause {
	if step == nil || in.Waives(plan.KMSHealth) {
		return nil
	}
	lost, _ := w.verdict.Load().stillLostWith(step.File)
	return holdFor(lost, in)
}

// Prove is Hold on fresh evidence, for a step that is about to be published. A
// step that moves a provider to a plugin which has the lost key is the cure.
//
// If etcd is away, the last verdict stands: readers can be added without it.
func (w *Watcher) Prove(ctx context.Context, in plan.Input, step *plan.Step) *status.Cause {
	if in.Published == nil || in.Waives(plan.KMSHealth) {
		return nil
	}
	if len(w.Lost()) == 0 && in.MembersUnknown == nil {
		_, _ = w.judge(ctx, in.Published) // an outage is for the health check to find
	}
	v := w.verdict.Load()
	lost, moved := v.stillLostWith(step.File)
	if len(lost) == 0 && moved {
		if result, err := scan.FindLost(ctx, w.cfg.Etcd, step.File); err != nil || len(result.Lost) > 0 {
			lost = v.lost
		}
	}
	return holdFor(lost, in)
}

func holdFor(lost scan.LostKeys, in plan.Input) *status.Cause {
	if len(lost) == 0 {
		return nil
	}
	message, hint := fault.Split(lost.Err())
	return status.Waiting.Because(status.KMSUnhealthy, "nothing is published, because a reload empties the API server's cache: %s", message).
		WithHint("%s; to publish and lose those objects, run %s", hint, plan.Approval(in.Source.Hash(), status.AllowUnhealthyKMS))
}
