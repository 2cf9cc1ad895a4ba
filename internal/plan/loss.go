package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Loss is stored objects under one key that a config cannot read.
type Loss struct {
	Key       config.Key
	Objects   int64
	Resources []string
}

// Losses adds rows up by key.
func Losses(rows []Usage) []Loss {
	var losses []Loss
	for _, u := range rows {
		i := slices.IndexFunc(losses, func(l Loss) bool { return l.Key == u.Key })
		if i < 0 {
			i = len(losses)
			losses = append(losses, Loss{Key: u.Key})
		}
		losses[i].Objects += u.Objects
		losses[i].Resources = appendNew(losses[i].Resources, u.Resource)
	}
	return losses
}

// What writes "41 objects (secrets)".
func (l Loss) What() string {
	return fmt.Sprintf("%s (%s)", text.Count(l.Objects, "object"), Abridge(l.Resources))
}

// DescribeLosses writes "41 objects (secrets) under aescbc/key1; ...".
func DescribeLosses(rows []Usage) string {
	var parts []string
	for _, l := range Losses(rows) {
		parts = append(parts, l.What()+" under "+label(l.Key))
	}
	return strings.Join(parts, "; ")
}
