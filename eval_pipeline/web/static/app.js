// Every page works without this. It adds the keys, and redraws in place so that scroll and focus stay put.
const $ = (selector, within = document) => within.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const PANEL = { "x-part": "panel" };

// One thing at a time, so that a key acts on what the keys before it brought up.
let turn = Promise.resolve();
let waiting = 0;
function inTurn(work) {
  waiting += 1;
  document.body.classList.add("busy");
  turn = turn
    .then(work)
    .catch(() => say("The app cannot be reached. Is evalpipe serve still running?", "bad"))
    .finally(() => document.body.classList.toggle("busy", --waiting > 0));
}

function say(text, tone) {
  const notice = Object.assign(document.createElement("p"), { className: `tone-${tone}`, textContent: text });
  $("#notices").replaceChildren(notice);
}

// A refusal becomes a notice, so that what the person typed is still there.
async function load(address, options) {
  const response = await fetch(address, options);
  const text = await response.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response.ok) return { page, text, address: new URL(response.url) };
  if (response.status === 401) location.assign(options?.method ? location.href.split("#")[0] : address);
  else say($("#problem", page)?.textContent ?? text, "bad");
}

// Going to an anchor is history too, but needs no reload.
const here = () => location.pathname + location.search;
let drawn = here();
function record(address, push) {
  if (address !== location.href) history[push ? "pushState" : "replaceState"](null, "", address);
  drawn = here();
}

// Where the open case was in the list, for when a fix has taken it out.
let place = 0;

function draw({ page, address }, { push = false, quietly = false } = {}) {
  const elsewhere = address.pathname !== location.pathname;
  const [focused, scrolled] = [document.activeElement?.id, $("#panel")?.scrollTop];
  const current = all("[data-item]").indexOf($("[data-item][aria-current]"));
  place = push || elsewhere ? 0 : current < 0 ? place : current;
  record(address.href, push || elsewhere);
  document.title = page.title;
  if (elsewhere) $("#masthead").replaceWith($("#masthead", page));
  $("main").replaceWith($("main", page));
  // A warning outlasts the keys that were typed ahead of it.
  const warnings = elsewhere || push ? [] : all("#notices .tone-warning").slice(-2);
  if (!quietly) $("#notices").replaceChildren(...warnings, ...$("#notices", page).children);
  const kept = focused && document.getElementById(focused);
  if (elsewhere && !kept) scrollTo(0, 0);
  if (!push) $("#panel")?.scrollTo(0, scrolled ?? 0);
  (kept || (elsewhere && ($("[autofocus]") ?? $("main"))) || null)?.focus({ preventScroll: true });
  poll();
}

let timer;
function poll(delay = 1000) {
  clearTimeout(timer);
  if (!$("[data-poll]")) return;
  timer = setTimeout(async () => {
    const [began, main] = [Date.now(), $("main")];
    const loaded = document.hidden ? null : await load(location.href).catch(() => null);
    if (loaded && !waiting && main === $("main")) draw(loaded, { quietly: true });
    // A large run takes longer to count, and is asked less often.
    poll(Math.max(1000, 4 * (Date.now() - began)));
  }, delay);
}

async function choose(item) {
  const link = $("[data-open]", item);
  if (link) {
    const loaded = await load(link.href, { headers: PANEL });
    if (!loaded) return;
    $("#panel").replaceChildren(...loaded.page.body.children);
    $("#panel").scrollTo(0, 0);
    record(link.href, false);
  }
  $("[data-item][aria-current]")?.removeAttribute("aria-current");
  item.setAttribute("aria-current", "true");
  (link ?? item).focus({ preventScroll: true });
  item.scrollIntoView({ block: "nearest" });
  if (link) $("#panel").scrollIntoView({ block: innerWidth > 900 ? "nearest" : "start" });
}

async function follow(link) {
  const loaded = await load(link.href);
  if (loaded) draw(loaded, { push: true });
  if (loaded && link.rel) $(".split").scrollIntoView();
}

async function move(step) {
  const items = all("[data-item]");
  const current = items.indexOf($("[data-item][aria-current]"));
  let item = current < 0 ? (items[place + Math.min(step, 0)] ?? items.at(place ? -1 : 0)) : items[current + step];
  const turning = !item && $(`a[rel=${step > 0 ? "next" : "prev"}]`);
  if (turning) {
    await follow(turning);
    item = all("[data-item]").at(step > 0 ? 0 : -1);
  }
  if (item) await choose(item);
}

async function submit(form, button) {
  const [data, address] = [new FormData(form, button), new URL(form.getAttribute("action") ?? "", location.href)];
  const file = $("[type=file]", form);
  if (file?.files[0]?.size > Number(file?.dataset.most)) {
    return say(`The limit for an upload is ${file.dataset.most / 1e6} MB. Use evalpipe set import for more.`, "bad");
  }
  if ((button?.formMethod || form.method) === "get") {
    address.search = new URLSearchParams(data);
    const loaded = await load(address);
    return loaded && draw(loaded, { push: !$("[type=range]", form) });
  }
  const removing = form.matches("[data-remove]") && all("[data-item]").length > 1;
  const body = file ? data : new URLSearchParams(data);
  const loaded = await load(address, { method: "POST", body, headers: removing ? PANEL : {} });
  if (!loaded) return;
  if (!removing) return draw(loaded);
  const item = form.closest("[data-item]");
  await choose(item.nextElementSibling ?? item.previousElementSibling);
  item.remove();
  $("#notices").replaceChildren(...$("#notices", loaded.page).children);
}

async function press(key) {
  if (key === "j" || key === "k") return move(key === "j" ? 1 : -1);
  const target = all("[data-key]").find(
    (element) => element.dataset.key === key && !element.closest("[data-item]:not([aria-current])"),
  );
  if (target?.matches("button")) return submit(target.form, target);
  if (target?.matches("a")) return follow(target);
  target?.focus();
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.form) {
    return target.form.requestSubmit($("button", target.form));
  }
  if (key === "Escape") $(".menu[open]")?.removeAttribute("open");
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input:not([type=checkbox], [type=range]), textarea, select")) {
    return key === "Escape" && target.blur();
  }
  const moves = (key === "j" || key === "k") && $("[data-item]");
  if (!moves && (event.repeat || !all("[data-key]").some((element) => element.dataset.key === key))) return;
  event.preventDefault();
  if (!(event.repeat && waiting)) inTurn(() => press(key));
});

addEventListener("click", (event) => {
  const { target } = event;
  for (const menu of all(".menu[open]")) menu.open &&= menu.contains(target);
  target.closest("#notices p")?.remove();
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const [link, row] = [target.closest("a[data-swap], a[data-copy]"), target.closest("tr[data-item]")];
  if (row && getSelection().isCollapsed) inTurn(() => choose(row));
  else if (link?.matches("[data-swap]")) inTurn(() => follow(link));
  else if (link && navigator.clipboard) {
    inTurn(async () => {
      const loaded = await load(link.href);
      if (!loaded) return;
      await navigator.clipboard.writeText(loaded.text).then(
        () => say("Copied as markdown.", "good"),
        () => location.assign(link.href),
      );
    });
  } else return;
  event.preventDefault();
});

addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  const gets = (submitter?.formMethod || form.method) === "get";
  if (form.matches("[data-plain]") || (gets && !form.matches("[data-swap]"))) return;
  event.preventDefault();
  // A second click finds its form gone, and so cannot start a second run.
  inTurn(() => (form.isConnected || gets) && submit(form, submitter));
});

addEventListener("change", ({ target }) => {
  if (target.dataset.ticks) for (const box of all(`[name=${target.dataset.ticks}]`)) box.checked = target.checked;
  // Text is sent with Enter, since a redraw on leaving it would swallow the click that left.
  const chosen = target.matches("select, [type=range], [type=number]");
  if (chosen && target.form?.matches("[data-auto]")) target.form.requestSubmit();
});

addEventListener("input", ({ target }) => {
  if (target.type === "range") target.nextElementSibling.value = Number(target.value).toFixed(2);
});

addEventListener("popstate", () => drawn !== here() && location.reload());
poll();
