package web_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/web"
)

func ExampleNewHandler() {
	eng, err := engine.New(engine.Config{})
	if err != nil {
		panic(err)
	}
	defer eng.Close()
	handler, err := web.NewHandler(eng, web.Config{})
	if err != nil {
		panic(err)
	}
	defer handler.Close()

	mux := http.NewServeMux()
	mux.Handle("/vitals/", http.StripPrefix("/vitals", handler)) // the status page is at /vitals/
	srv := httptest.NewServer(mux)
	defer srv.Close()

	resp, err := http.Post(srv.URL+"/vitals/v1/beats/billing-7", "", strings.NewReader(`{"current_activity": "rendering"}`))
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	s, _ := eng.Stream("billing-7")
	fmt.Println(resp.StatusCode, s.State, s.Activity)
	// Output: 204 alive rendering
}
