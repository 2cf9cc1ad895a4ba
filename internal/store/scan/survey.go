package scan

import (
	"context"
	"errors"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/config/resource"
)

// A page of keys starts small, because etcd before 3.7 loads values even to list
// keys. But for each page etcd also counts all that is left of the range, so among
// many small directories the pages grow until each covers a good part of that.
const (
	surveyKeys    = 64
	maxSurveyKeys = 8192
	goodPart      = 8 // an eighth
)

// span is a range of keys [from, to) that all belong to one resource, or all
// to none.
type span struct {
	resource string
	from, to string
	keys     int64
	// keysOnly has readSpan leave the values out.
	keysOnly bool
}

// survey divides everything under prefix into spans. It reads no value, and
// leaps over each directory once it has seen whose it is.
func survey(ctx context.Context, v view, prefix string) ([]span, error) {
	var spans []span
	end := clientv3.GetPrefixRangeEnd(prefix)
	var limit, before int64 = surveyKeys, 0
	for from := prefix; ; {
		p, err := v.read(ctx, query{from: from, to: end, limit: limit, keysOnly: true})
		if errors.Is(err, errTooLarge) {
			limit = max(1, limit/8)
			continue
		}
		if err != nil {
			return nil, err
		}
		if passed := before - p.count; before > 0 && passed*goodPart < before {
			limit = min(2*limit, maxSurveyKeys)
		} else if passed > 4*limit { // a leap over a large directory
			limit = surveyKeys
		}
		before = p.count
		for i, kv := range p.kvs {
			if string(kv.Key) < from {
				continue // in a directory that has been settled
			}
			key := string(kv.Key)
			name, dir := place(strings.TrimPrefix(key, prefix))
			if n := len(spans); n == 0 || spans[n-1].resource != name {
				left := p.count - int64(i)
				if n > 0 {
					spans[n-1].to = key
					spans[n-1].keys -= left
				}
				spans = append(spans, span{resource: name, from: key, to: end, keys: left})
			}
			if from = key + "\x00"; dir != "" {
				from = clientv3.GetPrefixRangeEnd(prefix + dir)
			}
		}
		if !p.more() || len(p.kvs) == 0 {
			return spans, nil
		}
	}
}

// place returns the resource of a path below the prefix, or "" if it has none.
// Every later path that starts with dir has the same; dir may be empty.
func place(path string) (name, dir string) {
	if strings.HasPrefix(path, "/") {
		return "", ""
	}
	name, _ = resource.FromPath(path)
	if dir, ok := resource.Dir(name); ok && strings.HasPrefix(path, dir) {
		return name, dir
	}
	// Two segments always settle it.
	if segments := strings.SplitAfterN(path, "/", 3); len(segments) == 3 && segments[2] != "" {
		return name, segments[0] + segments[1]
	}
	return name, ""
}
