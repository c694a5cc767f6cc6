"""A status laid out to fit a terminal of 80 by 24."""

from collections.abc import Iterator, Sequence

from rich.console import Group
from rich.table import Table
from rich.text import Text

from qfleet.monitoring import metrics
from qfleet.monitoring.numbers import Unit, counted, show
from qfleet.monitoring.terminal import Status, printable, reading
from qfleet.storage.rundir import LIVE_STATES

STATE_COLOURS = {"running": "green", "finished": "green", "starting": "yellow", "failed": "red", "lost": "red"}
PHASE_COLOURS = ("blue", "cyan", "magenta")
SPARKS = "▁▂▃▄▅▆▇█"
PROBLEMS_SHOWN = 2
Line = tuple[str, Text]


def screen(name: str, status: Status, width: int) -> Group:
    state, live = status["state"], status["state"] in LIVE_STATES
    title = Text.assemble(
        (printable(name), "bold"),
        "  ",
        (state, f"bold {STATE_COLOURS.get(state, 'default')}"),
        f"  {reading(status, 'seconds')}  ",
        (printable(status.get("env", "").rpartition("/")[2]), "dim"),
        no_wrap=True,
        overflow="ellipsis",
    )
    notes = [(status.get("reason"), "red" if state == "failed" else ""), (status.get("advice"), "bold")]
    notes += [(f"! {problem}", "yellow") for problem in status.get("problems", ())[:PROBLEMS_SHOWN] if live]
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column()
    bar_width = max(8, min(30, width - 64))
    for lines in _flow(status, bar_width), _learning(status), _members(status) if live else ():
        if listed := list(lines):
            grid.add_row()
        for label, text in listed:
            grid.add_row(label, text)
    return Group(title, *(Text(printable(note), style) for note, style in notes if note), grid)


def _figures(status: Status, **words: str) -> Text:
    """Each known metric's value, in bold, in the place of the {} of its words."""
    parts = [
        Text.assemble(before, (reading(status, name), "bold"), after)
        for name, phrase in words.items()
        for before, _, after in [phrase.partition("{}")]
        if status.get(name) is not None
    ]
    return Text("  ").join(parts)


def _flow(status: Status, bar_width: int) -> Iterator[Line]:
    live, progress = status["state"] in LIVE_STATES, status.get("progress")
    done = round((progress or 0) * bar_width)
    bar = Text.assemble(("━" * done, "green"), ("─" * (bar_width - done), "dim"), "  ") if progress else Text()
    left = {"seconds_left": "at most {} left" if status.get("stop_eval_return") else "{} left"} if live else {}
    yield "Progress", bar + _figures(status, progress="{}", env_steps="{} steps", learner_steps="{} updates", **left)
    if not status.get("offline"):
        count = (
            {"actors_alive": "{} alive", "actors_wanted": "{} wanted", "actors_pending": "{} pending"} if live else {}
        )
        yield "Actors", _figures(status, env_steps_per_s="{} steps/s", frames_per_s="{} frames/s", **count)
        yield from _time(status, "actor_time", bar_width)
        held = {"replay_size": "{} steps", "replay_fill": "{} full", "replay_bytes": "{}"}
        ratios = {"samples_per_insert": "{} samples per insert", "target_samples_per_insert": "target {}"}
        yield "↓ Replay", _figures(status, **held, **ratios)
    yield "↓ Learner", _figures(status, samples_per_s="{} samples/s", learner_steps_per_s="{} updates/s")
    yield from _time(status, "learner_time", bar_width)


def _time(status: Status, name: str, bar_width: int) -> Iterator[Line]:
    shares = metrics.BY_NAME[name].values(status)
    bar, legend, reached = Text(), Text(), 0.0
    for place, (phase, share) in enumerate(shares.items()):
        resting = phase in ("waiting", "idle")
        style = "dim" if resting else PHASE_COLOURS[place % len(PHASE_COLOURS)]
        reached += share
        bar.append("░█"[not resting] * (round(reached * bar_width) - len(bar)), style)
        if share >= 0.005:
            legend.append(f"  {phase} {share:.0%}", style)
    if shares:
        yield "", bar + legend


def _learning(status: Status) -> Iterator[Line]:
    returns = _figures(status, eval_return="{} greedy", best_return="{} best", episode_return="{} exploring")
    lines = {
        "Return": returns + Text(_sparkline(status.get("eval_trend", ())), "green"),
        "Value": _figures(status, predicted_return="{} predicted", realised_return="{} realised"),
        "Updates": _figures(status, loss="loss {}", q="Q {}", td_error="TD error {}", grad_norm="gradient norm {}"),
        "Logged": Text(
            "  ".join(f"{printable(key)} {show(mean)}" for key, mean in metrics.BY_NAME["info"].values(status).items())
        ),
    }
    return ((label, text) for label, text in lines.items() if text)


def _sparkline(values: Sequence[float]) -> str:
    if len(values) < 2:
        return ""
    low, spread = min(values), max(values) - min(values) or 1.0
    return "  " + "".join(SPARKS[round((value - low) / spread * (len(SPARKS) - 1))] for value in values)


def _members(status: Status) -> Iterator[Line]:
    if actors := status["actors"]:
        actor = min(actors, key=lambda actor: (not actor["stale"], actor["env_steps_per_s"] or 0))
        pace = "stale" if actor["stale"] else f"{show(actor['env_steps_per_s'])} steps/s"
        details = f"epsilon {show(actor['epsilon'])}  lag {show(actor['policy_lag'])}  restarts {actor['restarts']}"
        yield "Slowest", Text(f"{actor['name']}  {pace}  {details}")
    if nodes := status.get("nodes"):

        def use(used: str, limit: str, unit: Unit) -> str:
            totals = [sum(node[key] or 0 for node in nodes) for key in (used, limit)]
            return " of ".join(show(total, unit) for total in totals if total) or "-"

        gpu = f"  GPU {use('gpu_bytes', 'gpu_total_bytes', 'bytes')}" if any(n["gpu_bytes"] for n in nodes) else ""
        gpu += "".join(f", {show(n['gpu_busy'], 'share')} busy" for n in nodes if n.get("gpu_busy") is not None)
        cores, memory = use("cores_used", "cores", "number"), use("memory_bytes", "total_memory_bytes", "bytes")
        yield counted(len(nodes), "node"), Text(f"cores {cores}  memory {memory}{gpu}")
    if url := status.get("dashboard_url"):
        yield "Dashboard", Text(printable(url))
