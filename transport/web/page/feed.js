// The ledger's feed. It only tells the page that something has changed, so that the
// page asks sooner than it would have.

const FLOOD = 1000; // changes in a second that are not worth being sent

// listen calls heard with false once it is connected, and with true for each batch of
// changes. It returns in a flood, and throws when the feed ends or falls silent.
// EventSource could neither send the token nor notice the silence.
async function listen(signal, heard) {
  const { rev } = await ask("v1/stats");
  const hangUp = new AbortController();
  const watch = () => setTimeout(() => hangUp.abort(), PATIENCE_MS);
  let watchdog = watch();
  try {
    const response = await request("v1/watch", { since_rev: rev, snapshot: false }, { signal: AbortSignal.any([signal, hangUp.signal]) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    heard(false);
    for (let rest = "", second = 0, count = 0; count <= FLOOD; ) {
      const { value, done } = await reader.read();
      if (done) throw new Error("the feed ended");
      clearTimeout(watchdog);
      watchdog = watch();

      const lines = (rest + value).split("\n");
      rest = lines.pop();
      const changes = lines.filter((line) => /^event: ?(ledger|snapshot)$/.test(line)).length;
      if (changes) heard(true);
      if (performance.now() - second > 1000) [second, count] = [performance.now(), 0];
      count += changes;
    }
  } finally {
    clearTimeout(watchdog);
    hangUp.abort();
  }
}
