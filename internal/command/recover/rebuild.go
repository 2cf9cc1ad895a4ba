package recover

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/announce"
	"github.com/keyturn-project/keyturn/internal/daemon/share"
	"github.com/keyturn-project/keyturn/internal/recovery"
	"github.com/keyturn-project/keyturn/internal/rotation/revoke"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
	"github.com/keyturn-project/keyturn/kms"
)

// machineRecords start the names of the records that mean nothing once their machines
// are gone. The sealed keys, the keys' ages and the revocations outlive them.
var machineRecords = []string{recovery.HeldRecords, share.Records, ledger.HealthRecords}

// planRebuild plans for the first machine of a cluster that has lost all of its own.
func (p *Plan) planRebuild(ctx context.Context) error {
	base, err := p.rebuiltSource(ctx)
	if err != nil {
		return err
	}
	if err := p.complete(base); err != nil {
		return err
	}
	if p.opts.Snapshot == nil {
		return p.planLiveRebuild(ctx)
	}
	if err := p.planCopy(); err != nil {
		return err
	}
	return p.planStart(ctx)
}

// complete makes the rebuilt cluster's source from base.
func (p *Plan) complete(base *config.File) error {
	base, err := p.widen(base)
	if err != nil {
		return err
	}
	base, err = p.withoutNamesakes(base)
	if err != nil {
		return err
	}
	return p.extend(base)
}

// rebuiltSource starts from the source that the operator has put back, if there is one.
// That may be older than the snapshot, and the daemon would not publish an old write key.
func (p *Plan) rebuiltSource(ctx context.Context) (*config.File, error) {
	if p.before == nil {
		return p.firstSource()
	}
	lists, err := p.records(ctx, revoke.Records)
	if err != nil {
		return nil, err
	}
	return p.rotateIf(p.before, func(key config.Key) bool { return revoke.IsSuperseded(lists, key) })
}

// records returns the values of the cluster's records whose names start with dir.
func (p *Plan) records(ctx context.Context, dir string) (values [][]byte, err error) {
	if snapshot := p.opts.Snapshot; snapshot != nil {
		prefix, _ := snapshot.Prefixes()
		stored, err := snapshot.Under(ledger.RecordPrefix(prefix) + dir)
		for _, kv := range stored {
			values = append(values, kv.Value)
		}
		return values, err
	}
	store, err := ledger.NewStore(p.opts.Etcd)
	if err != nil {
		return nil, err
	}
	stored, err := store.List(ctx, dir)
	for _, r := range stored {
		values = append(values, r.Data)
	}
	return values, err
}

// planCopy plans a copy of the snapshot that knows nothing of the old machines. Left in,
// they would hold back the first publish, for which the API server is waiting, until
// someone removed them from the running etcd.
func (p *Plan) planCopy() error {
	snapshot := p.opts.Snapshot
	prefix, _ := snapshot.Prefixes()
	key, records := ledger.Key(prefix), ledger.RecordPrefix(prefix)
	stored, err := snapshot.Under(key)
	if err != nil {
		return err
	}
	for _, kv := range stored {
		if l, err := ledger.Decode(kv.Value); err == nil && string(kv.Key) == key { // a damaged one goes all the same
			p.Cleared = l.Names()
		}
	}
	gone := []string{prefix + "leases/kube-system/apiserver-", prefix + "configmaps/kube-system/" + announce.ConfigMapPrefix}
	for _, dir := range machineRecords {
		gone = append(gone, records+dir)
	}
	forget := func(name string, value []byte) ([]byte, bool) {
		if name == records+ledger.RotationRecord {
			return withoutCurrentRotation(value), true
		}
		return value, name != key && !slices.ContainsFunc(gone, func(start string) bool { return strings.HasPrefix(name, start) })
	}
	p.addFile(p.copyName(), "the snapshot without the old machines' members, Leases and status", func(path string) error { return snapshot.Copy(path, forget) })
	return nil
}

// withoutCurrentRotation abandons an unfinished rotation, whose source is lost.
func withoutCurrentRotation(record []byte) []byte {
	var fields map[string]json.RawMessage
	if json.Unmarshal(record, &fields) != nil || fields["current"] == nil {
		return record
	}
	delete(fields, "current")
	edited, _ := json.Marshal(fields) // they have just been decoded
	return edited
}

// planLiveRebuild plans the same in an etcd that has outlived the API servers' machines.
func (p *Plan) planLiveRebuild(ctx context.Context) error {
	store, err := ledger.NewStore(p.opts.Etcd)
	if err != nil {
		return err
	}
	l, err := store.Load(ctx)
	if err != nil {
		return fault.Unknown(err)
	}
	leases, err := p.leases(ctx, store)
	if err != nil {
		return fault.Unknown(err)
	}
	p.Cleared = l.Names()
	names := slices.Concat(l.Names(), l.Awaited)
	for _, lease := range leases {
		names = append(names, lease.Name)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if err := l.Remove(name, leases, nil, false, time.Now()); err != nil {
			return fault.Errorf("this machine has no keyturn, and the cluster is not lost, so nothing was changed: %s", fault.Message(err)).
				WithHint(`run this on a member, or add this machine with "keyturn install --join"; if every API server has just stopped, wait 70 seconds`)
		}
	}
	p.changes = append(p.changes, func(ctx context.Context) error {
		if err := forgetMachines(ctx, store, l); err != nil {
			return fmt.Errorf("cannot clear the old machines out of etcd: %w", err)
		}
		return nil
	})
	p.planServing()
	if last := &p.Next[len(p.Next)-1]; len(p.Cleared) > 0 {
		words := []string{"kubectl", "--namespace", "kube-system", "delete", "configmap", "--ignore-not-found"}
		for _, name := range p.Cleared {
			words = append(words, announce.ConfigMapName(name))
		}
		last.Commands = slices.Insert(last.Commands, 0, text.ShellLine(words...))
	}
	return nil
}

func (p *Plan) leases(ctx context.Context, store *ledger.Store) ([]ledger.Lease, error) {
	keys, err := kms.Load(ctx, (*kms.Config)(p.after)) // Leases may be encrypted
	if err != nil {
		return nil, err
	}
	defer keys.Close()
	leases, _, err := store.Leases(ctx, keys)
	return leases, err
}

// forgetMachines stores the emptied ledger first, which fails if any member has come back.
func forgetMachines(ctx context.Context, store *ledger.Store, emptied *ledger.Ledger) error {
	if err := store.Swap(ctx, emptied); err != nil {
		return err
	}
	for _, dir := range machineRecords {
		stored, err := store.List(ctx, dir)
		if err != nil {
			return err
		}
		for _, r := range stored {
			if err := store.Delete(ctx, r); err != nil {
				return err
			}
		}
	}
	rotations, err := store.LoadRotations(ctx)
	if err != nil || rotations.Current == nil {
		return err
	}
	rotations.Current = nil
	return store.SwapRotations(ctx, &rotations)
}

// planServing plans what is left to do once the rebuilt cluster is up.
func (p *Plan) planServing(first ...string) {
	host, _ := os.Hostname()
	nodes := slices.DeleteFunc(slices.Clone(p.Cleared), func(name string) bool {
		return strings.EqualFold(name, host) || len(validation.IsDNS1123Subdomain(name)) > 0
	})
	commands := append(first, p.keyturn("wait", "--for=live"), p.keyturn("rewrite"))
	if len(nodes) > 0 {
		commands = append(commands, text.ShellLine(append([]string{"kubectl", "delete", "node", "--ignore-not-found"}, nodes...)...))
	}
	p.Next = append(p.Next, Step{"Once keyturn is installed, with --recovery-key, and the API server is up", commands})
}
