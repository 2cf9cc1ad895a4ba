package control

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"reflect"

	"github.com/keyturn-project/keyturn/internal/ui/fault"
)

// maxRequest has room for the largest config, in base64.
const maxRequest = 2 << 20

// Handler serves d.
func Handler(d Daemon) http.Handler {
	mux := http.NewServeMux()
	for call, function := range reflect.ValueOf(d).Fields() {
		mux.HandleFunc("POST /v1/"+call.Tag.Get("call"), func(w http.ResponseWriter, r *http.Request) {
			answer, err := apply(r.Context(), function, http.MaxBytesReader(w, r.Body, maxRequest))
			if err != nil {
				message, hint := fault.Split(err)
				answer = failure{message, hint, fault.IsUnknown(err)}
				w.WriteHeader(http.StatusConflict)
			}
			_ = json.NewEncoder(w).Encode(answer) // a client that has gone away needs none
		})
	}
	return mux
}

// apply calls one of Daemon's functions with the argument in a request's body.
func apply(ctx context.Context, function reflect.Value, body io.Reader) (any, error) {
	args := []reflect.Value{reflect.ValueOf(ctx)}
	if function.Type().NumIn() > 1 {
		in := reflect.New(function.Type().In(1))
		if err := json.NewDecoder(body).Decode(in.Interface()); err != nil {
			return nil, err
		}
		args = append(args, in.Elem())
	}
	results := function.Call(args)
	err, _ := results[len(results)-1].Interface().(error)
	return results[0].Interface(), err
}
