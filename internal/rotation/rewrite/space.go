package rewrite

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/keyturn-project/keyturn/internal/store/etcd"
)

const (
	// lookInterval is well over the 100 ms after which etcd's figures show a write.
	lookInterval = 500 * time.Millisecond
	// blindPatience is how long a rewrite goes on after the last answer from any member.
	blindPatience = 30 * time.Second
	// compactionBatch is how many revisions etcd compacts in one transaction, by default.
	compactionBatch = 1000
)

// spaceGuard keeps a rewrite from filling one etcd cluster. It looks at every
// member twice a second, and lets through what the fullest has room for, less
// whatever has been let through that the figures may not show yet.
type spaceGuard struct {
	*run
	cluster *etcd.Cluster

	mu sync.Mutex
	// admitted and finished are running totals of etcd.Cost.
	admitted, finished int64
	// largest is the size of the largest object admitted.
	largest int64
	// leanest is the least that each member has had in use, by endpoint.
	leanest map[string]int64
	last    look
	// looked is closed when last is replaced.
	looked chan struct{}
}

// look is what the members said at one time.
type look struct {
	// tightest is the member with the least room.
	tightest etcd.Member
	room     int64
	// covers is the total of finished writes that the figures include.
	covers int64
	at     time.Time
	// err ends the rewrite.
	err error
}

// guardFor returns the guard of the etcd that holds a resource, which lasts as long as ctx.
func (r *run) guardFor(ctx context.Context, resource string) *spaceGuard {
	cluster := r.Etcd.For(resource)
	if r.guards[cluster] != nil {
		return r.guards[cluster]
	}
	g := &spaceGuard{run: r, cluster: cluster, leanest: map[string]int64{}, looked: make(chan struct{})}
	r.guards[cluster] = g
	g.look(ctx, 0)
	if g.last.tightest.Secretive() {
		r.notice(fmt.Sprintf("etcd at %s does not show its size to this user, so nothing keeps the rewrite within its quota", g.last.tightest.Endpoint))
		return g
	}
	r.background.Go(func() {
		for {
			g.mu.Lock()
			finished := g.finished
			g.mu.Unlock()
			if sleep(ctx, lookInterval) != nil {
				return
			}
			g.look(ctx, finished)
		}
	})
	return g
}

func (g *spaceGuard) look(ctx context.Context, covers int64) {
	members := g.Etcd.Members(ctx, g.cluster)
	answering := slices.DeleteFunc(slices.Clone(members), func(m etcd.Member) bool { return m.Err != nil })

	g.mu.Lock()
	defer g.mu.Unlock()
	switch silent := members[0]; {
	case len(answering) > 0:
		g.last = look{room: math.MaxInt64, covers: covers, at: time.Now()}
		for _, m := range answering {
			if room := g.roomOf(m); room < g.last.room {
				g.last.tightest, g.last.room = m, room
			}
			g.last.err = cmp.Or(g.last.err, m.Alarm())
		}
	case silent.Secretive():
		g.last = look{tightest: silent, room: math.MaxInt64}
	case time.Since(g.last.at) > blindPatience:
		g.last.err = silent.Err
	}
	close(g.looked)
	g.looked = make(chan struct{})
}

// roomOf keeps back what the next compaction will copy: other clients' old
// revisions lie among everything written since the last one, so it may copy all
// of that, a batch at a time. Otherwise the compaction itself can fill the file.
func (g *spaceGuard) roomOf(m etcd.Member) int64 {
	leanest := min(m.InUse, cmp.Or(g.leanest[m.Endpoint], m.InUse))
	g.leanest[m.Endpoint] = leanest
	return m.Room() - min(m.InUse-leanest, compactionBatch*g.largest)
}

// admit waits until etcd has room for an object. The caller owes a call of
// done once the write is over. Calls of admit do not overlap.
func (g *spaceGuard) admit(ctx context.Context, o *object) (done func(), err error) {
	cost := etcd.Cost(1, int64(o.size))
	var pausedAt time.Time
	for {
		g.mu.Lock()
		last, looked := g.last, g.looked
		unseen := g.admitted - last.covers
		fits := unseen+cost <= last.room
		if fits && last.err == nil {
			g.admitted += cost
			g.largest = max(g.largest, int64(o.size))
		}
		g.mu.Unlock()

		switch {
		case last.err != nil:
			return nil, cmp.Or(ctx.Err(), last.err)
		case fits:
			return func() { g.finish(cost) }, nil
		case unseen > 0: // what those writes really took is not known yet
		case !last.tightest.CompactionHelps(cost):
			return nil, last.tightest.Crowded()
		case pausedAt.IsZero():
			pausedAt = time.Now()
			g.notice(fmt.Sprintf("pausing short of the quota of etcd at %s: %s; waiting up to %s for a compaction, which the API server makes every five minutes by default; if that is not enough, %s",
				last.tightest.Endpoint, last.tightest.Space, g.RoomWait, last.tightest.Remedy()))
		case time.Since(pausedAt) > g.RoomWait:
			return nil, last.tightest.Crowded()
		}
		select {
		case <-looked:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (g *spaceGuard) finish(cost int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.finished += cost
}
