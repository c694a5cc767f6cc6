// Keeps the page in step with the server, and holds what the viewer has chosen.

import { Board } from "./charts.js";
import { drawOverview } from "./overview.js";
import { Run, get, isLive } from "./runs.js";
import { drawFleet, drawRuns } from "./tables.js";
import { button, fill } from "./text.js";

const LIVE_EVERY_MS = 2000;
const ENDED_EVERY_MS = 10000;
const AXES = ["env_steps", "seconds", "learner_steps"];
const root = document.documentElement;
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

let catalog, runs, board, selected, axis;

function draw({ charts = true } = {}) {
  if (!board) return;
  drawRuns(runs, selected, catalog, (run) => { selected = run; draw(); });
  drawOverview(selected, catalog);
  drawFleet(selected, catalog);
  fill(document.getElementById("axes"),
    AXES.map((key) => button(key, catalog.run[key].title, () => { axis = key; draw(); }, key === axis)));
  if (charts) board.draw(selected, axis);
}

function applyTheme() {
  root.dataset.theme = localStorage.getItem("theme") ?? (systemIsDark.matches ? "dark" : "light");
  draw();
}

async function refresh() {
  catalog ??= await (await get("api/catalog")).json();
  const readings = await (await get("api/runs")).json();
  if (runs && JSON.stringify(runs.map((run) => run.name)) !== JSON.stringify(readings.map(({ name }) => name))) {
    return location.reload();
  }
  runs ??= readings.map(({ name }, index) => new Run(index, name, catalog));
  const changed = await Promise.all(runs.map((run, index) => run.refresh(readings[index])));
  selected ??= runs[0];
  axis ??= runs.every((run) => run.status.offline) ? "learner_steps" : "env_steps";
  board ??= new Board(runs, catalog);
  return { charts: changed.includes(true) || !root.dataset.ready };
}

async function follow() {
  const banner = document.getElementById("connection");
  if (!document.hidden || !board) {
    const news = await refresh().catch((error) => {
      banner.textContent = error instanceof TypeError
        ? "The server no longer answers, so this page is out of date. If the run has ended, open it with: qfleet dashboard RUN"
        : error.message;
    });
    banner.hidden = Boolean(news);
    root.classList.toggle("disconnected", !news);
    if (news) {
      draw(news);
      root.dataset.ready = "true";
    }
  }
  setTimeout(follow, !runs || runs.some((run) => isLive(run.status)) ? LIVE_EVERY_MS : ENDED_EVERY_MS);
}

document.getElementById("theme").onclick = () => {
  localStorage.setItem("theme", root.dataset.theme === "dark" ? "light" : "dark");
  applyTheme();
};
systemIsDark.onchange = applyTheme;
addEventListener("resize", () => draw());
document.addEventListener("redraw", () => draw({ charts: false }));
applyTheme();
follow();
