// A stream's history as a strip of states.

// spansOf returns the stream's stays in each state, oldest first. The history can be
// shorter than its life, or a moment behind it.
function spansOf(s, changes, now) {
  const spans = [];
  const enter = (state, time) => {
    const last = spans.at(-1);
    if (last?.state === state) return;
    if (last) last.end = Date.parse(time);
    spans.push({ state, time, end: now });
  };
  for (const change of changes) enter(change.stream.state, change.time);
  if (!spans.length || Date.parse(s.since) >= Date.parse(spans.at(-1).time)) enter(s.state, s.since);
  if (s.stale && s.state !== "dead") enter("stale", Date.parse(s.last_beat) > Date.parse(spans.at(-1).time) ? s.last_beat : spans.at(-1).time);
  return spans.map((span) => ({ ...span, length: Math.max(span.end - Date.parse(span.time), 0) }));
}

function showStrip(s, changes, now) {
  const spans = spansOf(s, changes, now);
  const total = spans.reduce((total, span) => total + span.length, 0);
  const words = (span) => `${span.state} for ${duration(span.length)}`;
  $("strip").setAttribute("aria-label", spans.map(words).join(", then "));
  patch($("strip"), ...spans.map((span) => {
    const node = el("div", { class: span.state, title: `${words(span)}, from ${clock.format(new Date(span.time))}` }, el("span", {}, span.state));
    node.style.flexGrow = total ? (1000 * span.length) / total : 1;
    return node;
  }));
  patch($("axis"), moment(spans[0].time, now), el("span", {}, "now"));
}
