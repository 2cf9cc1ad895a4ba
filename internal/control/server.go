package control

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/keyturn-project/keyturn/internal/status"
)

// Handler serves d.
func Handler(d Daemon) http.Handler {
	mux := http.NewServeMux()
	handle(mux, "report", d.Report)
	handle(mux, "approve", d.Approve)
	handle(mux, "ask-rewrite", d.AskRewrite)
	handle(mux, "stale", d.Stale)
	handle(mux, "rescan", d.Rescan)
	handle(mux, "remove-member", d.RemoveMember)
	return mux
}

func handle[In, Out any](mux *http.ServeMux, name string, serve func(context.Context, In) (Out, error)) {
	mux.HandleFunc("POST /v1/"+name, func(w http.ResponseWriter, r *http.Request) {
		var in In
		var out Out
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<16)).Decode(&in)
		if err == nil {
			out, err = serve(r.Context(), in)
		}
		// A client that has gone away needs no answer.
		if err == nil {
			_ = json.NewEncoder(w).Encode(out)
			return
		}
		cause, isCause := errors.AsType[*status.Cause](err)
		w.WriteHeader(http.StatusConflict)
		_ = json.NewEncoder(w).Encode(failure{err.Error(), isCause && cause.Reason == status.EtcdUnavailable})
	})
}
