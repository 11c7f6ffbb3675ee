package web

import "net/http"

func (*Handler) watch(w http.ResponseWriter, r *http.Request) { http.NotFound(w, r) }
