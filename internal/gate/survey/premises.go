package survey

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Server is what is known of a machine's API server.
type Server struct {
	// Observation is its last answer, which was asked for at AskedAt.
	apiserver.Observation
	AskedAt time.Time
	// Answers and Down are about the last time that it was asked.
	Answers, Down bool
	// CannotRenew means that its Lease is written through a KMS that is out.
	CannotRenew bool
	// Elsewhere, if set, shows that it does not run the published file.
	Elsewhere *status.Cause
}

func checked(name, message string) status.Premise {
	return status.Premise{Name: name, State: status.True, Message: message}
}

func assumed(name, message string) status.Premise {
	return status.Premise{Name: name, State: status.Skipped, Message: message}
}

func failed(name string, cause *status.Cause) status.Premise {
	p := status.Premise{Name: name, State: status.False, Message: cause.Message, Cause: cause}
	if cause.Phase == status.Converging {
		p.State = status.Unknown
	}
	return p
}

// verify lists the premises, and has the gravest that fails hold the planner back.
func (s *Survey) verify(ctx context.Context, m Machine, now time.Time) {
	holding := []status.Premise{s.readsPublished(m)}
	if s.Offline {
		holding = append(holding, isAlone(m))
		if m.Published == nil {
			s.MembersUnknown = formerPeers(m) // with no etcd, nothing else would prove a first publish
		}
	} else {
		etcd := s.writesHere(ctx, m, now)
		holding = append(holding, etcd, s.knowsOverrides(m))
		if m.Published == nil && etcd.State == status.False {
			s.MembersUnknown = cmp.Or(s.MembersUnknown, etcd.Cause) // a scan of another etcd proves no first publish
		}
		if etcd.State == status.False && s.MembersUnknown != nil && s.MembersUnknown.Reason == status.LedgerRestored {
			// No peer will ever register there, and the usual hint would be to remove them.
			s.MembersUnknown = status.Waiting.Because(status.LedgerRestored, "the ledger has gone backwards, and may not be this cluster's: %w", etcd.Cause)
		}
	}
	for _, p := range holding {
		if p.Cause != nil && (s.FailedPremise == nil || (s.FailedPremise.Phase == status.Converging && p.State == status.False)) {
			s.FailedPremise = p.Cause
		}
	}
	// These hold steps back by rules of their own, or not at all.
	s.Premises = append(holding, s.fileIsOurs())
	if !s.Offline {
		s.Premises = append(s.Premises, s.knowsServers(m),
			checked("StateDirectory", "the ledger has no later record of this member than its state directory has"),
			assumed("Restore", "after a restore of etcd, every daemon is started before a source is changed"))
	}
	s.Premises = append(s.Premises, drainIsEnough(m))
	if !m.Server.AskedAt.IsZero() && !m.Server.ReportsHash {
		s.Premises = append(s.Premises, assumed("Clock", "the API server shows no hash, so it is taken to poll each minute, on a clock that takes no large step"))
	}
}

func (s *Survey) readsPublished(m Machine) status.Premise {
	const name = "PublishedFile"
	switch {
	case m.Server.Elsewhere != nil:
		return failed(name, m.Server.Elsewhere)
	case m.Setup.OtherFile != nil && m.Published != nil:
		return failed(name, status.Waiting.Because(status.APIServerElsewhere, "%w", m.Setup.OtherFile))
	case m.Setup.NamesPublished:
		return checked(name, "the API server's manifest names the published file")
	}
	return assumed(name, "the API server reads the published file, and no copy of it; only --apiserver-manifest can show that")
}

func (s *Survey) fileIsOurs() status.Premise {
	const name = "OwnFile"
	if s.Source != nil {
		if cause := plan.UnapprovedOverwrite(s.Input); cause != nil {
			return failed(name, status.Waiting.Because(cause.Reason, "someone else has published a file that writes plaintext").WithHint("%s", cause.Hint))
		}
	}
	return checked(name, "the published file does nothing that a source would need an approval for")
}

func isAlone(m Machine) status.Premise {
	const name = "Members"
	if cause := formerPeers(m); cause != nil {
		return failed(name, cause)
	}
	if m.MayHavePeers {
		return failed(name, status.Waiting.Because(status.PeersUnseen,
			"keyturn has no etcd flags to see other API servers with, so it only adds readers: a server that lacked a new write key could not read what this one writes").
			WithHint("give keyturn --apiserver-manifest, or the etcd flags, and --kubeconfig; or, if the cluster has no other API server, --single-server"))
	}
	return assumed(name, "with no etcd flags, this is taken to be the only API server")
}

// formerPeers objects if a machine with no etcd flags has seen other members before.
func formerPeers(m Machine) *status.Cause {
	peers := slices.DeleteFunc(slices.Sorted(maps.Keys(m.Record.Seen)), func(peer string) bool { return peer == m.Name })
	if len(peers) == 0 {
		return nil
	}
	cause := status.Waiting.Because(status.PeersUnseen, "this member has had peers (%s), and has no etcd flags to see them with", plan.Abridge(peers)).
		WithHint(`give keyturn its cluster flags again; if those machines are gone for good, run "keyturn member remove --force" with each name`)
	cause.WaitingFor = peers
	return cause
}

func (s *Survey) knowsServers(m Machine) status.Premise {
	const name = "Members"
	switch cause := plan.Doubt(plan.Input{MembersUnknown: s.MembersUnknown, Strangers: s.Strangers}); {
	case cause != nil && cause.Reason == status.EtcdUnavailable:
		return failed(name, status.Converging.Because(cause.Reason, "%w", cause))
	case cause != nil:
		return failed(name, cause)
	case m.Server.NoLease:
		return assumed(name, "identity Leases are off, so every API server is taken to have a daemon")
	}
	return checked(name, "every Lease belongs to a member; servers on one host share a Lease, and count as one")
}

func (s *Survey) knowsOverrides(m Machine) status.Premise {
	const name = "EtcdOverrides"
	switch {
	case m.Setup.OtherOverride != nil:
		return failed(name, status.Waiting.Because(status.EtcdOverrideMissing, "%w", m.Setup.OtherOverride))
	case m.Server.EtcdOverrides > m.Setup.Overrides, m.Server.ReportsHash && m.Server.EtcdOverrides < m.Setup.Overrides:
		return failed(name, status.Waiting.Because(status.EtcdOverrideMissing, "the API server's --etcd-servers-overrides name %s, and keyturn's %d",
			text.Count(m.Server.EtcdOverrides, "etcd"), m.Setup.Overrides).WithHint(restartHint))
	case m.Setup.RequestTimeout != 0:
		return checked(name, "keyturn has every override that the manifest has")
	case m.Server.ReportsHash && m.Setup.Overrides == 0:
		return checked(name, "the API server shows no other etcd")
	}
	return assumed(name, "keyturn has the API server's --etcd-servers-overrides; only --apiserver-manifest can show that")
}

const (
	etcdPremise = "Etcd"
	etcdHint    = "give keyturn the API server's own --etcd-servers and --etcd-prefix, and restart it"
)

func (s *Survey) writesHere(ctx context.Context, m Machine, now time.Time) status.Premise {
	switch {
	case m.Setup.OtherEtcd != nil:
		return failed(etcdPremise, status.Waiting.Because(status.EtcdElsewhere, "%w", m.Setup.OtherEtcd))
	case s.leases == nil:
		s.Renewals.missedSince = time.Time{}
		return failed(etcdPremise, status.Converging.Because(status.Verifying, "the Leases in etcd could not be read"))
	case !m.Server.Answers || m.Server.CannotRenew:
		s.Renewals.missedSince = time.Time{}
		return s.wroteHere(ctx, m)
	case m.Server.NoLease:
		s.Etcd = statedir.EtcdVerdict{}
		return s.wroteHere(ctx, m)
	}
	switch s.Renewals.judge(m.Server, now) {
	case status.Unknown:
		return failed(etcdPremise, status.Converging.Because(status.Verifying, "the API server has yet to be seen renewing its Lease in the etcd at %s", m.Setup.Etcd))
	case status.False:
		s.Etcd = statedir.EtcdVerdict{Servers: m.Setup.Etcd}
		return failed(etcdPremise, status.Waiting.Because(status.EtcdElsewhere, "the API server is running, and does not renew its Lease in the etcd at %s", m.Setup.Etcd).WithHint(etcdHint))
	}
	s.Etcd = statedir.EtcdVerdict{Servers: m.Setup.Etcd, Proved: true}
	switch {
	case m.Setup.LeasesApart:
		return assumed(etcdPremise, "Leases are kept in another etcd, so the main one is taken to be the API server's")
	case s.sharesLease():
		return assumed(etcdPremise, "the servers on this host share a Lease, so its renewals are taken to be this one's too")
	}
	return checked(etcdPremise, "the API server renews its Lease in the etcd that keyturn reads")
}

// wroteHere stands in for writesHere while the server cannot renew a Lease. It goes by
// where the server last wrote, or else by whether this etcd holds a cluster at all.
func (s *Survey) wroteHere(ctx context.Context, m Machine) status.Premise {
	const hint = "check keyturn's --etcd-servers and --etcd-prefix, and start the API server"
	if last := s.Etcd; last.Servers != "" && (!last.Proved || !overlap(strings.Split(last.Servers, ","), strings.Split(m.Setup.Etcd, ","))) {
		return failed(etcdPremise, status.Waiting.Because(status.EtcdElsewhere, "the API server was not writing to the etcd at %s when it last answered", m.Setup.Etcd).WithHint(hint))
	}
	if len(s.leases) == 0 && !s.newCluster {
		if holds, err := s.etcd.HoldsCluster(ctx); err != nil {
			return failed(etcdPremise, status.Converging.Because(status.Verifying, "%w", err))
		} else if !holds {
			return failed(etcdPremise, status.Waiting.Because(status.EtcdElsewhere, "the etcd at %s has no Lease, Namespace or Secret, so it is no cluster's main one", m.Setup.Etcd).WithHint(hint))
		}
	}
	if m.Server.NoLease {
		return assumed(etcdPremise, "identity Leases are off, so the etcd that keyturn reads is taken to be the API server's")
	}
	return assumed(etcdPremise, "the API server cannot show where it writes now, so the etcd that keyturn reads is taken to be its own")
}

func (s *Survey) sharesLease() bool {
	return s.Lease != nil && slices.ContainsFunc(s.Peers, func(peer plan.Member) bool { return s.Ledger.Members[peer.Name].Lease == s.Lease.Name })
}

func drainIsEnough(m Machine) status.Premise {
	const name = "Drain"
	switch timeout := m.Setup.RequestTimeout; {
	case timeout == 0:
		return assumed(name, "--drain is at least the API server's --request-timeout, and a server that was down when first seen had no write in flight")
	case m.Drain < timeout:
		return assumed(name, fmt.Sprintf("a write lands within --drain (%s), although the API server gives it %s", m.Drain, timeout))
	}
	return checked(name, "--drain is at least the API server's --request-timeout")
}
