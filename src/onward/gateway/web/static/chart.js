// Context size over the session's calls, with each cut marked.

import { brief, counted, html, number, svg, when } from "./dom.js";

const HEIGHT = 220, LEFT = 44, RIGHT = 8, TOP = 14, BOTTOM = 24;
const KINDS = { compaction: "Compaction", handover: "Flush and reset", degraded: "Cut with no summary", reset: "Reset", prune: "Prune" };

function tickStep(highest) {
  const unit = 10 ** Math.floor(Math.log10(highest / 4));
  return unit * [1, 2, 5, 10].find((factor) => 4 * factor * unit >= highest);
}

export function chart({ series, cuts, calls }, width) {
  if (!series.length) return [html("p", { class: "quiet" }, "No call has been answered yet.")];
  const peak = Math.max(4, ...series.map(([, , tokens]) => tokens));
  const step = tickStep(peak), top = Math.ceil(peak / step) * step;
  const x = (call) => LEFT + ((width - LEFT - RIGHT) * Math.min(call, calls - 1)) / Math.max(calls - 1, 1);
  const y = (tokens) => HEIGHT - BOTTOM - ((HEIGHT - TOP - BOTTOM) * tokens) / top;
  const line = series.map(([call, , tokens]) => `${x(call)},${y(tokens)}`).join(" ");
  const levels = Array.from({ length: top / step + 1 }, (_, index) => index * step);

  const dot = svg("circle", { class: "dot", r: 4 });
  const reading = html("span", { class: "reading", "aria-live": "polite" });
  let chosen;
  const choose = (index) => {
    chosen = Math.min(Math.max(index, 0), series.length - 1);
    const [call, at, tokens] = series[chosen];
    dot.setAttribute("cx", x(call));
    dot.setAttribute("cy", y(tokens));
    reading.textContent = `Call ${number(call + 1)} · ${when(at)} · ${number(tokens)} tokens`;
  };
  choose(Infinity);

  const picture = svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${HEIGHT}`, height: HEIGHT, role: "img", tabindex: 0, "data-id": "chart",
      "aria-label": `${counted(calls, "call")}, at most ${number(peak)} tokens, with ${counted(cuts.length, "cut")}. Arrow keys read them.`,
      pointermove: (event) => choose(series.findLastIndex(([call]) => x(call) <= event.offsetX)),
      keydown: (event) => {
        const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
        if (move) { event.preventDefault(); choose(chosen + move); }
      },
    },
    levels.flatMap((tokens) => [
      svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(tokens), y2: y(tokens) }),
      svg("text", { x: LEFT - 8, y: y(tokens) + 4, "text-anchor": "end" }, brief(tokens)),
    ]),
    svg("polygon", { class: "area", points: `${x(0)},${y(0)} ${line} ${x(series.at(-1)[0])},${y(0)}` }),
    svg("polyline", { class: "line", points: line }),
    cuts.map(({ call, at, kind }) =>
      svg("path", { class: `cut ${kind}`, d: `M${x(call) - 4},2 h8 l-4,8 z` }, svg("title", {}, `${KINDS[kind]}, ${when(at)}`))),
    svg("text", { x: LEFT, y: HEIGHT - 4 }, when(series[0][1])),
    svg("text", { x: width - RIGHT, y: HEIGHT - 4, "text-anchor": "end" }, when(series.at(-1)[1])),
    dot,
  );
  const legend = [...new Set(cuts.map((cut) => cut.kind))].map((kind) => html("span", { class: `key ${kind}` }, KINDS[kind]));
  return [picture, html("p", { class: "legend quiet" }, legend, reading)];
}
