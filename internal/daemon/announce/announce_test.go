package announce

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/statedir"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/testenv"
	fx "github.com/keyturn-project/keyturn/internal/testenv/fixture"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

func TestAnnounce(t *testing.T) {
	server := testenv.StartAPIServer(t, testenv.APIServerOptions{RBAC: true, NotStarted: true})
	client := func(kubeconfig string) *apiserver.Client {
		c, err := apiserver.New(apiserver.Config{Kubeconfig: kubeconfig})
		fx.Must(t, err)
		t.Cleanup(c.Close)
		return c
	}
	admin := client(server.Kubeconfig)
	clock := clocktesting.NewFakeClock(time.Now())
	archive := statedir.OpenArchive(t.TempDir())
	log := func(kind statedir.EventKind, detail string) {
		clock.Step(time.Second)
		fx.Must(t, archive.Log(statedir.Event{Time: clock.Now(), Kind: kind, Hash: "sha256:0123456789abcdef", Detail: detail}))
	}
	log(statedir.Adopted, "before the daemon started")
	current := status.Status{Member: "CP_1"}
	cfg := Config{API: admin, Member: current.Member, Status: func() status.Status { return current }, Archive: archive, Clock: clock}
	a := New(cfg)
	note := func(phase status.Phase, reason status.Reason, message string) {
		clock.Step(time.Second)
		current.Cause = status.Cause{Phase: phase, Reason: reason, Message: message}
		a.Note(current)
	}
	events := func() string {
		var list corev1.EventList
		fx.Must(t, admin.Get(t.Context(), kubeSystem+"/events?labelSelector=app.kubernetes.io/name=keyturn", &list))
		var lines []string
		for _, e := range list.Items {
			fx.Equal(t, "the Event's object", e.InvolvedObject.UID, a.uid)
			lines = append(lines, fmt.Sprintf("%s %s %.40s", e.Type, e.Reason, e.Message))
		}
		return strings.Join(lines, "\n")
	}

	// What happens while the server is down is told once it is up.
	note(status.Refused, status.KeyNameReused, "a\n\x1b"+strings.Repeat("é", 2000))
	note(status.Refused, status.KeyNameReused, "the same again")
	note(status.Converging, status.NotLive, "no Event")
	log(statedir.Published, "write aescbc/key2")
	note(status.InSync, "", "all is well")
	if err := a.round(t.Context()); err == nil || isRefusal(err) {
		t.Fatalf("with the server down: %v", err)
	}
	server.Start()
	_, err := Read(t.Context(), admin, clock.Now())
	fx.Equal(t, "could not tell, with no status yet", fault.IsUnknown(err), true)
	fx.Must(t, a.round(t.Context()))
	fx.Must(t, a.round(t.Context()))
	fx.Equal(t, "events", events(), `Warning Refused KeyNameReused: a\n\x1b`+strings.Repeat("é", 18)+`
Normal Published write aescbc/key2 (config 0123456789ab)
Normal InSync all is well`)

	read := func() Member {
		cluster, err := Read(t.Context(), admin, clock.Now())
		fx.Must(t, err)
		fx.Equal(t, "members", len(cluster.Members), 1)
		return cluster.Members[0]
	}
	first := read()
	fx.Equal(t, "status", fmt.Sprint(first.Member, " ", first.Phase, " ", first.Stale), "CP_1 InSync false")
	clock.Step(heartbeat / 2)
	fx.Must(t, a.round(t.Context()))
	fx.Equal(t, "written again with no news", read().Updated, first.Updated)
	clock.Step(staleAfter)
	fx.Equal(t, "stale", read().Stale, true)
	server.MustDo(http.MethodDelete, kubeSystem+"/configmaps/"+ConfigMapName(current.Member), "")
	fx.Must(t, a.round(t.Context()))
	fx.Equal(t, "stale after a heartbeat", read().Stale, false)

	newer, _ := json.Marshal(map[string]any{"metadata": map[string]any{"name": "keyturn-status-new", "labels": labels}, "data": map[string]string{statusKey: `{"version": 2}`}})
	server.MustDo(http.MethodPost, kubeSystem+"/configmaps", string(newer))
	cluster, err := Read(t.Context(), admin, clock.Now())
	fx.Must(t, err)
	fx.Contains(t, fmt.Sprint(cluster.Warnings), "keyturn-status-new has format 2")

	cert, key := server.CA.Issue("nobody")
	cfg.API = client(server.KubeconfigFor(clientcmdapi.AuthInfo{ClientCertificate: cert, ClientKey: key}))
	a = New(cfg)
	for i := range 2 * maxPending {
		note(status.Waiting, status.Reason(fmt.Sprint(i)), "")
	}
	fx.Equal(t, "waiting Events", len(a.pending), maxPending)

	// Without these, the server denies all that it does while it is starting.
	const bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
	server.MustDo(http.MethodDelete, bindings+"/system:public-info-viewer", "")
	server.MustDo(http.MethodDelete, bindings+"/system:discovery", "")
	testenv.Eventually(t, func() error {
		if _, err := cfg.API.Bytes(t.Context(), apiserver.Request{Path: "/readyz", Accept: "*/*"}); err == nil {
			return errors.New("the server still allows /readyz")
		}
		return nil
	})
	fx.Equal(t, "the error of a server that is starting", a.round(t.Context()), errStarting)
	fx.Equal(t, "waiting Events", len(a.pending), maxPending)
	server.MustDo(http.MethodPost, bindings, `{"metadata": {"name": "r"}, "roleRef": {"kind": "ClusterRole", "name": "system:discovery"}, "subjects": [{"kind": "User", "name": "nobody"}]}`)
	testenv.Eventually(t, func() error {
		if err = a.round(t.Context()); errors.Is(err, errStarting) {
			return err
		}
		return nil
	})
	fx.Contains(t, fmt.Sprint(err), "RBAC rule")
	fx.Equal(t, "waiting Events, with no rights", len(a.pending), 0)

	// These are the rights that the manual names.
	const rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/"
	server.MustDo(http.MethodDelete, kubeSystem+"/configmaps/"+ConfigMapName(current.Member), "")
	server.MustDo(http.MethodPost, rbac+"roles", `{"metadata": {"name": "r"}, "rules": [{"apiGroups": [""], "resources": ["events", "configmaps"], "verbs": ["create"]},
		{"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["`+ConfigMapName(current.Member)+`"], "verbs": ["update"]}]}`)
	server.MustDo(http.MethodPost, rbac+"rolebindings", `{"metadata": {"name": "r"}, "roleRef": {"kind": "Role", "name": "r"}, "subjects": [{"kind": "User", "name": "nobody"}]}`)
	testenv.Eventually(t, func() error { return a.round(t.Context()) })
	note(status.InSync, "", "again")
	fx.Must(t, a.round(t.Context()))
	fx.Equal(t, "status", read().Message, "again")
}

func TestEveryMemberHasItsOwnValidName(t *testing.T) {
	fx.Equal(t, "name", ConfigMapName("CP1.example"), "keyturn-status-cp1.example")
	var names []string
	for _, member := range []string{"a_b", "a-b", "a.-b", "_", "a.", strings.Repeat("x", 253), strings.Repeat("x", 252)} {
		name := ConfigMapName(member)
		if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 || slices.Contains(names, name) {
			t.Errorf("%q gives %q: %v", member, name, problems)
		}
		names = append(names, name)
	}
}
