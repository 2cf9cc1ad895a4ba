package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/scan"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Result is a finding's verdict.
type Result string

// The results. A Note is worth knowing, and fails nothing.
const (
	Pass    Result = "pass"
	Fail    Result = "fail"
	Note    Result = "note"
	Unknown Result = "unknown"
)

// Finding is the answer to one question. Its Name is a promise to scripts.
type Finding struct {
	Name    string `json:"name"`
	Result  Result `json:"result"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	// Controls are those of the published baselines that it is evidence for.
	Controls []Control `json:"controls,omitempty"`
}

// Control is one requirement of a baseline. CIS renumbers its own between versions.
type Control struct {
	Baseline string `json:"baseline"`
	ID       string `json:"id"`
}

const cis = "CIS Kubernetes Benchmark 1.11"

var (
	cisConfigGiven = Control{cis, "1.2.27"}
	cisProviders   = Control{cis, "1.2.28"}
	stigAtRest     = Control{"DISA Kubernetes STIG", "V-274882"}
)

func finding(result Result, format string, args ...any) *Finding {
	return &Finding{Result: result, Message: fmt.Sprintf(format, args...)}
}

func (f *Finding) withHint(hint string) *Finding {
	f.Hint = hint
	return f
}

func cannotTell(err error) *Finding {
	message, hint := fault.Split(err)
	return finding(Unknown, "%s", message).withHint(hint)
}

// judge asks each question. One that does not arise gives no finding.
func (f *facts) judge(r *Report) []Finding {
	var findings []Finding
	for _, question := range []struct {
		name     string
		answer   func(*Report) *Finding
		controls []Control
	}{
		{"SecretsEncrypted", f.secretsEncrypted, []Control{cisConfigGiven, cisProviders, stigAtRest}},
		{"LiveConfig", f.liveConfig, []Control{cisConfigGiven, stigAtRest}},
		{"NoPlaintext", f.noPlaintext, []Control{stigAtRest}},
		{"Readable", f.readable, nil},
		{"KeyAge", f.keyAge, nil},
		{"IdentityReader", f.identityReader, []Control{cisProviders}},
		{"AESGCM", f.aesgcm, []Control{cisProviders}},
		{"StaleObjects", f.staleObjects, nil},
		{"UnmatchedResources", f.unmatchedResources, nil},
		{"UnknownPaths", f.unknownPaths, nil},
	} {
		if answer := question.answer(r); answer != nil {
			answer.Name, answer.Controls = question.name, question.controls
			findings = append(findings, *answer)
		}
	}
	return findings
}

const giveConfig = "pass --config with the file that the API server reads"

func (f *facts) secretsEncrypted(r *Report) *Finding {
	var exposed, keys []string
	note := func(who string, shape config.Shape) {
		if key := shape.WriteKey("secrets"); key == config.Plaintext {
			exposed = append(exposed, who)
		} else if !slices.Contains(keys, key.String()) {
			keys = append(keys, key.String())
		}
	}
	for _, s := range r.Servers {
		if s.shape != nil {
			note("the API server "+s.Name, *s.shape)
		}
	}
	if f.file != nil && len(exposed) == 0 {
		note(f.ConfigPath, f.file.Shape())
	}
	switch {
	case len(exposed) > 0:
		return finding(Fail, "Secrets are written in plaintext by %s", plan.Abridge(exposed)).withHint("list secrets in the config, with a key before identity")
	case len(keys) == 0:
		return finding(Unknown, "no config was examined").withHint(giveConfig)
	}
	return finding(Pass, "Secrets are written under %s", plan.Abridge(keys))
}

func (f *facts) liveConfig(r *Report) *Finding {
	var unseen, different []string
	for _, s := range r.Servers {
		switch shape := cmp.Or(s.shape, s.lastKnown); {
		case s.foreign:
			return finding(Unknown, "the API server %s runs config %s, which is not %s", s.Name, text.ShortHash(s.LiveHash), f.ConfigPath).
				withHint("if the file has just changed, wait for the server to load it; otherwise " + giveConfig)
		case shape != nil && f.file != nil && !plan.SameKeys(*shape, f.file.Shape()):
			different = append(different, s.Name)
		case s.shape == nil:
			unseen = append(unseen, s.Name)
		}
	}
	switch {
	case f.observeErr != nil:
		return cannotTell(f.observeErr)
	case f.survey.Unsure != nil:
		return cannotTell(f.survey.Unsure)
	case f.falsePremise() != nil:
		return cannotTell(f.falsePremise())
	case len(different) > 0:
		return finding(Unknown, "%s runs other keys than those of %s, with which the objects were read", plan.Abridge(different), f.ConfigPath).
			withHint(`if a change is under way, run "keyturn wait --for=live" first`)
	case len(unseen) > 0:
		return finding(Note, "which config is live was not seen for %s", plan.Abridge(unseen))
	case len(r.Servers) == 0:
		return finding(Note, "no API server was seen").withHint("pass --kubeconfig")
	case f.file == nil:
		return finding(Pass, "the live config of each API server is known (%d)", len(r.Servers))
	}
	return finding(Pass, "every API server (%d) runs the keys of config %s", len(r.Servers), text.ShortHash(f.file.Hash()))
}

// falsePremise returns why the etcd or the file that was examined may not be the API server's.
func (f *facts) falsePremise() *status.Cause {
	if cause := f.survey.Unverified; cause != nil && cause.Phase != status.Converging {
		return cause
	}
	return nil
}

// count writes "3 objects (secrets)" for the rows of the scan that n counts.
func (f *facts) count(n func(scan.Usage) int64) (total int64, description string) {
	var resources []string
	for _, u := range f.scan.Usage {
		if u.Resource != "" && n(u) > 0 {
			total, resources = total+n(u), append(resources, u.Resource)
		}
	}
	return total, fmt.Sprintf("%s (%s)", text.Count(total, "object"), plan.Abridge(slices.Compact(resources)))
}

func (f *facts) noPlaintext(r *Report) *Finding {
	if f.scanErr != nil {
		return cannotTell(f.scanErr)
	}
	if r.Objects.Plaintext == 0 {
		return finding(Pass, "no Secret, and no object of another encrypted resource, is stored in plaintext")
	}
	_, which := f.count(func(u scan.Usage) int64 {
		if !r.Objects.listed[u.Resource] {
			return 0
		}
		return u.Plaintext()
	})
	return finding(Fail, "stored in plaintext: %s", which).withHint(`once a key writes them, "keyturn rewrite" encrypts them`)
}

func (f *facts) readable(r *Report) *Finding {
	switch {
	case f.scanErr != nil:
		return finding(Unknown, "etcd was not scanned")
	case r.Objects.Unreadable > 0:
		_, which := f.count(func(u scan.Usage) int64 { return max(u.Unreadable, u.Corrupt) })
		return finding(Fail, "unreadable: %s", which).withHint(`"keyturn scan" names them, and finds their keys`)
	case !r.Objects.Decrypted:
		return finding(Unknown, "nothing was decrypted").withHint(giveConfig)
	}
	return finding(Pass, "the config read all %s at etcd revision %d", text.Count(r.Objects.Total, "object"), r.Objects.Revision)
}

func describeAge(k Key) string {
	switch age := duration.HumanDuration(time.Duration(k.AgeSeconds) * time.Second); k.AgeBasis {
	case ByHistory:
		return age
	case ByAdoption, ByFileTime:
		return "at least " + age
	case Undated:
		return "unknown"
	}
	return "-"
}

func (f *facts) keyAge(r *Report) *Finding {
	if f.MaxKeyAge == 0 {
		return nil
	}
	var over []string
	by := map[AgeBasis][]string{}
	for _, k := range r.Keys {
		if !k.inUse() {
			continue
		}
		described := fmt.Sprintf("%s (%s)", k.Key, describeAge(k))
		by[k.AgeBasis] = append(by[k.AgeBasis], described)
		if !k.Since.IsZero() && f.Now.Sub(k.Since) > f.MaxKeyAge {
			over = append(over, described)
		}
	}
	limit := duration.HumanDuration(f.MaxKeyAge)
	switch undated := slices.Concat(by[Undated], by[ByFileTime]); {
	case len(over) > 0:
		return finding(Fail, "older than %s, and in use: %s", limit, plan.Abridge(over)).withHint(`run "keyturn rotate"`)
	case f.historyErr != nil:
		return cannotTell(f.historyErr)
	case len(undated) > 0:
		return finding(Unknown, "no history dates %s", plan.Abridge(undated)).withHint("only a daemon dates keys, and not those of KMS v1; run this with its --state-dir")
	case len(by) == 0:
		return finding(Unknown, "no key in use was found")
	case len(by[ByAdoption]) > 0:
		return finding(Note, "no key is known to be older than %s, but %s may have been in use before this machine's history starts", limit, plan.Abridge(by[ByAdoption]))
	}
	return finding(Pass, "no key in use is older than %s: %s", limit, plan.Abridge(by[ByHistory]))
}

// rulesWith returns the config's patterns whose keys are as wanted.
func (f *facts) rulesWith(wanted func([]config.Key) bool) []string {
	if f.file == nil {
		return nil
	}
	rules := f.file.Shape().Rules
	return slices.DeleteFunc(slices.Sorted(maps.Keys(rules)), func(pattern string) bool { return !wanted(rules[pattern]) })
}

func (f *facts) identityReader(*Report) *Finding {
	patterns := f.rulesWith(func(keys []config.Key) bool { return slices.Index(keys, config.Plaintext) > 0 })
	if len(patterns) == 0 {
		return nil
	}
	return finding(Note, "identity is still a reader for %s, so plaintext put into etcd would be served", plan.Abridge(patterns)).
		withHint("once nothing is stored in plaintext, take it out of the source")
}

func (f *facts) aesgcm(*Report) *Finding {
	patterns := f.rulesWith(func(keys []config.Key) bool {
		return slices.ContainsFunc(keys, func(key config.Key) bool { return key.Provider == config.AESGCM })
	})
	if len(patterns) == 0 {
		return nil
	}
	return finding(Note, "aesgcm is used for %s; its nonces are random, so a key must be rotated every 200,000 writes", plan.Abridge(patterns)).
		withHint("CIS names aescbc, secretbox and kms")
}

func (f *facts) staleObjects(*Report) *Finding {
	if f.scan == nil || f.file == nil {
		return nil
	}
	stale, which := f.count(func(u scan.Usage) int64 {
		if u.Key == config.Plaintext || u.Key == f.file.Shape().WriteKey(u.Resource).Named() {
			return 0
		}
		return u.Objects - u.Unreadable
	})
	if stale == 0 {
		return nil
	}
	return finding(Note, "under a key that no longer writes: %s", which).withHint(`run "keyturn rewrite"`)
}

func (f *facts) unmatchedResources(*Report) *Finding {
	if f.scan == nil || f.file == nil {
		return nil
	}
	patterns := f.scan.Unmatched(f.file.Shape())
	if len(patterns) == 0 {
		return nil
	}
	return finding(Note, "the config lists %s, which this cluster does not have", strings.Join(patterns, ", ")).
		withHint("if that is a slip, what was meant is not encrypted")
}

func (f *facts) unknownPaths(*Report) *Finding {
	if f.scan == nil || f.scan.Totals().Unverified == 0 {
		return nil
	}
	return finding(Note, "not decrypted, being of no known resource: %s", text.Count(f.scan.Totals().Unverified, "encrypted value")).
		withHint(`"keyturn scan" names them`)
}
