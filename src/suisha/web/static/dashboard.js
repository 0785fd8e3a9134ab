// Local times, live updates and shortcuts. Every page also works without this.

const REFRESH_EVERY = 2000;
const WHILE_SEARCHING = 400;
const OLD_AFTER = 5000;
const DOUBLE_CLICK = 600;
const LONGEST_BUSY = 15000;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
// A form's own `id` is hidden by any field of that name.
const idOf = (node) => node.getAttribute?.("id");

// Times

const STYLES = {
  clock: { timeStyle: "short" },
  time: { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" },
  day: { weekday: "short", day: "numeric" },
  minute: { weekday: "short", hour: "numeric", minute: "2-digit" },
  full: { dateStyle: "medium", timeStyle: "long" },
};
const formats = Object.fromEntries(
  Object.entries(STYLES).map(([name, style]) => [name, new Intl.DateTimeFormat(undefined, style)]),
);

// The reader's clock may be wrong, and every time on the page is by the server's.
const skew = document.body.dataset.now * 1000 - performance.timeOrigin - performance.now();
const serverTime = () => Date.now() + (Math.abs(skew) > 10000 ? skew : 0);

function span(seconds) {
  const units = [["s", 1, 90], ["min", 60, 90], ["h", 3600, 72], ["d", 86400, Infinity]];
  const [unit, size] = units.find(([, size, limit]) => seconds / size < limit);
  return `${Math.round(seconds / size)} ${unit}`;
}

function relative(date) {
  const seconds = (serverTime() - date) / 1000;
  if (Math.abs(seconds) < 1) return "just now";
  return seconds > 0 ? `${span(seconds)} ago` : `in ${span(-seconds)}`;
}

function localise(root) {
  for (const time of all("time", root)) {
    const date = new Date(time.dateTime);
    const words = formats[time.dataset.style]?.format(date) ?? relative(date);
    if (time.textContent !== words) time.textContent = words;
    time.title = formats.full.format(date);
  }
}

// Live updates. Nodes are changed in place, so that scrolling, focus and open details survive.

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map((child) => idOf(child)));
  const kept = new Map();
  for (const child of [...old.children].filter((child) => idOf(child))) {
    wanted.has(idOf(child)) ? kept.set(idOf(child), child) : child.remove();
  }
  let place = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const fits = place && !idOf(place) && place.nodeName === child.nodeName;
    const twin = idOf(child) ? kept.get(idOf(child)) : fits && place;
    if (twin && twin === place) place = place.nextSibling;
    else old.insertBefore(twin || child, place);
    if (twin) morph(twin, child);
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}

// An update never changes what the pointer is on, or what has the focus, into something else.

const CONTROL = "a, button, input, select, summary, label";
let pointer = null;

for (const name of ["pointermove", "pointerover"]) {
  addEventListener(name, ({ clientX: x, clientY: y, pointerType }) => {
    const hasMoved = pointer?.x !== x || pointer?.y !== y;
    if (hasMoved) pointer = pointerType === "touch" ? null : { x, y, since: Date.now() };
  });
}
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

// Two controls with the same meaning do the same thing. A form's key only makes it single-use.
function meaningOf(control) {
  if (!control) return "";
  const form = control.matches("button") && control.closest("form");
  const fields = form ? all("[type=hidden]:not([name=key])", form).map(({ value }) => value) : [];
  const own = ["href", "name", "value"].map((name) => control.getAttribute(name));
  const place = idOf(control.closest("[id]") ?? {});
  return JSON.stringify([control.tagName, own, form && form.getAttribute("action"), fields, place]);
}

// A link does no harm, so a pointer that has long rested on one no longer counts.
function pointedAt() {
  const control = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(CONTROL);
  const isResting = pointer && Date.now() > pointer.since + 10000;
  return control?.matches("a") && isResting ? null : control;
}

// Rows also stand still while the reader has chosen some, or has scrolled down to read.
function isInUse(part) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(part, true)) return true;
  if (part.dataset.live !== "rows" || !part.querySelector("li")) return false;
  const chosen = part.querySelector("input:checked, li:hover, li :focus-visible");
  return Boolean(chosen) || part.getBoundingClientRect().top < 0;
}

// Returns why the part was left as it is, if it was.
function update(part, fresh) {
  if ("unread" in fresh.dataset && !("unread" in part.dataset)) return "unread";
  if (part.isEqualNode(fresh)) return null;
  const active = document.activeElement;
  const focused = part.contains(active) && active.matches(CONTROL) && meaningOf(active);
  const twinIn = (root) => all(CONTROL, root).find((control) => meaningOf(control) === focused);
  if (isInUse(part) || (focused && !twinIn(fresh))) return "held";
  const [was, before, scrolled] = [meaningOf(pointedAt()), part.cloneNode(true), scrollY];
  morph(part, fresh);
  const now = pointedAt();
  const isChanged = was ? was !== meaningOf(now) : now?.matches("button");
  if (isChanged) {
    morph(part, before);
    scrollTo(scrollX, scrolled);
  }
  if (focused && meaningOf(document.activeElement) !== focused) twinIn(part).focus({ preventScroll: true });
  return isChanged ? "held" : null;
}

const REASONS = {
  held: ["Held", "It stays still while you point at it, select in it or scroll through it."],
  unread: ["Stale", "The server cannot read it now."],
  paused: ["Paused", "Live updates are off."],
  offline: ["Offline", "The server does not answer."],
  out: ["Signed out", "You are signed out. Reload the page to sign in."],
  gone: ["Gone", "What it shows no longer exists."],
};
const [toggle, age] = ["live", "age"].map((id) => document.getElementById(id));
const liveParts = () => all("[data-live], [data-part]");
const trueAt = new Map(liveParts().map((part) => [idOf(part), Date.now()]));
let isOn = sessionStorage.getItem("suisha-live") !== "off";
let reason = null;

function showState() {
  const isLive = Boolean(document.querySelector("[data-live]"));
  const [state, words] = REASONS[isOn ? reason : "paused"] ?? ["Live", "An update is on its way."];
  const old = Date.now() - Math.min(...liveParts().map((part) => trueAt.get(idOf(part))));
  Object.assign(toggle, { hidden: !isLive, textContent: state, ariaPressed: String(isOn) });
  toggle.dataset.state = state;
  age.hidden = !isLive || old < OLD_AFTER;
  age.textContent = `Some of this page is ${span(old / 1000 || 0)} old. ${words}`;
}

async function refresh() {
  const askedAt = Date.now();
  const response = await fetch(location.href, {
    headers: { "X-Suisha-Live": "1" },
    redirect: "manual",
    signal: AbortSignal.timeout(30000),
  });
  if (!response.ok) return { 0: "out", 401: "out", 403: "out", 404: "gone" }[response.status] ?? "offline";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  localise(page);
  localise(document);
  const reasons = liveParts().map((part) => {
    const [id, fresh] = [idOf(part), page.getElementById(idOf(part))];
    const why = !fresh ? "offline" : !isOn || document.body.ariaBusy ? "held" : update(part, fresh);
    if (!why) trueAt.set(id, askedAt);
    return why;
  });
  return ["offline", "unread", "held"].find((why) => reasons.includes(why));
}

let timer = null;

async function keepRefreshing() {
  timer = null;
  if (!document.querySelector("[data-live]")) return;
  if (isOn && !document.hidden && !document.body.ariaBusy) reason = await refresh().catch(() => "offline");
  showState();
  refreshSoon();
}

function refreshSoon(wait = document.querySelector("[data-searching]") ? WHILE_SEARCHING : REFRESH_EVERY) {
  clearTimeout(timer);
  timer = setTimeout(keepRefreshing, wait);
}

localise(document);
showState();
refreshSoon();
setInterval(() => {
  if (getSelection().isCollapsed) localise(document);
  showState();
}, 1000);
document.addEventListener("visibilitychange", () => timer && refreshSoon(0));
toggle.onclick = () => {
  isOn = !isOn;
  sessionStorage.setItem("suisha-live", isOn ? "on" : "off");
  showState();
  if (timer) refreshSoon(0);
};

// Charts

const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true });
document.body.append(tip);

addEventListener("pointerover", ({ target }) => {
  tip.hidden = !target.dataset?.words;
  if (tip.hidden) return;
  tip.textContent = `${formats.minute.format(new Date(target.dataset.time))} · ${target.dataset.words}`;
  const { left, top } = target.getBoundingClientRect();
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  tip.style.left = `${Math.max(Math.min(left - tip.offsetWidth / 2, room), 8) + scrollX}px`;
  tip.style.top = `${top + scrollY - tip.offsetHeight - 4}px`;
});

// Forms and keys

all("select").find(({ name }) => name === sessionStorage.getItem("suisha-focus"))?.focus();
sessionStorage.removeItem("suisha-focus");

// A page that a form has produced takes the address that it came from, so that going back to it
// does not ask to send the form again.
if (document.body.dataset.address) history.replaceState(null, "", document.body.dataset.address);

// Arrow keys change a closed select at each press, so the keyboard applies a choice with Enter.
let isKeyboard = false;
addEventListener("keydown", () => (isKeyboard = true), true);
addEventListener("pointerdown", () => (isKeyboard = false), true);

const isApplied = (select) => select.selectedIndex === Math.max([...select].findIndex((each) => each.defaultSelected), 0);

function apply(select) {
  sessionStorage.setItem("suisha-focus", select.name);
  select.form.requestSubmit();
}

addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches("[data-submits] select") || isApplied(event.target)) return;
  event.preventDefault();
  apply(event.target);
});

addEventListener("change", ({ target }) => {
  if (target.matches("[data-submits] select") && !isKeyboard) apply(target);
  if (target.matches("[data-all], [name=all]")) {
    for (const box of all("[name=id], [data-all]", target.form)) box.checked = target.checked;
  }
  if (target.matches("[name=id], [data-all]") && !target.checked) {
    for (const box of all("[name=all], [data-all]", target.form)) box.checked = false;
  }
});

// A second click must not send an action twice. The server knows a repeat by its key too.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (document.body.ariaBusy) return event.preventDefault();
  document.body.ariaBusy = "true";
  setTimeout(() => (document.body.ariaBusy = null), LONGEST_BUSY);
});

// The second half of a slow double-click would land on the next page, on whatever button is there.
addEventListener("click", (event) => {
  if (!event.detail || event.target.closest("button")?.form?.method !== "post") return;
  const [time, x, y] = JSON.parse(sessionStorage.getItem("suisha-click") ?? "[0, 0, 0]");
  const isInPlace = Math.hypot(event.screenX - x, event.screenY - y) < 5;
  if (event.detail > 1 || (isInPlace && Date.now() < time + DOUBLE_CLICK)) event.preventDefault();
  sessionStorage.setItem("suisha-click", JSON.stringify([Date.now(), event.screenX, event.screenY]));
});
document.getElementById("notice")?.focus({ preventScroll: true });
addEventListener("pageshow", () => (document.body.ariaBusy = null));

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("select, input:not([type=checkbox])");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && document.getElementById("search")) {
    event.preventDefault();
    document.getElementById("search").focus();
  }
  const rows = all(".jobs li");
  const row = rows.indexOf(event.target.closest("li"));
  if (event.key === "x") rows[row]?.querySelector("input")?.click();
  if (event.key === "j") rows[row + 1]?.querySelector("a").focus();
  if (event.key === "k") rows[row - 1]?.querySelector("a").focus();
});
