// The tables: the runs being compared, and one run's actors, shards, nodes and events.

import { colour } from "./charts.js";
import { bar, statePill } from "./overview.js";
import { isLive } from "./runs.js";
import { button, el, fill, show, styled } from "./text.js";

const SHORT = 8;
const COMPARED = ["seconds", "env_steps", "env_steps_per_s", "samples_per_s", "eval_return", "best_return"];
const expanded = new Set();

// A column is [title, the cell of an entry, a class].
function table(columns, entries, rowClass = () => "") {
  return el("div", "scroll", el("table", "",
    el("thead", "", el("tr", "", columns.map(([title, , kind]) => el("th", kind, title)))),
    el("tbody", "", entries.map((entry) => el("tr", rowClass(entry), columns.map(([, cell, kind]) => el("td", kind, cell(entry))))))));
}

export function drawRuns(runs, selected, catalog, select) {
  const section = document.getElementById("runs");
  section.hidden = runs.length < 2;
  const name = (run) => [styled(el("i", "square"), { "--colour": colour(run.index) }), button(`run-${run.index}`, run.name, () => select(run), run === selected)];
  fill(section, !section.hidden && table([
    ["Run", name], ["State", (run) => statePill(run.status)], ["Bottleneck", (run) => run.status.bottleneck ?? "–"],
    ...COMPARED.map((key) => [catalog.run[key].title, (run) => show(run.status[key], catalog.run[key].unit), "number"]),
  ], runs, (run) => (run === selected ? "selected" : "")));
}

export function drawFleet(run, catalog) {
  const { status } = run, members = status.last_seen ?? status;
  const card = (key, title, remark, columns, entries = []) => {
    const all = expanded.has(key);
    const toggle = () => {
      expanded[all ? "delete" : "add"](key);
      document.dispatchEvent(new Event("redraw"));
    };
    return entries.length > 0 && el("div", `card ${key}`,
      el("div", "ends", el("h3", "", title, el("span", "muted", remark)),
        entries.length > SHORT && button(key, all ? "Show fewer" : `Show all ${entries.length}`, toggle)),
      table(columns, all ? entries : entries.slice(0, SHORT), (entry) => (entry.stale ? "stale" : "")));
  };
  const named = (title, key) => [title, (entry) => [entry[key], entry.stale && el("span", "pill troubled", "stale")]];
  const measured = (name) => [named("Name", "name"), ["Host", (entry) => entry.host],
    ...Object.entries(catalog[name]).map(([key, { title, unit }]) => [title, (entry) => show(entry[key], unit), "number"])];
  const use = (title, used, limit) => [title, (node) => node[used] === null ? "–" : el("div", "use",
    node[limit] && bar(node[used] / node[limit]),
    [used, limit].filter((key) => node[key] !== null).map((key) => show(node[key], catalog.nodes[key].unit)).join(" of "))];
  const roles = (node) => Object.entries(node.roles).map(([role, count]) => (count > 1 ? `${count} ${role}s` : role)).join(", ");
  const worstFirst = (entries, badness) => entries?.toSorted((a, b) => b.stale - a.stale || badness(b) - badness(a));
  const seen = isLive(status) ? "" : ", as last seen";

  fill(document.getElementById("fleet"),
    card("actors", "Actors", `slowest first${seen}`, measured("actors"), worstFirst(members.actors, (actor) => -actor.env_steps_per_s)),
    card("shards", "Shards", `slowest first${seen}`, measured("shards"), worstFirst(members.shards, (shard) => shard.latency_s)),
    card("nodes", "Nodes", `what this run uses${seen}`, [
      named("Host", "host"), ["Roles", roles], use("Cores", "cores_used", "cores"),
      use("Memory", "memory_bytes", "total_memory_bytes"), use("GPU memory", "gpu_bytes", "gpu_total_bytes"),
      ["GPU busy", (node) => show(node.gpu_busy, "share"), "number"],
    ], worstFirst(members.nodes, (node) => (node.gpu_bytes ? Infinity : node.cores_used))),
    card("events", "Events", "latest first", [
      ["Time", (event) => show(event.seconds, "seconds")],
      ["Kind", (event) => el("span", `mark ${event.kind}`, event.kind === "restart" ? "crash" : event.kind)],
      ["What happened", (event) => event.text, "wrap"],
    ], status.events?.toReversed()));
}
