// Building and updating elements. Strings only ever become text nodes, so a peer's markup stays text.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = ["onclick", "onchange", "oninput", "onkeydown", "onfocus", "spec"];

export const h = (tag, attributes, ...children) => build(tag, attributes, children);
export const svg = (tag, attributes, ...children) => build(tag, attributes, children, SVG);

function build(selector, attributes, children, namespace) {
  const [tag, ...classes] = selector.split(".");
  const element = namespace ? document.createElementNS(namespace, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (PROPERTIES.includes(name)) element[name] = value;
    else setAttribute(element, name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (child) => child != null && child !== false;

function setAttribute(element, name, value) {
  // The content security policy refuses the style attribute, but not the object behind it.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Makes `parent` hold `wanted`, changing what differs, so that focus, scrolling and selections survive. */
export function update(parent, wanted) {
  const children = wanted.filter(isShown);
  const keys = new Set(children.map(keyOf));
  for (const old of [...parent.childNodes]) if (!keys.has(keyOf(old))) old.remove();
  children.forEach((child, place) => {
    let old = parent.childNodes[place];
    while (old && keyOf(old) !== keyOf(child)) old = old.nextSibling;
    const kept = old ? patch(old, child) : child;
    if (kept !== parent.childNodes[place]) parent.insertBefore(kept, parent.childNodes[place] ?? null);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  for (const name of PROPERTIES) if (old[name] !== fresh[name]) old[name] = fresh[name];
  const chosen = fresh.value;
  if (!fresh.spec) update(old, [...fresh.childNodes]); // a chart draws its own children
  if (["SELECT", "INPUT"].includes(old.nodeName) && old.value !== chosen) old.value = chosen;
  return old;
}
