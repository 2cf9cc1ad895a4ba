package recovery

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/store/record"
)

// HeldRecords starts the name of each member's list of the keys in its archive.
const HeldRecords = "held/"

// held is the format of that list. It has names and fingerprints, and decides nothing.
type held struct {
	Version int          `json:"version"`
	Keys    []config.Key `json:"keys"`
}

var heldFormat = record.Format[held]{Version: version}

// Holdings maps each static key that has no sealed record to the members whose archives have it.
type Holdings struct {
	holders map[config.Key][]string
	// told has the members that have a list.
	told []string
}

// ShareHoldings stores this member's list, and reads all members'.
func ShareHoldings(ctx context.Context, store record.ListKV, member string, own []Key) (Holdings, error) {
	lists, err := store.List(ctx, HeldRecords)
	if err != nil {
		return Holdings{}, err
	}
	sealed, err := store.List(ctx, Records)
	if err != nil {
		return Holdings{}, err
	}
	isSealed := map[config.Key]bool{}
	for _, stored := range sealed {
		if r, err := parseRecord(stored.Data); err == nil {
			isSealed[r.Key] = true
		}
	}
	mine := held{Version: version, Keys: []config.Key{}}
	for _, key := range own {
		if !isSealed[key.Key] {
			mine.Keys = append(mine.Keys, key.Key)
		}
	}
	slices.SortFunc(mine.Keys, func(a, b config.Key) int { return strings.Compare(a.Fingerprint+a.String(), b.Fingerprint+b.String()) })

	h := Holdings{holders: map[config.Key][]string{}}
	h.add(member, mine, isSealed)
	var previous record.Stored
	for _, list := range lists {
		if name := strings.TrimPrefix(list.Name, HeldRecords); name == member {
			previous = list
		} else if theirs, err := heldFormat.Decode(list.Data); err == nil {
			h.add(name, theirs, isSealed)
		}
	}
	data, err := heldFormat.Encode(mine, previous.Data)
	if err == nil && !bytes.Equal(data, previous.Data) {
		_, err = store.Put(ctx, HeldRecords+member, data, previous.Revision)
	}
	return h, err
}

func (h *Holdings) add(member string, list held, isSealed map[config.Key]bool) {
	h.told = append(h.told, member)
	for _, key := range list.Keys {
		if !isSealed[key] {
			h.holders[key] = append(h.holders[key], member)
		}
	}
}

// Scarce maps each group of members, written as "cp1, cp2", to the retired keys that
// only they hold. current is the published file, whose keys are not retired.
func (h Holdings) Scarce(members []string, current config.Shape) map[string][]string {
	told := slices.DeleteFunc(slices.Clone(members), func(name string) bool { return !slices.Contains(h.told, name) })
	inUse := current.AllKeys()
	scarce := map[string][]string{}
	for key, holders := range h.holders {
		holders = slices.DeleteFunc(slices.Clone(told), func(name string) bool { return !slices.Contains(holders, name) })
		if len(holders) > 0 && len(holders) < len(told) && !slices.Contains(inUse, key) {
			group := strings.Join(holders, ", ")
			scarce[group] = append(scarce[group], key.String())
		}
	}
	for _, keys := range scarce {
		slices.Sort(keys)
	}
	return scarce
}

// OnlyWith returns the keys that no member but one is known to hold.
func (h Holdings) OnlyWith(member string, members []string) (keys []string) {
	isOther := func(name string) bool { return name != member && slices.Contains(members, name) }
	for key, holders := range h.holders {
		if slices.Contains(holders, member) && !slices.ContainsFunc(holders, isOther) {
			keys = append(keys, key.String())
		}
	}
	slices.Sort(keys)
	return keys
}
