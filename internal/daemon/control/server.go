package control

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/keyturn-project/keyturn/internal/store/ledger"
	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// maxRequest has room for the largest config, in base64.
const maxRequest = 2 << 20

// Handler serves d.
func Handler(d Daemon) http.Handler {
	mux := http.NewServeMux()
	handle(mux, "report", func(ctx context.Context, _ none) (Report, error) { return d.Report(ctx) })
	handle(mux, "approve", d.Approve)
	handle(mux, "refresh", func(ctx context.Context, _ none) (Report, error) { return d.Refresh(ctx) })
	handle(mux, "strands", func(ctx context.Context, _ none) ([]Stranded, error) { return d.Strands(ctx) })
	handle(mux, "check", d.Check)
	handle(mux, "keys", func(ctx context.Context, _ none) (Keys, error) { return d.Keys(ctx) })
	handle(mux, "swap-rotations", func(ctx context.Context, r ledger.Rotations) (none, error) { return none{}, d.SwapRotations(ctx, r) })
	handle(mux, "revoke", d.Revoke)
	handle(mux, "route", d.Route)
	handle(mux, "ask-rewrite", func(ctx context.Context, hash string) (none, error) { return none{}, d.AskRewrite(ctx, hash) })
	handle(mux, "stale", func(ctx context.Context, _ none) (Staleness, error) { return d.Stale(ctx) })
	handle(mux, "rescan", func(ctx context.Context, _ none) (none, error) { return none{}, d.Rescan(ctx) })
	handle(mux, "remove-member", func(ctx context.Context, r Removal) (none, error) { return none{}, d.RemoveMember(ctx, r) })
	handle(mux, "share", d.Share)
	return mux
}

func handle[In, Out any](mux *http.ServeMux, name string, serve func(context.Context, In) (Out, error)) {
	mux.HandleFunc("POST /v1/"+name, func(w http.ResponseWriter, r *http.Request) {
		var in In
		var out Out
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&in)
		if err == nil {
			out, err = serve(r.Context(), in)
		}
		// A client that has gone away needs no answer.
		if err == nil {
			_ = json.NewEncoder(w).Encode(out)
			return
		}
		message, hint := fault.Split(err)
		w.WriteHeader(http.StatusConflict)
		_ = json.NewEncoder(w).Encode(failure{message, hint, fault.IsUnknown(err)})
	})
}
