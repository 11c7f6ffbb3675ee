package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/vitals/vitals/transport/sse"
)

type sseOptions struct {
	urls []string
}

func (o *sseOptions) register(f *pflag.FlagSet) {
	f.StringArrayVar(&o.urls, "sse", nil, "`URL` of a worker's feed of beats, to follow; may be repeated")
}

// startSSE follows the workers. They are not sent --token, which is for the
// monitor's own doors; a URL may carry a user and password.
func (m *monitor) startSSE(o *sseOptions) error {
	followed := map[string]bool{}
	for i, url := range o.urls {
		if !strings.Contains(url, "://") {
			url = "http://" + url
		}
		if followed[url] { // or each beat would come twice
			continue
		}
		followed[url] = true
		rcv, err := sse.Receive(url, m.eng, sse.ReceiverConfig{})
		if err != nil {
			return fmt.Errorf("--sse number %d: %w", i+1, err)
		}
		m.onStop(rcv.Close)
	}
	if len(followed) > 0 {
		m.log.Info("following workers over SSE", "urls", len(followed))
	}
	return nil
}
