"""One greedy episode as an MP4 or a GIF."""

import itertools
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from qfleet import outputs
from qfleet.policy import Policy, load_policy
from qfleet.storage.checkpoints import Which
from qfleet_actor.atari import AtariEnvs
from qfleet_actor.making import cause_of, global_generators_seeded, make_env, make_envs
from qfleet_core import references
from qfleet_core.errors import UsageError
from qfleet_core.records import Stream, generator
from qfleet_core.specs import ACTION_MASK, OBSERVATION

MAX_FRAMES = {".mp4": 27_000, ".gif": 1000}  # a GIF is held in memory until it is written
SMALLEST_SIDE = 256
Film = Generator[tuple[np.ndarray, float], None, None]
"""Each frame, with the frames per second to show it at."""


def record_video(
    run: str | os.PathLike[str], output: str | os.PathLike[str], *, checkpoint: Which = "latest", seed: int = 0
) -> int:
    """Film one episode, or its first 1,000 steps for a GIF, and return the number of frames."""
    outputs.require("video", "imageio", "imageio_ffmpeg")
    with outputs.replacing(output, *MAX_FRAMES) as partial:
        policy = load_policy(run, checkpoint)
        rng = generator(policy.config.seed, Stream.USER_EVALUATION, seed)
        limit = min(MAX_FRAMES[partial.suffix], policy.config.eval.max_episode_steps + 1)
        film = (_film_atari if policy.spec.frames_per_step else _film)(policy, int(rng.integers(2**31 - 1)))
        with global_generators_seeded(rng), closing(film):
            return _write(partial, itertools.islice(film, limit))


def _film(policy: Policy, seed: int) -> Film:
    config = policy.config.env
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    try:
        with make_env(config, render_mode="rgb_array") as env:
            fps = env.metadata.get("render_fps") or 30
            (observation, info), ended = env.reset(seed=seed), False
            while (frame := env.render()) is not None:
                yield np.asarray(frame), fps
                if ended:
                    return
                action = policy.act(observation, info[ACTION_MASK] if policy.spec.mask_source == "info" else None)
                observation, _, terminated, truncated, info = env.step(action)
                ended = terminated or truncated
        cause = "its render() gives None"
    except references.FAILURES as error:
        cause = cause_of(error)
    raise UsageError(f'{config.id} could not be filmed with render_mode="rgb_array": {cause}')


def _film_atari(policy: Policy, seed: int) -> Film:
    with closing(make_envs(policy.config.env, policy.spec, 1, np.random.default_rng(seed))) as envs:
        assert isinstance(envs, AtariEnvs) and policy.spec.frames_per_step
        observation = envs.reset()
        while True:
            yield envs.games[0].ale.getScreenRGB(), 60 / policy.spec.frames_per_step
            step = envs.step(np.array([policy.act(observation[OBSERVATION][0])]))
            if step.final:
                return
            observation = step.observation


def _write(file: Path, film: Iterator[tuple[np.ndarray, float]]) -> int:
    import imageio.v2 as imageio

    first, count = next(film), 0
    options: dict[str, Any] = {"duration": max(20, 1000 / first[1]), "loop": 0}  # browsers slow shorter frames
    if file.suffix == ".mp4":
        options = {"fps": first[1], "macro_block_size": 1}
    with imageio.get_writer(file, mode="I", **options) as writer:
        for frame, _ in itertools.chain([first], film):
            writer.append_data(_presentable(frame))
            count += 1
    return count


def _presentable(frame: np.ndarray) -> np.ndarray:
    """Bytes, large enough to see, with the even sides that H.264 needs."""
    if frame.dtype.kind == "f" and frame.max() <= 1:
        frame = frame * 255
    zoom = -(-SMALLEST_SIDE // max(frame.shape[:2]))
    frame = frame.astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)
    return np.pad(frame, [(0, side % 2 * (axis < 2)) for axis, side in enumerate(frame.shape)], mode="edge")
