//go:build machines

package machines

import (
	"regexp"
	"testing"

	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

// afterALeak follows docs/leak.md on machines that share their source, and then
// searches their disks for the key and for what it encrypted.
func afterALeak(t *testing.T, machines ...*machine) {
	first := machines[0]
	first.must("keyturn wait --for=live")
	leakedKey, leakedSource := first.writeKey(), first.read(source)
	first.must(runbook(t, "leak.md", "Revoking", 1)[0])
	first.rotatedFrom(leakedKey)
	for _, m := range machines {
		m.write("/root/leaked.yaml", leakedSource)
		m.fails("keyturn check leaked.yaml --as-source", "revoked")
	}
	first.must(runbook(t, "leak.md", "Scrubbing", 1)[0])
	clearTheLog(t, machines...)

	secret := regexp.MustCompile(`secret: (\S+)`).FindStringSubmatch(leakedSource)
	fx.Equal(t, "whether the source has a secret", secret != nil, true)
	for _, m := range machines {
		m.write("/root/secret", secret[1])
		const holders = "grep --recursive --files-with-matches --fixed-strings --file=secret /var/lib/keyturn"
		m.must(holders)
		m.must("KEY=" + leakedKey + "; " + runbook(t, "leak.md", "Destroying the key", 1)[0])
		m.fails(holders)
		m.fails("grep --recursive --quiet irreplaceable /var/lib/etcd")
	}
}

// clearTheLog restores etcd from a snapshot that has no residue.
func clearTheLog(t *testing.T, machines ...*machine) {
	first := machines[0]
	steps := runbook(t, "leak.md", "Clearing the write-ahead log", 3)
	const variables = "BACKUP=backup.db SOURCE=" + source + "; "
	everywhere := func(script string) {
		for _, m := range machines {
			m.must(variables + script)
		}
	}
	first.must("grep --recursive --quiet irreplaceable /var/lib/etcd")
	restarting(func() {
		everywhere(steps[0])
		first.must(variables + runbook(t, "leak.md", "Checking a snapshot", 1)[0])
		for _, m := range machines {
			m.deliver(first, "/root/backup.db")
		}
		printed := map[*machine][]string{}
		for _, m := range machines {
			printed[m] = printedSteps(m.must(variables + steps[1]))
		}
		for _, m := range machines {
			m.must(printed[m][0])
		}
	}, machines...)
	everywhere(steps[2])
}
