package kubeadm

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

// The versions of ClusterConfiguration. They differ in extraArgs, which is a
// map in the first and a list in the second.
const (
	v1beta3 = "kubeadm.k8s.io/v1beta3"
	v1beta4 = "kubeadm.k8s.io/v1beta4"
)

// object is a YAML mapping whose values pass through untouched.
type object map[string]json.RawMessage

// arg is an item of extraArgs.
type arg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// AddTo returns a ClusterConfiguration with the settings, and everything else
// that it had. One that has them already is returned as it is.
func (s Settings) AddTo(document string) (string, error) {
	var top, server object
	var version string
	if err := yaml.Unmarshal([]byte(document), &top); err != nil {
		return "", err
	}
	if err := errors.Join(top.get("apiVersion", &version), top.get("apiServer", &server)); err != nil {
		return "", err
	}
	if version != v1beta3 && version != v1beta4 {
		return "", fmt.Errorf("its apiVersion is %q, and this keyturn knows only v1beta3 and v1beta4", version)
	}
	args, err := server.args(version)
	if err != nil {
		return "", err
	}
	var volumes []Volume
	if err := server.get("extraVolumes", &volumes); err != nil {
		return "", err
	}

	newArgs, newVolumes := s.addArgs(slices.Clone(args)), s.addVolumes(slices.Clone(volumes))
	if reflect.DeepEqual(args, newArgs) && reflect.DeepEqual(volumes, newVolumes) {
		return document, nil
	}
	if server == nil {
		server = object{}
	}
	server.setArgs(version, newArgs)
	if len(newVolumes) > 0 {
		set(server, "extraVolumes", newVolumes)
	}
	set(top, "apiServer", server)
	edited, err := yaml.Marshal(top)
	return string(edited), err
}

// Snippet returns the settings as the part of a ClusterConfiguration that holds them.
func (s Settings) Snippet() string {
	server := object{}
	server.setArgs(v1beta4, s.addArgs(nil))
	set(server, "extraVolumes", s.Volumes)
	data, _ := yaml.Marshal(map[string]object{"apiServer": server}) // these types always encode
	return strings.TrimSpace(string(data))
}

func (s Settings) addArgs(args []arg) []arg {
	args = setArg(args, arg{ConfigFlag, s.Config})
	args = setArg(args, arg{ReloadFlag, "true"})
	if s.KMSv1 {
		args = addKMSv1(args)
	}
	return args
}

// setArg replaces every occurrence, since kubeadm sorts those of one name.
func setArg(args []arg, want arg) []arg {
	for i := range args {
		if args[i].Name == want.Name {
			args[i] = want
		}
	}
	if slices.Contains(args, want) {
		return args
	}
	return append(args, want)
}

// addKMSv1 turns the gate on among the operator's other gates.
func addKMSv1(args []arg) []arg {
	i := slices.IndexFunc(args, func(a arg) bool { return a.Name == gatesFlag })
	if i < 0 {
		return append(args, arg{gatesFlag, KMSv1Gate(nil)})
	}
	gates := strings.FieldsFunc(args[i].Value, func(r rune) bool { return r == ',' || r == ' ' })
	gate := KMSv1Gate(gates)
	if slices.Contains(gates, gate) {
		return args
	}
	gates = slices.DeleteFunc(gates, func(g string) bool { return strings.HasPrefix(g, strings.TrimSuffix(gate, "true")) })
	args[i].Value = strings.Join(append(gates, gate), ",")
	return args
}

// addVolumes removes no mount, because another machine may still need it.
func (s Settings) addVolumes(volumes []Volume) []Volume {
	for _, want := range s.Volumes {
		i := slices.IndexFunc(volumes, func(v Volume) bool { return path.Clean(v.MountPath) == want.MountPath })
		if i >= 0 && path.Clean(volumes[i].HostPath) == want.HostPath {
			continue
		}
		if i >= 0 {
			volumes = slices.Delete(volumes, i, i+1)
		}
		base := want.Name
		for n := 2; slices.ContainsFunc(volumes, func(v Volume) bool { return v.Name == want.Name }); n++ {
			want.Name = base + "-" + strconv.Itoa(n)
		}
		volumes = append(volumes, want)
	}
	return volumes
}

func (o object) args(version string) (args []arg, err error) {
	if version == v1beta4 {
		err = o.get("extraArgs", &args)
		return args, err
	}
	var byName map[string]string
	err = o.get("extraArgs", &byName)
	for name, value := range byName {
		args = append(args, arg{name, value})
	}
	return args, err
}

func (o object) setArgs(version string, args []arg) {
	if version == v1beta4 {
		set(o, "extraArgs", args)
		return
	}
	byName := map[string]string{}
	for _, a := range args {
		byName[a.Name] = a.Value
	}
	set(o, "extraArgs", byName)
}

// get leaves into as it is if the field is absent.
func (o object) get(field string, into any) error {
	if o[field] == nil {
		return nil
	}
	if err := json.Unmarshal(o[field], into); err != nil {
		return fmt.Errorf("%s: %w", field, err)
	}
	return nil
}

func set[T object | []arg | map[string]string | []Volume](o object, field string, value T) {
	o[field], _ = json.Marshal(value) // these types always encode
}
