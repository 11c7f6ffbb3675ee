// Talking to the monitor. page.go joins api.js, view.js and app.js into one module.

const STATES = ["dead", "stuck", "pending", "alive", "left"]; // trouble first
const PAGE_SIZE = 50;
const TIMELINE_SIZE = 50;
const PATIENCE_MS = 12000; // over two of the feed's heartbeats
const FLOOD = 1000; // changes in a second that are not worth reading one by one

const base = location.origin + location.pathname.replace(/\/?$/, "/");

// The token is sent in a header, never in a URL, and not as a cookie, which the
// browser would also give to every other port of the host.
let token = withStorage((storage) => storage.getItem(base));

function setToken(value) {
  token = value;
  withStorage((storage) => storage.setItem(base, value));
}

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // the browser forbids storage, so a reload asks again
  }
}

class Refusal extends Error {
  constructor(status, reason) {
    super(reason ?? `the answer was HTTP ${status}`);
    this.status = status;
  }
}

async function request(route, params, signal) {
  const response = await fetch(`${base}${route}?${new URLSearchParams(params)}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    cache: "no-store",
    signal,
  });
  if (!response.ok) {
    throw new Refusal(response.status, (await response.json().catch(() => ({}))).error);
  }
  return response;
}

async function getJSON(route, params = []) {
  return (await request(route, params, AbortSignal.timeout(PATIENCE_MS))).json();
}

// fetchPage returns the page of streams that begins after the stream `from`. The
// monitor lists by id, so trouble comes first by asking for one state at a time.
async function fetchPage(counts, filter, from) {
  const found = new Map(); // by id, since a stream can change state between two answers
  for (const state of STATES.slice(from ? STATES.indexOf(from.state) : 0)) {
    if (found.size > PAGE_SIZE) break;
    if (!counts[state] || (filter.states.length && !filter.states.includes(state))) continue;
    const { streams } = await getJSON("v1/streams", [
      ["state", state],
      ["q", filter.text],
      ["after", state === from?.state ? from.id : ""],
      ["limit", PAGE_SIZE + 1 - found.size],
      ...filter.labels.map((label) => ["label", label]),
    ]);
    for (const stream of streams) found.set(stream.id, stream);
  }
  return { streams: [...found.values()].slice(0, PAGE_SIZE), more: found.size > PAGE_SIZE };
}

// readFeed yields the ledger's frames after a revision, as they arrive together,
// and an empty list once it is connected. It throws when the feed ends or falls
// silent. EventSource could neither send the token nor notice the silence.
async function* readFeed(rev, signal) {
  const hangUp = new AbortController();
  const watch = () => setTimeout(() => hangUp.abort(new Error("the feed fell silent")), PATIENCE_MS);
  let watchdog = watch();
  try {
    const response = await request("v1/watch", { since_rev: rev, snapshot: false }, AbortSignal.any([signal, hangUp.signal]));
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    yield [];
    for (let rest = ""; ; ) {
      const { value, done } = await reader.read();
      if (done) throw new Error("the feed ended");
      clearTimeout(watchdog);
      watchdog = watch();
      const frames = (rest + value).split("\n\n");
      rest = frames.pop();
      yield frames.map(parseFrame);
    }
  } finally {
    clearTimeout(watchdog);
    hangUp.abort();
  }
}

// parseFrame does not use ^ and $, which would also end a line at U+2028.
function parseFrame(text) {
  const field = (name) => text.match(`(?:^|\n)${name}: ?([^\n]*)`)?.[1];
  return { type: field("event"), data: field("data") };
}

// recentRev returns a revision from which the feed replays a timeline's worth.
function recentRev(stats) {
  const changes = Object.values(stats.changes).reduce((sum, n) => sum + n, 0);
  return changes > TIMELINE_SIZE ? stats.rev - TIMELINE_SIZE : 0;
}
