// Pages are whole without this. It keeps them current, and sends forms without leaving them.
"use strict";

const REST_MS = 700;
const LONGEST_REST_MS = 10_000;
const SETTLING_MS = 1000;
const root = document.documentElement;
const byId = (id) => document.getElementById(id);
let shown = "";
let source = location.href;
let asked = 0;
let fading;

root.classList.add("scripted");
try {
  if (localStorage.theme) root.dataset.theme = localStorage.theme;
} catch {} // storage may be switched off

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  try {
    localStorage.theme = root.dataset.theme;
  } catch {}
}

// A form's `id` property would be its field of that name.
const idOf = (node) => node.getAttribute?.("id") ?? "";
const holdsText = (node) => [...(node.querySelectorAll?.("textarea") ?? [])].some((box) => box.value);

// Changes only what differs, so that typed text, focus, selection and scrolling stay as they are.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  const names = new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()]);
  for (const name of names) {
    const value = fresh.getAttribute(name);
    if (["open", "style", "aria-busy", "aria-disabled"].includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const spare = Map.groupBy(keyed(old), ([key]) => key);
  const pairs = keyed(fresh).map(([key, node]) => [spare.get(key)?.shift()?.[1], node]);
  const kept = new Set();
  for (const [, node] of [...spare.values()].flat()) {
    if (holdsText(node)) kept.add(node);
    else node.remove();
  }
  for (const node of kept) node.classList.add("gone");
  let next = old.firstChild;
  for (const [match, node] of pairs) {
    while (kept.has(next)) next = next.nextSibling;
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? node, next);
    if (match) morph(match, node);
  }
}

// Text is known by the last id before it, or an insertion would make it displace the elements.
function keyed(parent) {
  let last = "";
  return [...parent.childNodes].map((node) => {
    last = idOf(node) || last;
    const anchor = node.nodeType === Node.TEXT_NODE ? last : idOf(node);
    return [`${node.nodeName} ${anchor}`, node];
  });
}

async function update() {
  const turn = ++asked;
  let trouble = "";
  try {
    const response = await fetch(source);
    const html = await response.text();
    if (turn !== asked) return;
    if (response.status === 403) trouble = "Restarted: open the new URL";
    else if (html !== shown || document.querySelector(".gone")) show(html);
  } catch {
    trouble = "Not connected";
  }
  const pulse = byId("pulse");
  if (pulse.textContent !== (trouble || "Live")) pulse.textContent = trouble || "Live";
  pulse.className = trouble && "bad";
}

function places() {
  const buttons = [...document.querySelectorAll(".act button")];
  return new Map(buttons.map((button) => [button, button.getBoundingClientRect().top + scrollY]));
}

// A button that has only just come to its place may get a click that was meant for another.
function settle(button) {
  button.setAttribute("aria-disabled", "true");
  clearTimeout(button.settling);
  button.settling = setTimeout(() => button.removeAttribute("aria-disabled"), SETTLING_MS);
}

function onClick(event) {
  if (event.target.closest("[aria-disabled]")) event.preventDefault();
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  const before = places();
  for (const id of ["bar", "nav", "main"]) morph(byId(id), fresh.getElementById(id));
  for (const [button, place] of places()) if (before.get(button) !== place) settle(button);
  if (focused !== document.activeElement) {
    (focused.isConnected ? focused : byId("main")).focus({ preventScroll: true });
  }
  document.title = fresh.title;
  source = byId("pinned")?.href ?? source;
  shown = html;
}

async function watch() {
  const began = performance.now();
  if (!document.hidden) await update();
  // A page that is slow to make must not take the machine from the agents.
  setTimeout(watch, Math.min(Math.max(REST_MS, performance.now() - began), LONGEST_REST_MS));
}

function say(tone, text) {
  const box = byId("reply");
  box.className = tone;
  box.hidden = false;
  box.querySelector("p").textContent = text;
  clearTimeout(fading);
  if (tone === "good") fading = setTimeout(() => (box.hidden = true), 8000);
}

async function send(event) {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const box = form.querySelector("textarea");
  const typed = box?.value;
  form.setAttribute("aria-busy", "true");
  const slow = setTimeout(say, 600, "calm", "Working. A check may be running.");
  try {
    const headers = { Accept: "application/json" };
    const reply = await (await fetch(location.href, { method: "POST", body, headers })).json();
    say(reply.ok ? "good" : "bad", reply.text);
    if (reply.ok && box && box.value === typed) box.value = "";
  } catch {
    say("bad", "No answer came, so this may not have been recorded. Is waypost serve running?");
  }
  clearTimeout(slow);
  form.querySelectorAll("button").forEach(settle);
  await update();
  form.removeAttribute("aria-busy");
}

function onKey(event) {
  const { target, key } = event;
  if (key === "/" && !target.matches("input, textarea") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId("q").select();
  } else if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) {
    // Where there are two verdicts, a key must not choose between them.
    const buttons = target.form?.querySelectorAll("button");
    if (buttons?.length === 1) target.form.requestSubmit(buttons[0]);
  } else if (key === "Escape") {
    byId("reply").hidden = true;
  }
}

// A wide graph opens on what was asked for, or else on what is unsettled.
function centreGraph() {
  const node = document.querySelector(".node.focus") ?? document.querySelector(".node:is(.bad, .warn)");
  if (!node) return;
  const canvas = node.closest(".canvas");
  const [inner, outer] = [node, canvas].map((element) => element.getBoundingClientRect());
  canvas.scrollBy(
    inner.x - outer.x + (inner.width - outer.width) / 2,
    inner.y - outer.y + (inner.height - outer.height) / 2,
  );
}

addEventListener("DOMContentLoaded", () => {
  const dismiss = byId("reply").querySelector("button");
  for (const control of [byId("pulse"), byId("theme"), dismiss]) control.hidden = false;
  byId("theme").addEventListener("click", switchTheme);
  dismiss.addEventListener("click", () => (byId("reply").hidden = true));
  source = byId("pinned")?.href ?? source;
  document.addEventListener("click", onClick);
  document.addEventListener("submit", send);
  document.addEventListener("keydown", onKey);
  centreGraph();
  setTimeout(watch, REST_MS);
});
