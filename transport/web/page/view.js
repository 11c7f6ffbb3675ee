
// Drawing. Workers' text only ever becomes a text node.

const $ = (id) => document.getElementById(id);
const number = new Intl.NumberFormat();
const reading = new Intl.NumberFormat(undefined, { maximumFractionDigits: 3, maximumSignificantDigits: 3, roundingPriority: "morePrecision" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

// el makes an element, leaving out children that are false or empty.
function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// patch gives a node new children but keeps those that have not changed, so that a
// refresh disturbs neither the selection, nor the focus, nor a screen reader.
function patch(node, ...children) {
  children.forEach((child, i) => {
    const old = node.childNodes[i];
    child = typeof child === "string" ? new Text(child) : child;
    if (!old) node.append(child);
    else if (!old.cloneNode().isEqualNode(child.cloneNode())) old.replaceWith(child);
    else if (!old.isEqualNode(child)) patch(old, ...child.childNodes);
  });
  while (node.childNodes.length > children.length) node.lastChild.remove();
}

// patchList is patch for items that move: the one with the same data-key is kept.
function patchList(list, items) {
  const keys = new Set(items.map((item) => item.dataset.key));
  const kept = new Map();
  for (const old of [...list.children]) {
    if (keys.has(old.dataset.key)) kept.set(old.dataset.key, old);
    else old.remove();
  }
  items.forEach((item, i) => {
    const node = kept.get(item.dataset.key) ?? item;
    if (node !== item) {
      node.className = item.className;
      patch(node, ...item.childNodes);
    }
    if (list.children[i] !== node) list.insertBefore(node, list.children[i] ?? null);
  });
}

function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

const note = (text) => text && el("small", {}, text);

function duration(ms) {
  const s = Math.floor(Math.max(ms, 0) / 1000);
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

const ago = (ms) => `${duration(ms)} ago`;

function showCounts(counts, picked) {
  patchList($("counts"), STATES.map((state) =>
    keyed(state, el("button", { className: `card ${state}${counts[state] ? "" : " none"}`, value: state },
      el("b", {}, number.format(counts[state])), " ", el("span", {}, state)))));
  for (const tile of $("counts").children) tile.setAttribute("aria-pressed", picked.includes(tile.value));
}

function headlines({ sources, streams }) {
  const trouble = ["dead", "stuck"].filter((state) => streams[state]).map((state) => `${number.format(streams[state])} ${state}`);
  return sources.some((s) => s.blind) ? ["blind", ...trouble] : trouble;
}

function showTitle(news) {
  document.title = news.length ? `${news.join(", ")} · vitals` : "vitals";
}

function showBlind(sources) {
  patch($("blind"), ...sources.filter((s) => s.blind).map((s) =>
    el("p", { className: "banner" },
      el("b", {}, s.source === "engine" ? "The monitor is blind." : `The monitor is blind on ${s.source}.`),
      " Deaths are held back until it hears again.", note(s.reason))));
}

// showLink says whether what is on the page can be trusted.
function showLink(failure, updated) {
  document.body.classList.toggle("stale", Boolean(failure?.stale));
  patch($("link"), failure ? "Reconnecting" : "Live");
  $("link").className = failure ? "stuck" : "alive";
  $("lost").hidden = !failure;
  if (!failure) return;
  if (failure.stale) showTitle(["no contact"]);
  const effect = !failure.stale ? "Recent changes may be missing." : updated ? `This is how things stood at ${clock.format(updated)}.` : "";
  patch($("lost"), el("b", {}, "This page has lost its feed."), ` ${effect} Trying again.`, note(failure.reason));
}

function showLogin(denied) {
  $("board").hidden = $("lost").hidden = true;
  $("login").hidden = false;
  showBlind([]);
  showTitle(["locked"]);
  patch($("denied"), denied ? "That is not the monitor's token." : "");
  patch($("link"), "Locked");
  $("link").className = "";
  $("token").focus();
}

function stateNote(s) {
  if (s.state === "alive") return s.idle ? "idle" : s.waiting ? "slow step" : "";
  if (s.state === "dead") return s.cause === "failed" ? "failed" : s.mass ? "mass silence" : "";
  return "";
}

function lastProgress(s, now) {
  const ages = [];
  if (s.progress_counter && s.last_progress && !s.idle) ages.push(now - Date.parse(s.last_progress));
  // One task can hang while others keep the counter moving.
  if (s.state === "stuck" && s.stalled_ms) ages.push(now - Date.parse(s.last_beat) + s.stalled_ms);
  return ages.length ? ago(Math.max(...ages)) : "";
}

const gauge = (value) => (value && Math.abs(Math.log10(Math.abs(value))) > 15 ? value.toExponential(2) : reading.format(value));

function streamRow(s, now) {
  const labels = Object.entries(s.labels ?? {}).map((pair) => pair.join("="));
  const gauges = Object.entries(s.gauges ?? {});
  return keyed(s.id, el("tr", { className: s.state },
    el("td", { className: "state" }, el("span", { className: "badge" }, s.state), note(stateNote(s))),
    el("th", { scope: "row" }, el("bdi", { className: "id" }, s.id),
      ...labels.map((label) => el("button", { className: "chip", value: label, title: "Show only streams with this label" }, label))),
    el("td", { className: "activity" }, s.current_activity && el("bdi", {}, s.current_activity), s.error && el("bdi", { className: "error" }, s.error)),
    el("td", { className: "beat" }, s.last_beat ? ago(now - Date.parse(s.last_beat)) : "never"),
    el("td", { className: "progress" }, lastProgress(s, now)),
    el("td", { className: "gauges" }, ...gauges.map(([name, value]) => el("div", {}, el("bdi", {}, name), " ", el("b", {}, gauge(value)))))));
}

// Ages are read against the monitor's time: the browser's clock may be wrong.
function showStreams(stats, filter, page, pageNumber) {
  patchList($("rows"), page.streams.map((s) => streamRow(s, Date.parse(stats.time))));
  patch($("labels"), ...filter.labels.map((label) => el("button", { className: "chip", value: label, title: "Remove this filter" }, label)));

  const total = (states) => states.reduce((sum, state) => sum + stats.streams[state], 0);
  $("empty").hidden = page.streams.length > 0;
  patch($("empty"), total(STATES) ? "No stream matches." : `No worker has beaten yet. To send a beat: POST ${base}v1/beats/my-worker`);

  const before = pageNumber * PAGE_SIZE;
  const of = filter.text || filter.labels.length ? "" : ` of ${number.format(total(filter.states.length ? filter.states : STATES))}`;
  patch($("range"), `${number.format(before + 1)}–${number.format(before + page.streams.length)}${of}`);
  $("pager").hidden = !pageNumber && !page.more;
  $("previous").disabled = !pageNumber;
  $("next").disabled = !page.more;
}

const HAPPENED = {
  stuck: "got stuck", timeout: "died: no beat in time", goodbye: "left", conflict: "is used by several processes",
  expected: "is expected", restored: "was restored", forgotten: "was forgotten", updated: "was updated",
  blind: "went blind", sighted: "hears again", mass_silence: "fell silent en masse",
};
const TONES = { blind: "stuck", conflict: "stuck", mass_silence: "dead", sighted: "alive" };

function changeItem(change, now) {
  const { stream, cause } = change;
  const time = new Date(change.time);
  const today = day.format(time) === day.format(now);
  const trouble = change.to === "dead" || change.to === "stuck";
  return keyed(`${change.rev} ${change.time}`, el("li", { className: TONES[cause] ?? change.to ?? "left" },
    el("time", { dateTime: change.time }, clock.format(time), !today && note(day.format(time))), " ",
    el("div", {},
      el("bdi", { className: "id" }, stream?.id ?? `source ${change.source}`), ` ${HAPPENED[cause] ?? cause}`,
      note(change.reason || stream?.error || (trouble && stream.current_activity)))));
}

function showChanges(changes, now) {
  patchList($("timeline"), changes.map((change) => changeItem(change, now)).reverse());
  $("calm").hidden = changes.length > 0;
}
