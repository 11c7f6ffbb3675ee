package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/vitals/vitals/engine"
	"github.com/vitals/vitals/transport/webhook"
)

// notifyOptions are plain strings, checked only later, since pflag quotes a value that
// it cannot take.
type notifyOptions struct {
	webhooks      []string
	secret        string
	alertmanagers []string
	publicURL     string
}

func (o *notifyOptions) register(f *pflag.FlagSet) {
	f.StringArrayVar(&o.webhooks, "webhook", nil, "`URL` to post trouble and its end to; may be repeated; VITALS_WEBHOOK keeps it out of the process list")
	f.StringVar(&o.secret, "webhook-secret", "", "base64 `secret` that signs what --webhook posts; or VITALS_WEBHOOK_SECRET")
	f.StringArrayVar(&o.alertmanagers, "alertmanager", nil, "`URL` of an Alertmanager, to keep an alert in for each worker in trouble; may be repeated")
	f.StringVar(&o.publicURL, "public-url", "", "`URL` at which people open the status page, for links in notices")
}

var notifyFlags = strings.NewReplacer("PublicURL", "--public-url", "Secret", "--webhook-secret")

// notifiers returns what each of the monitor's stores is to be given.
func (m *monitor) notifiers(o *notifyOptions) (all []webhook.Notifier, err error) {
	if o.secret != "" && len(o.webhooks) == 0 {
		return nil, errors.New("--webhook-secret needs --webhook")
	}
	for _, kind := range []struct {
		flag, secret string
		urls         []string
		build        func(*engine.Engine, webhook.Config) (webhook.Notifier, error)
	}{
		{"--webhook", o.secret, o.webhooks, webhook.New},
		{"--alertmanager", "", withScheme(o.alertmanagers), webhook.NewAlertmanager},
	} {
		for i, url := range kind.urls {
			n, err := kind.build(m.eng, webhook.Config{URL: url, Secret: kind.secret, PublicURL: o.publicURL})
			if err != nil {
				return nil, fmt.Errorf("%s number %d: %s", kind.flag, i+1, notifyFlags.Replace(err.Error()))
			}
			// A URL that is given twice has one name, and is posted to once.
			if !slices.ContainsFunc(all, func(other webhook.Notifier) bool { return other.Name == n.Name }) {
				all = append(all, n)
				m.log.Info("notifying", "flag", kind.flag, "number", i+1, "notifier", n.Name)
			}
		}
	}
	return all, nil
}

// withScheme reads host:port as Prometheus does, as plain HTTP.
func withScheme(addresses []string) (urls []string) {
	for _, address := range addresses {
		if !strings.Contains(address, "://") {
			address = "http://" + address
		}
		urls = append(urls, address)
	}
	return urls
}
