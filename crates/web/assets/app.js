// Keeps the page current and remembers the theme. Every page works without it.
"use strict";

const EVERY_MS = 2000;
const PATIENCE_MS = 15000;
const root = document.documentElement;

// Storage can be turned off, and then it throws.
function remembered(theme) {
  try {
    if (theme) localStorage.setItem("theme", theme);
    return localStorage.getItem("theme");
  } catch {
    return theme;
  }
}

function switchTheme() {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = remembered((root.dataset.theme || usual) === "dark" ? "light" : "dark");
}

// Changes only what differs, so that focus, selection and scrolling stay where they are.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((child, at) => (olds[at] ? morph(olds[at], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

let updatedAt = new Date();

async function refresh() {
  const main = document.getElementById("main");
  const offline = document.getElementById("offline");
  try {
    // The origin leaves out a password in the address, which fetch would refuse.
    const address = location.origin + location.pathname + location.search;
    const reply = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const fresh = page.getElementById("main");
    if (!fresh) throw new Error(`status ${reply.status}`);
    document.title = page.title;
    morph(main, fresh);
    updatedAt = new Date();
    offline.hidden = true;
  } catch {
    // A page that has stopped updating must not go on looking healthy.
    offline.textContent = `The server is not answering. This page is from ${updatedAt.toLocaleString()}.`;
    offline.hidden = false;
    document.title = "Not updating · loopwarden";
  }
  root.classList.toggle("stale", !offline.hidden);
}

async function keepCurrent() {
  const isLive = () => document.getElementById("main").hasAttribute("data-live");
  const light = document.getElementById("live");
  while (isLive()) {
    light.hidden = root.classList.contains("stale");
    await new Promise((wake) => {
      // A hidden tab still shows the verdict in its title.
      setTimeout(wake, document.hidden ? 15 * EVERY_MS : EVERY_MS);
      document.onvisibilitychange = wake;
    });
    await refresh();
  }
  light.hidden = true;
}

if (remembered()) root.dataset.theme = remembered();
addEventListener("DOMContentLoaded", () => {
  Object.assign(document.getElementById("theme"), { hidden: false, onclick: switchTheme });
  keepCurrent();
});
