package scan

import (
	"context"
	"errors"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keyturn-project/keyturn/internal/config/resource"
	"github.com/keyturn-project/keyturn/internal/store/etcd"
)

// Two costs set the size of a page of keys. etcd before 3.7 loads the values even
// to list keys, which favours small pages. But for each page it also counts the whole
// rest of the range, which favours few. So a page starts small, and doubles while it
// gets past less than an eighth of the keys that remain.
const (
	surveyKeys    = 64
	maxSurveyKeys = 8192
	minProgress   = 8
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
// skips the rest of a directory once one key has shown which resource it holds.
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
		if passed := before - p.count; before > 0 && passed*minProgress < before {
			limit = min(2*limit, maxSurveyKeys)
		} else if passed > 4*limit { // a large directory was skipped
			limit = surveyKeys
		}
		before = p.count
		for i, kv := range p.kvs {
			if string(kv.Key) < from {
				continue // in a directory that is being skipped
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
			from = key + "\x00"
			if dir != "" {
				from = clientv3.GetPrefixRangeEnd(prefix + dir)
			}
		}
		if !p.more() || len(p.kvs) == 0 {
			return spans, nil
		}
	}
}

// place returns the resource of a path below the prefix, or "" if it has none.
// Every path that starts with dir belongs to the same one. dir may be empty.
func place(path string) (name, dir string) {
	if strings.HasPrefix(path, "/") {
		return "", ""
	}
	name, _ = resource.FromPath(path)
	if dir, ok := resource.Dir(name); ok && strings.HasPrefix(path, dir) {
		return name, dir
	}
	// The first two segments always determine the resource.
	if segments := strings.SplitAfterN(path, "/", 3); len(segments) == 3 && segments[2] != "" {
		return name, segments[0] + segments[1]
	}
	return name, ""
}

// isEmpty reports whether a survey has found nothing that an API server wrote.
func isEmpty(spans []span) bool {
	return len(spans) == 0 || (len(spans) == 1 && spans[0].keys == 1 && etcd.IsKineOwn(spans[0].from))
}
