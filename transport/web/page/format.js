// Numbers and times as people read them. "now" is always the monitor's time, in
// milliseconds, since the browser's clock may be wrong.

const number = new Intl.NumberFormat();
const decimal = new Intl.NumberFormat(undefined, { maximumFractionDigits: 3, maximumSignificantDigits: 3, roundingPriority: "morePrecision" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "long", hourCycle: "h23" }); // with the zone
const date = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

function reading(value) {
  return value && Math.abs(Math.log10(Math.abs(value))) > 15 ? Number(value).toExponential(2) : decimal.format(value);
}

// duration gives the two largest units of a length of time.
function duration(ms) {
  const s = Math.floor(Math.max(ms, 0) / 1000);
  const two = (large, unit, small, smallUnit) => `${Math.floor(large)}${unit}${small ? ` ${small}${smallUnit}` : ""}`;
  if (s < 60) return `${s}s`;
  if (s < 3600) return two(s / 60, "m", s % 60, "s");
  if (s < 86400) return two(s / 3600, "h", Math.floor(s / 60) % 60, "m");
  return two(s / 86400, "d", Math.floor(s / 3600) % 24, "h");
}

// setting is duration for a configured length, where a fraction of a second matters.
const setting = (ms) => (ms < 60000 ? `${decimal.format(ms / 1000)}s` : duration(ms));

const ago = (ms) => `${duration(ms)} ago`;

// moment shows a time in the reader's zone, with its date unless that is today.
function moment(time, now) {
  const day = date.format(new Date(time));
  return el("time", { datetime: time, title: time }, day !== date.format(now) && el("span", {}, `${day}, `), clock.format(new Date(time)));
}

// momentAndAge adds how far off the time is. A beat can be a little later than now,
// since the two come in separate answers.
function momentAndAge(time, now) {
  const age = now - Date.parse(time);
  return el("span", {}, moment(time, now), " ", el("span", { class: "quiet" }, `(${age < -1000 ? `in ${duration(-age)}` : ago(age)})`));
}
