package report

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/store/ledger"
)

// Server is one kube-apiserver.
type Server struct {
	// Name is its member's, or else its host's or its address.
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	// LiveHash is that of the config that it runs, and "none" if it runs none. It
	// is absent if that is not known.
	LiveHash string `json:"liveHash,omitempty"`
	// Keys maps each rule of that config to its keys, write key first.
	Keys map[string][]string `json:"keys,omitempty"`
	// Basis says how that is known, or why it is not.
	Basis string `json:"basis"`

	// shape is nil if the config's content is not known.
	shape *config.Shape
	// lastKnown is what an out-of-date record says that it ran, or nil.
	lastKnown *config.Shape
	// foreign is set if it runs a file that nobody can account for.
	foreign bool
}

func (s *Server) runs(shape config.Shape) {
	s.shape = &shape
	s.LiveHash, s.Keys = shape.Hash, shape.KeyNames()
}

// servers lists the members' API servers, the one that the kubeconfig leads to,
// and those that only a Lease tells of.
func (f *facts) servers(ctx context.Context) []Server {
	servers := []Server{}
	var leases []string // of servers
	if l := f.survey.Ledger; l != nil {
		for _, name := range l.Names() {
			servers, leases = append(servers, f.memberServer(name, l.Members[name])), append(leases, l.Members[name].Lease)
		}
	}
	unseen := slices.Clone(f.survey.Strangers)
	if own := f.survey.Lease; own != nil && !slices.Contains(leases, own.Name) {
		unseen = append(unseen, cmp.Or(own.Host, own.Name))
	}
	for _, host := range unseen {
		servers = append(servers, Server{Name: host, Basis: "only its Lease was seen; run this report there"})
		leases = append(leases, ledger.LeaseName(host))
	}
	if f.Cluster.API == nil {
		return servers
	}
	var seen apiserver.Observation
	seen, f.observeErr = f.Cluster.API.Observe(ctx)
	if f.observeErr != nil {
		return servers
	}
	i := slices.IndexFunc(leases, func(name string) bool { return ledger.Lease{Name: name}.IDHash() == seen.IDHash })
	switch {
	case f.Member != "": // a daemon's address is that of its own server
		i = slices.IndexFunc(servers, func(s Server) bool { return s.Name == f.Member })
	case i < 0 && len(servers) == 1:
		i = 0
	}
	if i < 0 {
		i, servers = len(servers), append(servers, Server{Name: f.Cluster.API.URL()})
	}
	f.observed(&servers[i], seen)
	return servers
}

func (f *facts) memberServer(name string, m ledger.Member) Server {
	s := Server{Name: name}
	var live *config.Shape
	if i := m.Index(m.LiveHash); i >= 0 && m.LiveHash != "" && m.LiveHash != plan.Unknown.Hash {
		live = &m.Running[i]
	}
	switch trouble := m.TroubleAt(f.Now); {
	case trouble != "":
		s.Basis, s.lastKnown = trouble, live
	case live == nil:
		s.Basis = "it has not shown its keyturn which config it runs"
	default:
		s.runs(*live)
		s.Basis = "its keyturn's record of " + m.LastSeen.UTC().Format(time.RFC3339)
	}
	return s
}

// observed replaces what the ledger says of a server by what the server itself reports.
func (f *facts) observed(s *Server, seen apiserver.Observation) {
	s.Version = seen.Version
	if !seen.ReportsHash {
		if s.shape == nil {
			s.Basis = "before 1.34 a server does not say which config it runs"
		}
		return
	}
	*s = Server{Name: s.Name, Version: s.Version, LiveHash: seen.Hash, Basis: "its own metrics"}
	known := f.survey.Known()
	switch i := slices.IndexFunc(known, func(shape config.Shape) bool { return shape.Hash == seen.Hash }); {
	case seen.Hash == "":
		s.runs(plan.Unencrypted)
	case i >= 0:
		s.runs(known[i])
	default:
		s.foreign = f.file != nil
	}
}
