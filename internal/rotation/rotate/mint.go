package rotate

import (
	"fmt"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/daemon/control"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// A KMS key that is younger than freshKeyID, and that no rotation has moved the objects to,
// is taken to be from an earlier attempt. It is used, and not turned again.
const freshKeyID = 24 * time.Hour

// mint makes the new static keys, and finds the KMS keys that have turned or are to.
func (r *Rotation) mint(keys control.Keys) error {
	next, fresh, err := r.old.Rotate(config.RotateOptions{Provider: r.opts.Provider, Keep: r.opts.Keep})
	if err == nil {
		err = next.Hazards(r.old)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.opts.Source, err)
	}
	if r.opts.OnlyKMS {
		next, fresh = r.old, nil
	}
	r.leadTo(next)
	r.own = &ledger.Rotation{Member: r.Daemon.Status.Member, By: r.opts.By, Keys: fresh, From: map[string]string{}, Output: r.opts.Output != "", Revokes: r.opts.Revoke}
	r.NewKeys = r.own.KeyNames()
	v2 := r.KMS
	for _, provider := range v2 {
		now, settled := keys.KeyIDs[provider], r.Record.Settled[provider]
		turned, since := settled != "" && settled != now, r.Record.Since(provider, now)
		switch {
		case now == "":
		case turned && (r.opts.TurnKey == nil || since.IsZero() || time.Since(since) < freshKeyID):
			r.own.From[provider] = settled
		case r.opts.TurnKey != nil:
			r.own.From[provider], r.toTurn = now, append(r.toTurn, provider)
		}
	}
	r.turnKMS(r.own.From, keys)
	if len(fresh) > 0 {
		return nil
	}
	return r.checkKMSOnly(v2, keys)
}

// checkKMSOnly says why a rotation that makes no static key has nothing to do, or returns nil.
func (r *Rotation) checkKMSOnly(v2 []string, keys control.Keys) error {
	switch {
	case r.opts.Revoke:
		return fault.Errorf("no static key writes, so there is none to replace and revoke").
			WithHint("under a KMS, turn the key, run this without --revoke, and then disable the old key there")
	case len(v2) == 0 && len(r.LeftAlone) > 0:
		return fault.Errorf("values under %s carry no key ID, so keyturn cannot tell which to move", text.Safe(r.LeftAlone[0])).
			WithHint(`turn the key in the KMS, then give the provider a new name in the source and run "keyturn rewrite"`)
	case len(v2) == 0:
		return fault.Errorf("the source encrypts nothing, so there is no key to turn").WithHint("put a key before identity, or give --provider")
	case r.opts.Output != "":
		return fault.Errorf("the key of %s turns in the KMS, so the source stays as it is, and there is no file to write", text.Safe(v2[0])).
			WithHint("turn the key there, and run this without --output")
	case !r.Daemon.HasEtcd:
		return fault.Errorf("the write key turns in the KMS, and all that keyturn could do is rewrite").WithHint("give the daemon the etcd flags")
	case len(r.KMS) > 0:
		return nil
	case keys.KeyIDs[v2[0]] == "":
		return fault.Unknown(fault.Errorf("%s does not give its key ID", text.Safe(v2[0])).WithHint(`"keyturn status" shows what is wrong with the plugin`))
	}
	return fault.Errorf("%s still has the key ID %q, so no key has been turned, and nothing was changed", text.Safe(v2[0]), keys.KeyIDs[v2[0]]).
		WithHint("%s", wayToTurn(keys.KeyIDs[v2[0]]))
}

// turnKMS sorts the KMS providers into those that leave a key ID, and the rest.
func (r *Rotation) turnKMS(from map[string]string, keys control.Keys) {
	providers := r.KMS
	r.KMS = nil
	for _, provider := range providers {
		if id, turns := from[provider]; turns {
			r.KMS, r.KeyIDs = append(r.KMS, provider), append(r.KeyIDs, KeyIDChange{provider, id, keys.KeyIDs[provider]})
		} else {
			r.LeftAlone = append(r.LeftAlone, provider)
		}
	}
}

// wayToTurn goes by the form of a key ID, which is all that a plugin shows of itself.
func wayToTurn(keyID string) string {
	const secondSocket = "run a second plugin with the new key on another socket, and put that first in the source under a new provider name"
	switch {
	case strings.HasPrefix(keyID, "arn:"):
		return "AWS's plugin keeps its key ID through a rotation: " + secondSocket
	case strings.HasPrefix(keyID, "projects/"):
		return `run "gcloud kms keys versions create --primary" for that key, and then this again`
	}
	return `turn the key in the KMS (Vault and OpenBao: "write -f transit/keys/NAME/rotate"), and run this again; ` +
		"if the plugin keeps one key ID, as AWS's and Azure's do, " + secondSocket
}
