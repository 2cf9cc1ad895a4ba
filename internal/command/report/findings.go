package report

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/keyturn-project/keyturn/internal/config"
	"github.com/keyturn-project/keyturn/internal/plan"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/status/checks"
	"github.com/keyturn-project/keyturn/internal/ui/text"
)

// Finding is the answer to one question. Its Name is a promise to scripts.
type Finding struct {
	Name    string         `json:"name"`
	Result  status.Verdict `json:"result"`
	Message string         `json:"message"`
	Hint    string         `json:"hint,omitempty"`
	// Controls are those of the published baselines that it is evidence for.
	Controls []Control `json:"controls,omitempty"`
}

// MarshalJSON spells the verdict as the report does.
func (f Finding) MarshalJSON() ([]byte, error) {
	type spelt Finding
	f.Result = status.Verdict(f.Word())
	return json.Marshal(spelt(f))
}

// Word returns the verdict as the report spells it.
func (f Finding) Word() string { return status.ReportWords[f.Result] }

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

// controls has those that each finding is evidence for.
var controls = map[string][]Control{
	"SecretsEncrypted": {cisConfigGiven, cisProviders, stigAtRest},
	"LiveConfig":       {cisConfigGiven, stigAtRest},
	"NoPlaintext":      {stigAtRest},
	"IdentityReader":   {cisProviders},
	"AESGCM":           {cisProviders},
}

func cannotTell(err error) status.Finding { return status.Unknown.Finds("", "%w", err) }

// judge gives the findings. A note appears only if there is something to note.
func (f *facts) judge(ctx context.Context, r *Report) (findings []Finding) {
	f.checked.Found = map[string]status.Finding{"SecretsEncrypted": f.secretsEncrypted(r), "LiveConfig": f.liveConfig(r), "KeyAge": f.keyAge(r), "Recoverable": f.recoverable(ctx)}
	f.readRecords(ctx)
	for _, result := range f.checked.Results(func(c checks.Check) bool { return c.In&(checks.InReport|checks.NoteInReport) != 0 }) {
		if result.In&checks.NoteInReport != 0 {
			if result.Verdict != status.False {
				continue
			}
			result.Verdict = status.Note
		}
		findings = append(findings, Finding{result.Name, result.Verdict, result.Message, result.Hint, controls[result.Name]})
	}
	return findings
}

func (f *facts) secretsEncrypted(r *Report) status.Finding {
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
		return status.False.Finds("", "Secrets are written in plaintext by %s", plan.Abridge(exposed)).WithHint("list secrets in the config, with a key before identity")
	case len(keys) == 0:
		return status.Unknown.Finds("", "no config was examined").WithHint(checks.GiveConfig)
	}
	return status.True.Finds("", "Secrets are written under %s", plan.Abridge(keys))
}

func (f *facts) liveConfig(r *Report) status.Finding {
	var unseen, different []string
	for _, s := range r.Servers {
		switch shape := cmp.Or(s.shape, s.lastKnown); {
		case s.foreign:
			return status.Unknown.Finds("", "the API server %s runs config %s, which is not %s", s.Name, text.ShortHash(s.LiveHash), f.ConfigPath).
				WithHint("if the file has just changed, wait for the server to load it; otherwise %s", checks.GiveConfig)
		case shape != nil && f.file != nil && !plan.SameKeys(*shape, f.file.Shape()):
			different = append(different, s.Name)
		case s.shape == nil:
			unseen = append(unseen, s.Name)
		}
	}
	switch {
	case f.observeErr != nil:
		return cannotTell(f.observeErr)
	case f.survey.MembersUnknown != nil:
		return cannotTell(f.survey.MembersUnknown)
	case f.falsePremise() != nil:
		return cannotTell(f.falsePremise())
	case len(different) > 0:
		return status.Unknown.Finds("", "%s runs other keys than those of %s, with which the objects were read", plan.Abridge(different), f.ConfigPath).
			WithHint(`if a change is under way, run "keyturn wait --for=live" first`)
	case len(unseen) > 0:
		return status.Unknown.Finds("", "which config is live was not seen for %s", plan.Abridge(unseen)).
			WithHint("run keyturn beside each API server; without it, only the one that --kubeconfig leads to can be asked, and only from 1.34")
	case len(r.Servers) == 0:
		return status.Unknown.Finds("", "no API server was seen").WithHint("pass --kubeconfig")
	case f.file == nil:
		return status.True.Finds("", "the live config of each API server is known (%d)", len(r.Servers))
	}
	return status.True.Finds("", "every API server (%d) runs the keys of config %s", len(r.Servers), text.ShortHash(f.file.Hash()))
}

// falsePremise returns why the etcd or the file that was examined may not be the API server's.
func (f *facts) falsePremise() *status.Cause {
	if cause := f.survey.FailedPremise; cause != nil && cause.Phase != status.Converging {
		return cause
	}
	return nil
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

func (f *facts) keyAge(r *Report) status.Finding {
	if f.MaxKeyAge == 0 {
		return status.Finding{Verdict: status.Skipped}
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
		return status.False.Finds("", "older than %s, and in use: %s", limit, plan.Abridge(over)).WithHint(`run "keyturn rotate"`)
	case f.historyErr != nil:
		return cannotTell(f.historyErr)
	case len(undated) > 0:
		return status.Unknown.Finds("", "no history dates %s", plan.Abridge(undated)).WithHint("only a daemon dates keys, and not those of KMS v1; run this with its --state-dir")
	case len(by) == 0:
		return status.Unknown.Finds("", "no key in use was found")
	case len(by[ByAdoption]) > 0:
		return status.Unknown.Finds("", "no key is known to be older than %s, but %s may have been in use before this machine's history starts", limit, plan.Abridge(by[ByAdoption])).
			WithHint(`"keyturn rotate" makes a key whose age is known`)
	}
	return status.True.Finds("", "no key in use is older than %s: %s", limit, plan.Abridge(by[ByHistory]))
}
