package rotation

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/keyturn-project/keyturn/internal/config"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
)

var (
	saturday = time.Date(2030, 6, 1, 2, 30, 20, 0, time.UTC)
	static   = config.Key{Provider: config.AESGCM, Name: "key1", Fingerprint: "f1"}
	vault    = config.Key{Provider: config.KMSv2, Name: "vault", Fingerprint: "socket"}
)

const day = 24 * time.Hour

func TestWindow(t *testing.T) {
	for spec, want := range map[string]time.Time{
		"":                               saturday,
		"* 2-4 * * SAT":                  saturday,
		" 30\t2 * * * ":                  saturday,
		"29 2 * * *":                     time.Date(2030, 6, 2, 2, 29, 0, 0, time.UTC),
		"CRON_TZ=UTC * 3 1 * * ":         time.Date(2030, 6, 1, 3, 0, 0, 0, time.UTC),
		"* 1 * * 7":                      time.Date(2030, 6, 2, 1, 0, 0, 0, time.UTC),
		"* 1 * * 5-7":                    time.Date(2030, 6, 2, 1, 0, 0, 0, time.UTC),
		"* 1 15 * MON":                   time.Date(2030, 6, 3, 1, 0, 0, 0, time.UTC), // either will do
		"CRON_TZ=Europe/Paris * 6 * * *": time.Date(2030, 6, 1, 4, 0, 0, 0, time.UTC),
	} {
		var w Window
		fx.Must(t, w.Set(spec))
		// The machine's own zone does not count.
		fx.Equal(t, spec, w.opening(saturday.In(time.FixedZone("", 5*3600))).UTC(), want)
	}
	for _, spec := range []string{"TZ=UTC", "@daily", "@every 1h", "* * * *", "0 0 30 2 *", "61 * * * *", "CRON_TZ=Nowhere * * * * *", ", * * * *"} {
		fx.Equal(t, "refusal of "+spec, new(Window).Set(spec) != nil, true)
	}
}

// due is two members, and a key that came of age a day ago.
func due() Input {
	member := Member{Name: "cp1", InSync: true, Heard: saturday, Source: "s", Current: true, Writable: true}
	in := Input{
		Policy: Policy{Every: 90 * day}, Now: saturday, Source: "s", Readiness: Readiness{Sharing: true, Members: []Member{member, member}},
		WriteKeys: []config.Key{static}, Ages: Ages{idOf(static): {Seen: saturday.Add(-91 * day)}, idOf(vault): {Seen: saturday.Add(-200 * day)}},
	}
	in.Members[1].Name = "cp2"
	return in
}

func TestDecide(t *testing.T) {
	young := func(in *Input) { in.Every *= 2 }
	for name, c := range map[string]struct {
		change          func(*Input)
		start, overdue  bool
		broken, waiting string
	}{
		"due":                   {change: func(*Input) {}, start: true, overdue: true},
		"young":                 {change: young},
		"alone":                 {change: func(in *Input) { in.Members, in.Sharing = in.Members[:1], false }, start: true, overdue: true},
		"just rotated":          {change: func(in *Input) { in.Last = Rotation{saturday.Add(-99 * day), saturday.Add(-day), in.WriteKeys} }},
		"under way":             {change: func(in *Input) { in.Last.Started = saturday.Add(-time.Hour) }, waiting: "not complete"},
		"tried again and again": {change: func(in *Input) { in.Every, in.Last.Started = 80*day, saturday }, overdue: true, waiting: "not complete"},
		"stuck":                 {change: func(in *Input) { in.Last.Started = saturday.Add(-2 * day) }, overdue: true, waiting: "not complete"},
		"24 hours under way":    {change: func(in *Input) { young(in); in.Last.Started = saturday.Add(-day) }, waiting: "not complete"},
		"a second longer":       {change: func(in *Input) { young(in); in.Last.Started = saturday.Add(-day - time.Second) }, overdue: true, waiting: "not complete"},
		"window to come":        {change: func(in *Input) { _ = in.Window.Set("* * * * SUN") }, waiting: "is closed"},
		"window missed":         {change: func(in *Input) { _ = in.Window.Set("* 12 * * FRI") }, overdue: true, waiting: "is closed"},
		"etcd down":             {change: func(in *Input) { in.Unknown, in.Members[1].Heard = errors.New("down"), time.Time{} }, overdue: true, waiting: "down"},
		"unverified":            {change: func(in *Input) { in.Hold = errors.New("wrong etcd") }, overdue: true, waiting: "wrong etcd"},
		"silent":                {change: func(in *Input) { in.Members[1].Heard = saturday.Add(-MaxSilence) }, overdue: true, waiting: "cp2 was last heard"},
		"local edit":            {change: func(in *Input) { in.Members[1].Current = false }, overdue: true, waiting: "cp2 is not the newest"},
		"another source":        {change: func(in *Input) { in.Members[1].Source = "t" }, overdue: true, waiting: "cp2 is not the newest"},
		"converging":            {change: func(in *Input) { in.Members[1].InSync = false }, overdue: true, waiting: "cp2 is not InSync"},
		"no sharing":            {change: func(in *Input) { young(in); in.Sharing = false }, broken: "does not share"},
		"too old":               {change: func(in *Input) { young(in); in.Members[1].Heard = time.Time{} }, broken: "cp2 takes no part"},
		"read-only":             {change: func(in *Input) { young(in); in.Members[1].Writable = false }, broken: "cannot write the source on cp2"},
		"read-only, due":        {change: func(in *Input) { in.Members[1].Writable = false }, overdue: true, broken: "cannot write"},
		"plaintext":             {change: func(in *Input) { in.WriteKeys = nil }, broken: "nothing is encrypted"},
		"KMS, no hook":          {change: func(in *Input) { in.WriteKeys = []config.Key{vault} }, overdue: true, broken: "no turnKey hook"},
		"KMS beside a young key": {
			change: func(in *Input) { young(in); in.WriteKeys = []config.Key{static, vault} }, overdue: true, broken: "no turnKey hook",
		},
		"KMS, read-only": {
			change: func(in *Input) {
				in.WriteKeys, in.CanTurnKMS, in.Members[0].Writable = []config.Key{vault}, true, false
			}, start: true, overdue: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := due()
			c.change(&in)
			in.Ages = Learn(in)
			d := Decide(in)
			fx.Equal(t, "start", d.Start, c.start)
			fx.Equal(t, "overdue", d.Overdue, c.overdue)
			fx.Equal(t, fmt.Sprint("broken by ", d.Broken), d.Broken != nil, c.broken != "")
			fx.Equal(t, fmt.Sprint("waiting for ", d.Waiting), d.Waiting != nil, c.waiting != "")
			fx.Contains(t, fmt.Sprint(d.Broken, d.Waiting), c.broken, c.waiting)
		})
	}
}

func TestStaticKeysTurnOnlyWhenDue(t *testing.T) {
	in := due()
	in.WriteKeys, in.CanTurnKMS = []config.Key{static, vault}, true
	fx.Equal(t, "only the KMS, with both due", Decide(in).OnlyKMS, false)
	in.Every *= 2
	fx.Equal(t, "only the KMS, with a young static key", Decide(in).OnlyKMS, true)
}

func TestLearn(t *testing.T) {
	old := saturday.Add(-50 * day)
	for name, c := range map[string]struct {
		change func(*Input)
		want   time.Time
	}{
		"a new key":                 {func(*Input) {}, saturday},
		"a key from the history":    {func(in *Input) { in.FirstSeen = map[config.Key]time.Time{static: old} }, old},
		"a new machine":             {func(in *Input) { in.Members[1].Ages = Ages{idOf(static): {Seen: old}} }, old},
		"a peer with a wrong clock": {func(in *Input) { in.Members[1].Ages, in.Members[1].Heard = Ages{idOf(static): {Seen: old}}, old }, saturday},
		"a clock that was set back": {func(in *Input) { in.Ages = Ages{idOf(static): {Seen: old, Rotated: saturday.Add(day)}} }, saturday},
		"the rotation of other keys": {func(in *Input) {
			in.Ages, in.Last = Ages{idOf(static): {Seen: old}}, Rotation{old, saturday, []config.Key{vault}}
		}, old},
		"a record from the future": {func(in *Input) {
			in.Ages, in.Last = Ages{idOf(static): {Seen: old}}, Rotation{old, saturday.Add(day), in.WriteKeys}
		}, old},
		"a restored record": {func(in *Input) {
			in.Ages, in.Last = Ages{idOf(static): {Seen: old.Add(-day), Rotated: old}}, Rotation{old.Add(-day), old.Add(-day), in.WriteKeys}
		}, old},
	} {
		in := due()
		in.Ages = nil
		c.change(&in)
		fx.Equal(t, name, Learn(in).Since(static), c.want)
	}
}

func FuzzWindow(f *testing.F) {
	for _, seed := range []string{"* 2-4 * * SAT", "CRON_TZ=UTC */5 * 1,15 * ?"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var w Window
		if w.Set(text) == nil {
			fx.Equal(t, "an opening in the past", w.opening(saturday).Before(saturday), false)
		}
	})
}
