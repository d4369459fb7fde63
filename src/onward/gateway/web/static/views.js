// From the gateway's answers to elements.

import { brief, counted, dollars, html, number, percent, when } from "./dom.js";

const meter = (share) => html("span", { class: "meter" }, html("span", { style: { width: percent(Math.min(share, 1)) } }));

export function sessionLink({ key, updated_at, listing }, isCurrent) {
  const [, agent, ...name] = key.split(":");
  const size = listing ? `${brief(listing.context_tokens)} tokens · ` : "";
  return html("li", {}, html(
    "a",
    { href: `#${encodeURIComponent(key)}`, "data-id": key, "aria-current": isCurrent ? "page" : "false" },
    html("span", { class: "name" }, html("b", {}, name.join(":")), html("span", { class: "tag" }, agent)),
    html("span", { class: "quiet" }, size + when(updated_at)),
    listing?.window_tokens && meter(listing.context_tokens / listing.window_tokens),
  ));
}

export function alerts(status) {
  const texts = [
    status.degraded && `The checkpoint has no summary yet. ${status.degraded}`,
    status.failure !== status.degraded && status.failure && `The last summary failed. ${status.failure}`,
    status.flush_failure && `The last flush failed. ${status.flush_failure}`,
    ...status.warnings,
  ];
  return texts.filter(Boolean).map((text) => html("p", { class: "alert" }, text));
}

export function figures({ status, bill }) {
  const { conversation, housekeeping } = bill;
  const isPriced = !conversation.calls || conversation.unpriced_calls < conversation.calls;
  const saved = bill.avoided_usd - housekeeping.cost_usd;
  const window = status.window_tokens;
  const cards = [
    ["Context", number(status.context_tokens), window ? `${percent(status.context_tokens / window)} of ${number(window)} tokens` : "tokens; the window is not known"],
    ["Cost", isPriced ? dollars(conversation.cost_usd + housekeeping.cost_usd) : "–", isPriced ? `${dollars(housekeeping.cost_usd)} of it housekeeping` : "this model has no known price"],
    [saved < 0 ? "Not yet paid back" : "Saved", isPriced ? dollars(Math.abs(saved)) : "–", "an estimate"],
    ["Cache hits", status.cache_hit_rate === null ? "–" : percent(status.cache_hit_rate), `of input, over ${counted(conversation.calls, "call")}`],
  ];
  return cards.map(([name, value, note]) =>
    html("div", { class: "card" }, html("dt", {}, name), html("dd", { class: "value" }, value), html("dd", { class: "quiet" }, note)));
}

export function filled({ kinds, advice }) {
  const total = kinds.reduce((sum, kind) => sum + kind.tokens, 0);
  const rows = kinds.map(({ name, tokens }) =>
    html("tr", {}, html("th", { scope: "row" }, name), html("td", {}, meter(tokens / total)), html("td", {}, number(tokens)), html("td", { class: "quiet" }, percent(tokens / total))));
  return [html("table", {}, rows), advice && html("p", { class: "quiet" }, advice)];
}

export function pins(texts, unpin) {
  if (!texts.length) return [html("li", { class: "quiet" }, "A pin stays in the context through every cut.")];
  return texts.map((text) => html("li", { class: "row" },
    html("span", { class: "text" }, text),
    html("button", { "data-id": text, "aria-label": `Unpin: ${text}`, click: () => unpin(text) }, "Unpin")));
}

export function misses(causes) {
  const rows = causes.map(([cause, count]) => html("p", { class: "quiet" }, `${counted(count, "call")}: ${cause}`));
  return rows.length ? [html("h3", {}, "Cache misses"), ...rows] : [];
}

// Onward's own frames become headings. Conversation text cannot imitate them: its tags are escaped in a checkpoint.
export function checkpoint(text) {
  const sections = [...text.matchAll(/^<onward-(?!checkpoint)([a-z-]+)[^\n]*\n(.*?)\n<\/onward-\1>$/gms)];
  return sections.map(([, name, content]) =>
    html("article", {}, html("p", { class: "label" }, name.replace("-", " ")), html("p", { class: "text" }, content)));
}

export function message({ handle, at, passages, whole }, open) {
  return html("article", {}, passages.flatMap(({ speaker, text }) => [
    html("p", { class: "label" }, speaker, html("span", { class: "quiet" }, `${handle} · ${when(at)}`)),
    html("p", { class: speaker.startsWith("tool") ? "text code" : "text" }, text),
  ]), !whole && html("button", { click: () => open(handle) }, `Show all of ${handle}`));
}

export function hits({ hits: found, more }, query, open) {
  const marked = (snippet) => {
    const at = snippet.toLowerCase().indexOf(query.toLowerCase()), end = at + query.length;
    return at < 0 ? [snippet] : [snippet.slice(0, at), html("mark", {}, snippet.slice(at, end)), snippet.slice(end)];
  };
  const rows = found.map((hit) => html("button", { class: "hit", click: () => open(hit.handle) },
    html("span", { class: "label" }, hit.speaker, html("span", { class: "quiet" }, `${hit.handle} · ${when(hit.at)}`)),
    html("span", { class: "text" }, marked(hit.snippet))));
  const count = found.length ? `${more ? "The first " : ""}${counted(found.length, "message")}` : "No message contains that text.";
  return [html("p", { class: "quiet" }, count), rows.length && html("div", { class: "pane" }, rows)];
}

export function forecast(report) {
  if (!report.compacted) return `There is nothing to compact: ${report.reason}.`;
  const cost = report.cost_usd === null ? "" : ` for about ${dollars(report.cost_usd)}`;
  return `${counted(report.messages_replaced, "message")} would give way to the record below and a summary by ${report.model}${cost}. ` +
    `The request would go from ${number(report.tokens_before)} tokens to about ${number(report.tokens_after)}, plus the summary. Nothing is deleted.`;
}
