// Elements and numbers. Everything reaches the page through `el`, which takes strings as text and never as HTML.

export function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

export function button(key, label, action, pressed) {
  const element = el("button", "", label);
  Object.assign(element, { type: "button", onclick: action });
  element.dataset.key = key;
  if (pressed !== undefined) element.setAttribute("aria-pressed", pressed);
  return element;
}

// Leaves what has not changed alone, so that selections, focus and animations outlive a refresh.
export function fill(parent, ...children) {
  const wanted = children.flat().filter(Boolean);
  const focused = document.activeElement?.dataset.key;
  wanted.forEach((child, place) => {
    const old = parent.children[place];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > wanted.length) parent.lastChild.remove();
  if (focused) parent.querySelector(`[data-key="${focused}"]`)?.focus({ preventScroll: true });
}

// The members of a family of metrics, such as actor_time/env, as [key, value].
export function family(values, name) {
  return Object.entries(values)
    .filter(([key]) => key.startsWith(`${name}/`))
    .map(([key, value]) => [key.slice(name.length + 1), value]);
}

export function show(value, unit = "number", digits = 3) {
  if (value === null || value === undefined) return "–";
  if (unit === "share") return `${Math.round(value * 100)}%`;
  if (unit === "seconds") return duration(value, digits);
  if (value && Math.abs(value) < 1e-3) return Number(value.toPrecision(2)).toExponential();
  const steps = unit === "bytes" ? [" B", " kB", " MB", " GB", " TB"] : ["", "k", "M", "B", "T"];
  let power = 0;
  while (Math.abs(value) >= 999.5 && power < steps.length - 1) [value, power] = [value / 1000, power + 1];
  return Number(value.toPrecision(digits)) + steps[power];
}

function duration(seconds, digits) {
  if (seconds > 0 && seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(digits))} ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))}s`;
  const whole = Math.round(seconds);
  const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "m"], [whole % 60, "s"]];
  const first = parts.findIndex(([count]) => count >= 1);
  return parts.slice(first, first + 2).filter(([count]) => count >= 1)
    .map(([count, unit]) => Math.floor(count) + unit).join(" ");
}
