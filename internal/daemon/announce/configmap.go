package announce

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keyturn-project/keyturn/internal/kube/apiserver"
	"github.com/keyturn-project/keyturn/internal/status"
	"github.com/keyturn-project/keyturn/internal/store/record"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

const (
	formatVersion = 1
	// staleAfter allows for two missed heartbeats.
	staleAfter = 3 * heartbeat

	kubeSystem = "/api/v1/namespaces/kube-system"
	statusKey  = "status.json"
)

// ConfigMapPrefix starts the name of every member's ConfigMap.
const ConfigMapPrefix = "keyturn-status-"

var labels = map[string]string{"app.kubernetes.io/name": "keyturn", "app.kubernetes.io/component": "status"}

// Member is the status that one daemon has left in the cluster.
type Member struct {
	Version int `json:"version"`
	// Keyturn is the daemon's own version.
	Keyturn string    `json:"keyturn"`
	Updated time.Time `json:"updated"`
	// Stale is set by Read, if the daemon should have written again by now.
	Stale bool `json:"stale,omitempty"`
	status.Status
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// ConfigMapName returns the name of a member's ConfigMap in kube-system.
func ConfigMapName(member string) string {
	name := ConfigMapPrefix + strings.ToLower(member)
	if len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	sum := sha256.Sum256([]byte(member))
	return fmt.Sprintf("%.200s-%x", notInName.ReplaceAllString(name, "-"), sum[:4])
}

func (m Member) configMap() (corev1.ConfigMap, error) {
	data, err := format.Encode(m, nil)
	return corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: ConfigMapName(m.Member), Labels: labels},
		Data:       map[string]string{"phase": string(m.Phase), statusKey: string(data)},
	}, err
}

var format = record.Format[Member]{Version: formatVersion, Indent: true}

func memberIn(object corev1.ConfigMap) (Member, error) {
	m, err := format.Decode([]byte(object.Data[statusKey]))
	switch {
	case errors.Is(err, record.ErrNewer):
		return m, fmt.Errorf("%s %w", object.Name, err)
	case err != nil || ConfigMapName(m.Member) != object.Name:
		return m, fmt.Errorf("%s holds no member's status", object.Name)
	}
	return m, nil
}

// write replaces the ConfigMap whatever it holds, so it needs no right to read it.
func write(ctx context.Context, api *apiserver.Client, m Member) (types.UID, error) {
	object, err := m.configMap()
	if err != nil {
		return "", err
	}
	body, err := json.Marshal(object)
	if err != nil {
		return "", err
	}
	answer, err := api.Bytes(ctx, apiserver.Request{Method: http.MethodPut, Path: kubeSystem + "/configmaps/" + object.Name, Body: body})
	if apiserver.Code(err) == http.StatusNotFound {
		answer, err = api.Bytes(ctx, apiserver.Request{Method: http.MethodPost, Path: kubeSystem + "/configmaps", Body: body})
	}
	if err != nil {
		return "", err
	}
	var written metav1.PartialObjectMetadata
	err = json.Unmarshal(answer, &written)
	return written.UID, err
}

// Cluster is what the members have announced.
type Cluster struct {
	Members []Member `json:"members"`
	// Warnings name the ConfigMaps that could not be read.
	Warnings []string `json:"warnings,omitempty"`
}

// Read returns every member's status, by name. Its errors are "could not tell".
func Read(ctx context.Context, api *apiserver.Client, now time.Time) (*Cluster, error) {
	var list corev1.ConfigMapList
	if err := api.Get(ctx, kubeSystem+"/configmaps?labelSelector="+url.QueryEscape(k8slabels.FormatLabels(labels)), &list); err != nil {
		return nil, fault.Unknown(err)
	}
	c := &Cluster{}
	for _, item := range list.Items {
		m, err := memberIn(item)
		if err != nil {
			c.Warnings = append(c.Warnings, err.Error())
			continue
		}
		m.Stale = now.Sub(m.Updated) > staleAfter
		c.Members = append(c.Members, m)
	}
	switch {
	case len(c.Members) > 0:
		return c, nil
	case len(c.Warnings) > 0:
		return nil, fault.Unknown(errors.New(strings.Join(c.Warnings, "\n")))
	}
	return nil, fault.Unknown(fault.Errorf("no keyturn has left its status in kube-system").
		WithHint(`each daemon needs the right to write its ConfigMap, which "keyturn install" grants; its log names the rule`))
}
