package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/vitals/vitals/transport/web"
)

const defaultHTTP = "127.0.0.1:7480"

type httpOptions struct {
	addr string
}

func (o *httpOptions) register(f *pflag.FlagSet) {
	f.StringVar(&o.addr, "http", defaultHTTP, "`address` of the HTTP API")
}

func (m *monitor) startHTTP(o *httpOptions) error {
	handler, err := web.NewHandler(m.eng, web.Config{})
	if err != nil {
		return err
	}
	listener, err := m.access.listen(o.addr)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	srv := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:          slog.NewLogLogger(m.log.Handler(), slog.LevelWarn),
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := srv.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			m.fail(fmt.Errorf("HTTP: %w", err))
		}
	})
	m.onStop(func() {
		handler.Close()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if srv.Shutdown(ctx) != nil {
			_ = srv.Close() // what is still open is cut off
		}
		wg.Wait()
	})
	m.log.Info("serving HTTP", "url", "http://"+listener.Addr().String())
	return nil
}
