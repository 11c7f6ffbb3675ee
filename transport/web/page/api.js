// Requests to the monitor, and the token that they carry.

const PATIENCE_MS = 12000; // over two of the feed's heartbeats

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
  constructor(status, { error, reason }) {
    super(error ?? `the answer was HTTP ${status}`);
    Object.assign(this, { status, reason });
  }
}

function explain(error) {
  if (error instanceof TypeError || error.name === "TimeoutError") return "the monitor does not answer";
  return error instanceof SyntaxError ? "what answers is not the monitor; a proxy may want you to log in again" : error.message;
}

async function request(route, params, options) {
  const response = await fetch(`${base}${route}?${new URLSearchParams(params)}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    cache: "no-store",
    ...options,
  });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

// A JavaScript number cannot hold all of 64 bits, and a rounded incarnation is another
// run. So these fields become text when they are long.
const LONG_COUNT = /([{,]"(?:incarnation|replaced|progress_counter|seq|task)":)(\d{16,})(?=[,}])/g;

// ask returns the monitor's answer. A stream's id goes in the parameters, since browsers
// and proxies tidy a path, and could so turn one id into another.
async function ask(route, params = [], options = {}) {
  const response = await request(route, params, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  return response.status === 204 ? null : JSON.parse((await response.text()).replace(LONG_COUNT, '$1"$2"'));
}
