// What the page is showing, keeping it current, and what its controls do.

import { SignedOut, call, signIn } from "./api.js";
import { chart } from "./chart.js";
import { byId, counted, html, number, show, when } from "./dom.js";
import * as views from "./views.js";

const POLL_MILLISECONDS = 1500, TOAST_MILLISECONDS = 6000;
let key = "", shown = null, listed = "", chosen = null, toastTimer;

const ask = (action, more = {}) => call(action, { key, ...more });

function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show("toast"), TOAST_MILLISECONDS);
}

// Run what the user asked for, say how it went, and show the result.
const action = (work) => async (event) => {
  event?.preventDefault?.();
  try {
    const outcome = await work(event);
    if (outcome) toast(outcome);
  } catch (error) {
    toast(error.message);
  }
  await refresh();
};

async function refresh() {
  try {
    await refreshList();
    byId("app").hidden = false;
    byId("sign-in").hidden = true;
    await refreshSession();
    byId("live").textContent = "";
  } catch (error) {
    if (error instanceof SignedOut) askForToken();
    else byId("live").textContent = "offline";
  }
}

function askForToken() {
  if (!byId("sign-in").hidden) return;
  byId("app").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

async function refreshList() {
  const { sessions, total } = await call("sessions", { text: byId("filter").value });
  const wanted = decodeURIComponent(location.hash.slice(1)) || key || sessions[0]?.key || "";
  if (wanted !== key) {
    [key, shown, chosen] = [wanted, null, null];
    show("hits");
  }
  const version = JSON.stringify([key, sessions]);
  if (version === listed) return;
  listed = version;
  show("sessions", sessions.map((each) => views.sessionLink(each, each.key === key)));
  show("more-sessions", total > sessions.length && `${number(total - sessions.length)} more. Filter to find them.`);
  byId("empty").hidden = Boolean(key);
}

async function refreshSession() {
  const asked = key;
  const answer = key && await ask("session", { known: shown?.version ?? "" }).catch((error) => {
    if (error instanceof SignedOut || error instanceof TypeError) throw error;
    toast(error.message);
  });
  if (asked !== key) return;
  byId("session").hidden = !answer;
  if (!answer?.status) return;
  const { status } = (shown = answer);
  document.title = `${key} · Onward`;
  show("key", key);
  const facts = [status.model, counted(status.messages, "message"), counted(status.compactions, "compaction")];
  show("about", [...facts, status.preparing && "a summary is being written"].filter(Boolean).join(" · "));
  show("alerts", views.alerts(status));
  show("figures", views.figures(shown));
  show("filled", views.filled(shown.filled));
  show("pins", views.pins(status.pins, action(async (text) => `Unpinned: ${await ask("unpin", { text })}`)));
  show("misses", views.misses(shown.bill.cache_misses));
  drawChart();
  await listCheckpoints();
}

function drawChart() {
  if (shown) show("chart", chart(shown, byId("chart").clientWidth));
}

async function listCheckpoints() {
  const { checkpoints } = shown, choice = byId("checkpoint-choice");
  byId("no-checkpoints").hidden = checkpoints.length > 0;
  choice.hidden = byId("comparison").hidden = !checkpoints.length;
  const options = checkpoints.map(({ id, at, kind, model }, index) =>
    html("option", { value: id }, `${index + 1}. ${when(at)} · ${kind}${model && ` by ${model}`}`)).reverse();
  if (options.map((each) => each.value).join() !== [...choice.options].map((each) => each.value).join() || !chosen) {
    show("checkpoint-choice", options);
  }
  // Whoever is reading one keeps it when another is made.
  const kept = checkpoints.find((each) => each.id === chosen?.id);
  if (kept) choice.value = kept.id;
  else if (checkpoints.length) await openCheckpoint(checkpoints.at(-1));
}

async function openCheckpoint(checkpoint) {
  chosen = checkpoint;
  const text = await ask("checkpoint", { id: checkpoint.id });
  if (chosen !== checkpoint) return;
  show("checkpoint", views.checkpoint(text));
  show("replaced-title", `What it replaced: m${checkpoint.start + 1} to m${checkpoint.end}`);
  show("replaced");
  await addMessages(checkpoint, checkpoint.start);
}

async function addMessages(checkpoint, start, button) {
  const page = await ask("messages", { start, end: checkpoint.end });
  if (chosen !== checkpoint || button?.isConnected === false) return;
  const pane = byId("replaced"), next = start + page.length;
  pane.append(...page.map((each) => views.message(each, openMessage)));
  if (page.length && next < checkpoint.end) {
    const click = action((event) => addMessages(checkpoint, next, event.target));
    pane.append(html("button", { click }, `Show more (${number(checkpoint.end - next)} left)`));
  }
  if (button) pane.focus({ preventScroll: true });
  button?.remove();
}

const openMessage = action(async (handle) => {
  show("original-text", views.message(await ask("message", { text: handle })));
  byId("original").showModal();
});

async function preview() {
  show("forecast", "Working out what would happen…");
  show("preview");
  byId("confirm").disabled = true;
  byId("compact").showModal();
  try {
    const report = await ask("preview");
    show("forecast", views.forecast(report));
    show("preview", views.checkpoint(report.checkpoint.replace(/^<onward-excerpts>.*?^<\/onward-excerpts>$/ms, "")));
    byId("confirm").disabled = !report.compacted;
  } catch (error) {
    show("forecast", error.message);
  }
}

async function compact() {
  byId("compact").close();
  toast("Writing the summary…");
  const report = await ask("compact", { text: byId("focus").value });
  chosen = null;
  return report.compacted
    ? `Compacted from ${number(report.tokens_before)} to about ${number(report.tokens_after)} tokens.`
    : `Not compacted: ${report.reason}.`;
}

const on = (id, event, work) => byId(id).addEventListener(event, action(work));
on("open-compact", "click", preview);
on("compact-form", "submit", compact);
on("filter", "input", () => {});
on("skip", "click", () => document.querySelector("main").focus());
on("checkpoint-choice", "change", ({ target }) => openCheckpoint(shown.checkpoints.find((each) => each.id === +target.value)));
on("undo", "click", async () => {
  const undone = await ask("undo");
  return undone ? `The last ${undone} was undone.` : "There is nothing to undo.";
});
on("pin-form", "submit", async () => {
  await ask("pin", { text: byId("pin").value });
  byId("pin-form").reset();
});
on("search-form", "submit", async () => {
  const text = byId("query").value;
  show("hits", views.hits(await ask("search", { text }), text, openMessage));
});
byId("sign-in").addEventListener("submit", async (event) => {
  event.preventDefault();
  signIn(byId("token").value);
  await refresh();
  show("sign-in-error", !byId("sign-in").hidden && "That token was not accepted.");
});
for (const button of document.querySelectorAll(".close")) button.addEventListener("click", () => button.closest("dialog").close());
addEventListener("hashchange", refresh);
addEventListener("resize", drawChart);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, dialog")) return;
  event.preventDefault();
  byId("query").focus();
});

for (;;) {
  if (!document.hidden && byId("sign-in").hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
