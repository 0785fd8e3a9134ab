// Local times, live updates and shortcuts. Every page also works without this.

const REFRESH_EVERY = 2000;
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

function relative(date) {
  const seconds = (Date.now() - date) / 1000;
  const units = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (!unit) return "now";
  const amount = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
  return seconds > 0 ? `${amount} ago` : `in ${amount}`;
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

// Rows stand still while the reader has chosen some, points at one, or has scrolled down to read.
function isInUse(part) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(part, true)) return true;
  if (part.dataset.live !== "rows") return part.dataset.live === "search";
  const chosen = part.querySelector("input:checked, li:hover, li :focus-visible");
  return Boolean(chosen) || part.getBoundingClientRect().top < 0;
}

const toggle = document.getElementById("live");
let isOn = sessionStorage.getItem("suisha-live") !== "off";

function showState(state) {
  toggle.textContent = state;
  toggle.dataset.state = state;
  toggle.ariaPressed = String(isOn);
}

async function refresh() {
  const response = await fetch(location.href, {
    headers: { "X-Suisha-Live": "1" },
    signal: AbortSignal.timeout(30000),
  });
  if (!response.ok) return showState({ 401: "Signed out", 404: "Gone" }[response.status] ?? "Offline");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  localise(page);
  const parts = all("[data-live], [data-part]").filter((part) => page.getElementById(idOf(part)));
  // During an outage a page has little to show, so what is being read stays under the banner.
  const isDown = page.querySelector("#outages .banner");
  const free = parts.filter((part) => isOn && !isInUse(part) && !(isDown && idOf(part) === "job"));
  for (const part of free) morph(part, page.getElementById(idOf(part)));
  if (isOn) showState(!parts.length ? "Offline" : free.length < parts.length ? "Held" : "Live");
}

async function keepRefreshing() {
  if (isOn && !document.hidden) await refresh().catch(() => showState("Offline"));
  setTimeout(keepRefreshing, REFRESH_EVERY);
}

localise(document);
setInterval(() => getSelection().isCollapsed && localise(document), 1000);
if (document.querySelector("[data-live]")) {
  toggle.hidden = false;
  showState(isOn ? "Live" : "Paused");
  toggle.onclick = () => {
    isOn = !isOn;
    sessionStorage.setItem("suisha-live", isOn ? "on" : "off");
    showState(isOn ? "Live" : "Paused");
  };
  setTimeout(keepRefreshing, REFRESH_EVERY);
}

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

addEventListener("change", ({ target }) => {
  if (target.matches("[data-submits] select")) {
    sessionStorage.setItem("suisha-focus", target.name);
    target.form.requestSubmit();
  }
  if (target.matches("[data-all], [name=all]")) {
    for (const box of all("[name=id], [data-all]", target.form)) box.checked = target.checked;
  }
  if (target.matches("[name=id], [data-all]") && !target.checked) {
    for (const box of all("[name=all], [data-all]", target.form)) box.checked = false;
  }
});

// A second click must not send an action twice.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (document.body.ariaBusy) event.preventDefault();
  document.body.ariaBusy = "true";
});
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
