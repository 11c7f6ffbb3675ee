package sse

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
)

// open asks for the feed. Its errors leave out the URL.
func (f *follower) open(ctx context.Context) (io.ReadCloser, error) {
	req, err := f.request(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRefused, withoutURL(err))
	}
	resp, err := f.cfg.Client.Do(req)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted || errors.Is(err, http.ErrSchemeMismatch) {
		return nil, fmt.Errorf("%w: %w", ErrRefused, withoutURL(err))
	}
	if err != nil {
		return nil, withoutURL(err)
	}
	if err := checkAnswer(resp); err != nil {
		resp.Body.Close()
		return nil, err
	}
	return resp.Body, nil
}

func (f *follower) request(ctx context.Context) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, f.url.String(), nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, f.cfg.Header)
	req.Header.Set("Accept", mediaType)
	req.Header.Set("Cache-Control", "no-cache")
	if f.cfg.Cursor != "" {
		req.Header.Set("Last-Event-ID", f.cfg.Cursor)
	}
	// The connection must not go back to the pool: it would outlive the follower,
	// and over HTTP/2 one that has fallen silent would be chosen again.
	req.Close = true
	return req, checkField("id", f.cfg.Cursor)
}

func withoutURL(err error) error {
	if u, ok := errors.AsType[*url.Error](err); ok {
		return u.Err
	}
	return err
}

// checkAnswer returns nil for a feed. A browser gives up on any other answer, but
// a proxy answers 502 while its server restarts.
func checkAnswer(resp *http.Response) error {
	kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	code := resp.StatusCode
	switch {
	case code == http.StatusOK && kind == mediaType:
		return nil
	case code == http.StatusOK:
		return fmt.Errorf("%w: the answer's type is %.64q, not %s", ErrRefused, kind, mediaType)
	case code == http.StatusNoContent:
		return fmt.Errorf("answered 204: %w", errDone)
	}

	answer := fmt.Sprintf("answered %d %s", code, http.StatusText(code))
	// Only a monitor's form of explanation is passed on: error pages echo the URL.
	var problem struct{ Error string }
	if kind == "application/json" && json.NewDecoder(io.LimitReader(resp.Body, 4<<10)).Decode(&problem) == nil && problem.Error != "" {
		answer += fmt.Sprintf(": %.200q", problem.Error)
	}
	if code >= 500 || code == http.StatusRequestTimeout || code == http.StatusTooManyRequests {
		return errors.New(answer)
	}
	return fmt.Errorf("%w: %s", ErrRefused, answer)
}
