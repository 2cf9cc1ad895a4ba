package recover

import (
	"slices"

	"github.com/keyturn-project/keyturn/internal/plan"
)

// onlyInMain is a resource that every cluster has, and that no override can move: the
// part of kube-apiserver that stores it does not read --etcd-servers-overrides.
const onlyInMain = "apiservices.apiregistration.k8s.io"

// overridden returns the resources in a snapshot of an etcd that --etcd-servers-overrides
// names. For a snapshot of the main etcd it returns none.
func (p *Plan) overridden() (resources []string) {
	for _, need := range p.needs.Met {
		resources = append(resources, need.Resource)
	}
	for _, unmet := range p.needs.Unmet {
		resources = append(resources, unmet.Resource)
	}
	if slices.Contains(resources, onlyInMain) {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(resources)))
}

// copyName returns the name of the snapshot's copy in the state directory. A cluster
// may need one for each of its etcds at once.
func (p *Plan) copyName() string {
	if resources := p.overridden(); len(resources) > 0 {
		return "restore-" + resources[0] + ".db"
	}
	return "restore.db"
}

// planOverrideRestore plans the restore of an overriding etcd, and reports false for the
// main one. The commands for that would put these few resources in place of the whole cluster.
func (p *Plan) planOverrideRestore(file string) bool {
	resources := p.overridden()
	if len(resources) == 0 {
		return false
	}
	p.warn("this snapshot has only %s, so it is of an etcd that --etcd-servers-overrides names. Do not restore it into the main etcd",
		plan.Abridge(resources))
	if !p.opts.Snapshot.IsEtcd() {
		p.planKineRestore(file, "start it again. That is the kine that --etcd-servers-overrides names, and not the main one")
		return true
	}
	p.Next = append(p.Next, Step{
		"Stop the API servers, and the etcd that --etcd-servers-overrides names for these resources. On each machine of that etcd, with its own --name, " +
			"--initial-advertise-peer-urls and --initial-cluster added, run this, and start it on the new directory",
		[]string{p.etcdutl(file, "etcd.restored", etcdMember{})},
	})
	return true
}
