package webhook

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// An alert that nobody has sent for orphanAge has no monitor. A term looks for those at
// its first orphanSearches resendings, by the last of which the old leader's are that old.
const orphanAge, orphanSearches = 3 * resend, 5

// resolveOrphans ends what an earlier leader left firing for a store's streams, and no
// event has led to: a worker may have recovered under new labels while nobody led.
// Another fleet can share the Alertmanager and even an id, but keeps sending its alerts.
func (a *alerter) resolveOrphans(ctx context.Context, keep func(id string) bool) error {
	query := a.url.Query()
	query.Set("filter", `alertname="`+streamAlertName+`"`)
	firing, err := a.getAlerts(ctx, query)
	if err != nil {
		return err
	}
	var ids []string
	orphans, unsent := map[string][]labelSet{}, time.Now().Add(alertLife-orphanAge)
	for _, al := range firing {
		id := al.Labels["id"]
		if _, held := a.fleet.eng.Stream(id); !held || !keep(id) || al.GeneratorURL != a.page.of(id) || al.EndsAt.After(unsent) {
			continue
		}
		if orphans[id] == nil {
			ids = append(ids, id)
		}
		orphans[id] = append(orphans[id], al.Labels)
	}
	for some := range slices.Chunk(ids, alertsPerRequest) {
		if err := a.update(effort{ctx, ctx}, some, orphans); err != nil {
			return err
		}
	}
	return nil
}

func (a *alerter) getAlerts(ctx context.Context, query url.Values) (alerts []alert, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, a.url.String(), nil)
	if err != nil {
		return nil, a.redact(err)
	}
	req.URL.RawQuery = query.Encode()
	resp, err := a.do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	err = json.NewDecoder(resp.Body).Decode(&alerts)
	return alerts, err
}
