package scan

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/store/compression"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// Prefix is a part of a snapshot in which some API server has stored objects.
type Prefix struct {
	// Path has both slashes, as in "/registry/".
	Path      string `json:"path"`
	Objects   int64  `json:"objects"`
	Encrypted int64  `json:"encrypted"`
	// Cluster is set for a kube-apiserver's, and not for that of an aggregated
	// server such as OpenShift's.
	Cluster bool `json:"cluster"`
}

// Prefixes returns the prefix that is read, and any others that hold objects.
func (s *Snapshot) Prefixes() (read string, others []Prefix) { return s.root, s.others }

// chooseRoot takes the prefix that was given, else the default if a cluster uses
// it, else the only one that a cluster uses.
func (s *Snapshot) chooseRoot(given string) error {
	s.root = etcd.CleanPrefix(given)
	clusters := s.clusterPrefixes()
	if given == "" && len(clusters) > 0 && !slices.Contains(clusters, s.root) {
		if len(clusters) > 1 {
			return fault.Unknown(fault.Errorf("it holds several clusters, under %q", clusters).WithHint("choose one with --etcd-prefix"))
		}
		s.root = clusters[0]
	}
	others := map[string]Prefix{}
	for _, c := range s.live {
		// Of two prefixes that both fit, the longer sorts later.
		p := Prefix{Path: c.key[:strings.IndexByte(c.key[min(1, len(c.key)):], '/')+2]}
		for _, cluster := range clusters {
			if strings.HasPrefix(c.key, cluster) {
				p = Prefix{Path: cluster, Cluster: true}
			}
		}
		ours := strings.HasPrefix(c.key, s.root) && (!p.Cluster || len(p.Path) <= len(s.root))
		if ours || !isStoredObject(c.value) {
			continue
		}
		p.Objects, p.Encrypted = others[p.Path].Objects+1, others[p.Path].Encrypted
		if bytes.HasPrefix(c.value, []byte(encrypted)) {
			p.Encrypted++
		}
		others[p.Path] = p
	}
	s.others = slices.SortedFunc(maps.Values(others), func(a, b Prefix) int { return strings.Compare(a.Path, b.Path) })
	return nil
}

// clusterPrefixes returns, in order, what comes before the paths of the objects that every cluster has.
func (s *Snapshot) clusterPrefixes() []string {
	samples := map[string]string{} // a key under each prefix
	sampled := "\x00"              // the last folder that gave one, whose other keys would give the same
	for _, c := range s.changes {
		if strings.HasPrefix(c.key, sampled) {
			continue
		}
		for _, marker := range []struct {
			dir     string
			slashes int
		}{{"/secrets/", 3}, {"/configmaps/", 3}, {"/namespaces/", 2}} {
			at := strings.Index(c.key, marker.dir)
			if at >= 0 && strings.Count(c.key[at:], "/") == marker.slashes && isStoredObject(c.value) {
				samples[c.key[:at+1]], sampled = c.key, c.key[:strings.LastIndexByte(c.key, '/')+1]
			}
		}
	}
	// Such a word may also be the name of a namespace, or the plural of a custom resource.
	prefixes := slices.Sorted(maps.Keys(samples))
	return slices.DeleteFunc(slices.Clone(prefixes), func(prefix string) bool {
		return slices.ContainsFunc(prefixes, func(outer string) bool {
			path, under := strings.CutPrefix(samples[prefix], outer)
			o, located := resource.Locate(path)
			return outer != prefix && under && located && !strings.Contains(o.Name, "/")
		})
	})
}

// isStoredObject tells an API server's values from those of etcd's other users.
func isStoredObject(value []byte) bool {
	return bytes.HasPrefix(value, []byte(encrypted)) || bytes.HasPrefix(value, protobufMagic) || compression.IsFrame(value) ||
		bytes.Contains(value[:min(len(value), 64)], []byte(`"apiVersion":"v1"`))
}
