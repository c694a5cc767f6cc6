// The top of the page: the run's state, the verdict, and the flow from actors through replay to the learner.

import { isLive } from "./runs.js";
import { el, family, fill, show, styled } from "./text.js";

const RESTING = ["waiting", "idle"];

export function statePill(status) {
  const troubled = isLive(status) && status.problems?.length;
  return el("span", `pill ${troubled ? "troubled" : status.state}`, troubled ? `${status.state}, needs attention` : status.state);
}

export function drawOverview({ name, status }, catalog) {
  const value = (key) => show(status[key], catalog.run[key].unit);
  const known = (key) => status[key] !== null && status[key] !== undefined;
  const figure = (key, label = catalog.run[key].title) =>
    known(key) && el("div", "figure", el("b", "", value(key)), el("span", "", label));
  const byId = (id) => document.getElementById(id);

  document.title = `${name} · qfleet`;
  fill(byId("title"), el("h1", "", name), statePill(status), el("span", "muted env", status.env));

  const [, headline, evidence, remedy] = status.advice?.match(/^([\w -]+): (.*?\.)(?: (.*))?$/s) ?? [null, null, status.advice];
  const left = known("seconds_left") && isLive(status) && `${status.stop_eval_return === null ? "" : "at most "}${value("seconds_left")} left`;
  fill(byId("verdict"),
    el("div", "words",
      status.reason && el("p", status.state === "finished" || status.state === "stopped" ? "muted" : "problem", status.reason),
      headline && el("h2", "", headline),
      evidence && el("p", "", evidence[0].toUpperCase() + evidence.slice(1)),
      remedy && el("p", "remedy", remedy),
      isLive(status) && status.problems?.map((problem) => el("p", "problem", problem))),
    el("div", "totals",
      el("div", "figures", figure("eval_return"), figure("best_return", "Best"), !status.offline && figure("env_steps"), figure("learner_steps")),
      known("progress") && bar(status.progress),
      el("div", "ends muted", el("span", "", known("progress") && `${value("progress")} in `, value("seconds")), el("span", "", left))));

  const stage = (key, title, detail, figures, foot) => {
    const limits = status.bottleneck === key;
    return el("div", `card stage${limits ? " limit" : ""}`,
      el("div", "ends", el("h3", "", title, limits && el("span", "pill troubled", "bottleneck")), el("span", "muted", detail)),
      el("div", "figures", figures), foot);
  };
  const link = (key) => el("div", `link${isLive(status) && status[key] ? " moving" : ""}`);
  const members = status.last_seen ?? status, shards = members.shards?.length;
  const actors = isLive(status)
    ? `${value("actors_alive")} of ${value("actors_wanted")} alive${status.actors_pending ? `, ${value("actors_pending")} pending` : ""}`
    : members.actors?.length > 0 && `${members.actors.length} at the end`;
  const target = known("target_samples_per_insert") ? `target ${value("target_samples_per_insert")}` : "no target";
  byId("flow").classList.toggle("alone", Boolean(status.offline));
  fill(byId("flow"),
    !status.offline && [
      stage("actors", "Actors", actors, [figure("env_steps_per_s"), figure("frames_per_s")], phases(status, "actor_time")),
      link("env_steps_per_s"),
      stage("replay", "Replay", shards > 0 && `${shards} shard${shards > 1 ? "s" : ""}`,
        [figure("samples_per_insert", `Samples per insert, ${target}`), figure("replay_size", "Steps held")],
        el("div", "", bar(status.replay_fill), el("div", "legend",
          el("span", "", "full", el("b", "", value("replay_fill"))), el("span", "", "memory", el("b", "", value("replay_bytes")))))),
      link("samples_per_s"),
    ],
    stage("learner", "Learner", members.learner?.host, [figure("samples_per_s"), figure("learner_steps_per_s")], phases(status, "learner_time")));
}

export function bar(share) {
  return el("div", "bar", styled(el("i"), { width: `${100 * Math.min(1, share ?? 0)}%` }));
}

function phases(status, name) {
  const parts = family(status, name).map(([phase, share], place) => ({
    phase, share, colour: { "--colour": RESTING.includes(phase) ? `var(--${phase})` : `var(--phase-${place % 3})` },
  }));
  return el("div", "",
    el("div", "bar", parts.map(({ share, colour }) => styled(el("i"), { ...colour, width: `${100 * share}%` }))),
    el("div", "legend", parts.filter(({ phase, share }) => phase !== "idle" || share >= 0.005).map(({ phase, share, colour }) =>
      el("span", "", styled(el("i", "square"), colour), phase, el("b", "", show(share, "share"))))));
}
