"""A person at the terminal as a demonstrator. Each key is one step, and a held key repeats."""

import os
import string
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from qfleet_actor.making import make_env
from qfleet_core.config import Config
from qfleet_core.errors import UsageError
from qfleet_core.specs import ACTION_MASK, EnvSpec

KEYS = string.digits + string.ascii_lowercase
ESCAPE = "\x1b"
DARKEST, GREYS = 232, 24  # of a terminal's 256 colours


class Keyboard:
    def __init__(self, spec: EnvSpec) -> None:
        if spec.actions > len(KEYS):
            raise UsageError(f"the env has {spec.actions} actions, and the keyboard has keys for {len(KEYS)}")
        if not sys.stdin.isatty():
            raise UsageError("--keyboard needs a terminal")
        self._spec = spec

    def reset(self) -> None:
        print(f"A new episode. Keys 0 to {KEYS[self._spec.actions - 1]} act; Esc saves and ends.", file=sys.stderr)

    def act(self, observation: Any, mask: Any = None) -> int | None:
        legal = observation[ACTION_MASK] if self._spec.mask_source == "observation" else mask
        keys = [key for index, key in enumerate(KEYS[: self._spec.actions]) if legal is None or legal[index]]
        keys = keys or list(KEYS[: self._spec.actions])
        shown = _picture(observation[-1]) if self._spec.frames_per_step else observation
        print(f"{shown}  [{''.join(keys)}]", file=sys.stderr, flush=True)
        try:
            while (key := os.read(0, 1).decode("latin-1") or ESCAPE) not in (*keys, ESCAPE):
                pass
        except KeyboardInterrupt:
            return None
        return None if key == ESCAPE else KEYS.index(key) + self._spec.first_action


@contextmanager
def single_keys() -> Iterator[None]:
    """Keys arrive as they are pressed, without Enter and without echo."""
    saved = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, saved)


def with_window(config: Config) -> Config:
    """The config with the env's own window turned on, if it has one."""
    with make_env(config.env) as env:
        window = {"render_mode": "human"} if "human" in env.metadata.get("render_modes", ()) else {}
    return config.model_copy(update={"env": config.env.model_copy(update={"kwargs": config.env.kwargs | window})})


def _picture(frame: np.ndarray) -> str:
    """A grey frame, two pixels to a character, drawn from the top of a cleared screen."""
    colours = DARKEST + frame.astype(int) * GREYS // 256
    rows = (zip(upper, lower, strict=True) for upper, lower in zip(colours[::2], colours[1::2], strict=False))
    lines = ("".join(f"{ESCAPE}[38;5;{top};48;5;{bottom}m▀" for top, bottom in row) + f"{ESCAPE}[0m" for row in rows)
    return f"{ESCAPE}[H{ESCAPE}[J" + "\n".join(lines)
