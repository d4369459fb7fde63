// Building elements. A string only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Replace what an element holds, and keep the keyboard's place in it.
export function show(id, ...children) {
  const holder = byId(id);
  const focused = holder.contains(document.activeElement) && document.activeElement.dataset.id;
  holder.replaceChildren(...children.flat().filter(Boolean));
  if (focused) [...holder.querySelectorAll("[data-id]")].find((each) => each.dataset.id === focused)?.focus();
}

export const number = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const brief = new Intl.NumberFormat("en", { notation: "compact" }).format;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const dollars = (amount) => `$${amount.toFixed(amount > 0 && amount < 0.1 ? 4 : 2)}`;
export const when = (seconds) =>
  new Date(1000 * seconds).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
