package revoke

import "github.com/keyturn-project/keyturn/internal/config"

// IsSuperseded reports whether the members' lists, as etcd stores them, have a key as
// revoked or replaced. It passes over a list that it cannot read.
func IsSuperseded(lists [][]byte, key config.Key) bool {
	var replaced replacements
	for _, data := range lists {
		list, err := etcdFormat.Decode(data)
		if err != nil {
			continue
		}
		if _, revoked := list.Keys[key.Fingerprint]; revoked {
			return true
		}
		replaced = replaced.with(list.Replaced)
	}
	return replaced[idOf(key)].isReplaced()
}
