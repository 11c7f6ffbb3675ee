
// The page's state and its two loops. The page never holds the whole table: one
// loop fetches the counts and the visible rows, since plain beats are not in the
// ledger, and the other follows the ledger, for the timeline and to hurry the first.

const REFRESH_MS = 1000;
const HIDDEN_REFRESH_MS = 30000;

let filter = readFilter();
let trail = []; // the last stream of each page before this one
let page = { streams: [], more: false };
let changes = []; // oldest first
let updated = null; // the monitor's time when the rows were last fetched
const failures = { rows: null, feed: null };

let running = new AbortController(); // ends both loops
let view = 0; // rises whenever other rows are wanted
let wake = () => {}; // refreshes at once
let hurry = () => {}; // refreshes as soon as the monitor has had its rest

// The filter lives in the fragment, so that a view can be linked to.
function readFilter() {
  const params = new URLSearchParams(location.hash.slice(1));
  const states = params.getAll("state").join().toLowerCase().split(",");
  $("search").value = params.get("q") ?? "";
  return {
    states: STATES.filter((state) => states.includes(state)),
    labels: onePerName(params.getAll("label").filter((label) => label.includes("="))),
    text: $("search").value.trim(),
  };
}

function onePerName(labels) {
  return [...new Map(labels.map((label) => [label.split("=")[0], label])).values()];
}

function setFilter(edit) {
  filter = { ...filter, ...edit };
  const params = new URLSearchParams([
    ...filter.states.map((state) => ["state", state]),
    ...filter.labels.map((label) => ["label", label]),
    ...(filter.text ? [["q", filter.text]] : []),
  ]);
  history.replaceState(null, "", params.size ? `#${params}` : location.pathname + location.search);
  turnTo([]);
}

function turnTo(newTrail) {
  trail = newTrail;
  page.more = false; // until the new page is here, a second click has nowhere to go
  view++;
  wake();
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// report notes how a loop's latest attempt went.
function report(loop, error) {
  if (error?.status === 401) {
    running.abort();
    showLogin(Boolean(token));
    return;
  }
  const unanswered = error instanceof TypeError || error?.name === "TimeoutError";
  failures[loop] = error && { stale: loop === "rows", reason: unanswered ? "the monitor does not answer" : error.message };
  showLink(failures.rows ?? failures.feed, updated);
}

async function refresh(signal) {
  const wanted = view;
  const stats = await getJSON("v1/stats");
  const fetched = await fetchPage(stats.streams, filter, trail.at(-1));
  if (signal.aborted || wanted !== view) return;
  if (!fetched.streams.length && trail.length) return turnTo(trail.slice(0, -1));

  page = fetched;
  updated = new Date(stats.time);
  $("board").hidden = false;
  showBlind(stats.sources);
  showTitle(headlines(stats));
  showCounts(stats.streams, filter.states);
  showStreams(stats, filter, page, trail.length);
  showChanges(changes, updated);
}

async function keepFresh(signal) {
  while (!signal.aborted) {
    const start = performance.now();
    const woken = new Promise((resolve) => (wake = resolve));
    const hurried = new Promise((resolve) => (hurry = resolve));
    const error = await refresh(signal).catch((error) => error);
    if (signal.aborted) return;
    report("rows", error);

    // Each answer costs the monitor a pass over its table, so the slower they
    // are, the longer it is left alone.
    const rest = sleep(Math.min(Math.max(4 * (performance.now() - start), 200), 5000));
    const due = Promise.race([hurried, sleep(document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS)]);
    await Promise.race([woken, Promise.all([rest, due])]);
  }
}

// follow needs no cursor: each connection replays all that the timeline shows. So
// when it is flooded or has fallen behind the ledger, it just hangs up.
async function follow(signal) {
  let heard = [];
  let [second, count] = [performance.now(), 0];
  for await (const frames of readFeed(recentRev(await getJSON("v1/stats")), signal)) {
    if (failures.feed) report("feed", null);
    if (heard.length && frames.some((frame) => frame.type === "snapshot")) return;

    const news = frames.filter((frame) => frame.type === "ledger");
    if (!news.length) continue;
    changes = heard = [...heard, ...news.slice(-TIMELINE_SIZE).map((frame) => JSON.parse(frame.data))].slice(-TIMELINE_SIZE);
    hurry();

    if (performance.now() - second > 1000) [second, count] = [performance.now(), 0];
    if ((count += news.length) > FLOOD) return;
  }
}

async function keepFollowing(signal) {
  while (!signal.aborted) {
    await follow(signal).catch((error) => signal.aborted || report("feed", error));
    await sleep(REFRESH_MS * (0.5 + Math.random()));
  }
}

// A hidden tab only keeps its title true. A feed would hold one of the six
// connections that a browser opens to a host.
function restart() {
  running.abort();
  if (!$("login").hidden) return;
  running = new AbortController();
  failures.feed = null;
  keepFresh(running.signal);
  if (!document.hidden) keepFollowing(running.signal);
}

function onButton(id, act) {
  $(id).addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (button) act(button.value);
  });
}

const without = (list, item) => list.filter((other) => other !== item);

onButton("counts", (state) => setFilter({ states: filter.states.includes(state) ? without(filter.states, state) : [...filter.states, state] }));
onButton("rows", (label) => setFilter({ labels: onePerName([...filter.labels, label]) }));
onButton("labels", (label) => setFilter({ labels: without(filter.labels, label) }));
onButton("previous", () => turnTo(trail.slice(0, -1)));
onButton("next", () => page.more && turnTo([...trail, page.streams.at(-1)]));
onButton("pager", () => $("streams").scrollIntoView());
$("search").addEventListener("input", () => setFilter({ text: $("search").value.trim() }));
$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken($("token").value.trim());
  $("login").reset();
  $("login").hidden = true;
  restart();
});
window.addEventListener("hashchange", () => setFilter(readFilter()));
document.addEventListener("visibilitychange", restart);
restart();
