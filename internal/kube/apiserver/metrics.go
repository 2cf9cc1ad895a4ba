package apiserver

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

const controller = "apiserver_encryption_config_controller_"

// The server's metrics run to megabytes, of which a dozen lines matter.
var wanted = [][]byte{
	[]byte(controller),
	[]byte("apiserver_storage_transformation_operations_total"),
	[]byte("apiserver_envelope_encryption_key_id_hash_"),
	[]byte("kubernetes_build_info"),
	[]byte("process_start_time_seconds"),
}

func parseMetrics(r io.Reader) (Observation, error) {
	var o Observation
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), 1<<20)
	for lines.Scan() {
		for _, prefix := range wanted {
			if bytes.HasPrefix(lines.Bytes(), prefix) {
				o.record(lines.Text())
			}
		}
	}
	if err := lines.Err(); err != nil {
		return Observation{}, err
	}
	v, err := version.ParseGeneric(o.Version)
	if err != nil || o.Started.IsZero() {
		return Observation{}, errors.New("kubernetes_build_info or process_start_time_seconds is missing")
	}
	o.ReportsHash = o.Hash != "" || v.AtLeast(version.MajorMinor(1, 34))
	return o, nil
}

func (o *Observation) record(line string) {
	name := line[:max(0, strings.IndexAny(line, "{ "))]
	value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
	if err != nil {
		return
	}
	if id := label(line, "apiserver_id_hash"); id != "" {
		o.IDHash = id
	}
	// 1.30 put a status label on one counter and deprecated the pair before it.
	// A server may show both forms, so they are not added up.
	status := label(line, "status")
	name = strings.TrimPrefix(name, controller)
	switch {
	case name == "kubernetes_build_info":
		o.Version = label(line, "git_version")
	case name == "process_start_time_seconds":
		o.Started = time.UnixMilli(int64(value * 1000))
	case name == "last_config_info":
		o.Hash = label(line, "hash")
		o.Encrypts = o.Encrypts || o.Hash != ""
	case name == "automatic_reload_success_total", name == "automatic_reloads_total" && status == "success":
		o.Reloads = max(o.Reloads, int64(value))
	case name == "automatic_reload_failures_total", name == "automatic_reloads_total" && status == "failure":
		o.Failures = max(o.Failures, int64(value))
	case value > 0: // the rest move only on a server that has a config
		o.Encrypts = true
	}
}

// label returns a label's value, which for those read here needs no escapes.
func label(line, name string) string {
	for _, before := range []string{"{", ","} {
		if _, rest, ok := strings.Cut(line, before+name+`="`); ok {
			value, _, _ := strings.Cut(rest, `"`)
			return value
		}
	}
	return ""
}
