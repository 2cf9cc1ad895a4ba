package healthz

import (
	"net/http"

	"github.com/keyturn-project/keyturn/reloader"
)

func Install(*http.ServeMux, *reloader.Reloader) { panic(0) }
