"""Logged experience, from a .npz file or a Minari dataset, checked against the env."""

import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from qfleet_core import references, spaces
from qfleet_core.errors import UsageError
from qfleet_core.specs import ACTION_MASK, MAX_REWARD, OBSERVATION, Arrays, EnvSpec, Field, Leaf


@dataclass(frozen=True)
class Dataset:
    """A row per step, in time order, with actions counted from 0."""

    observation: Arrays
    action: np.ndarray
    reward: np.ndarray
    next_observation: Arrays
    terminated: np.ndarray
    ended: np.ndarray
    """The next row does not follow from this one: the episode ended, or the log of it did."""


def array_names(name: str) -> tuple[str, str]:
    """What a .npz calls one of the spec's fields, before and after the step."""
    plural = f"{name}s" if name == ACTION_MASK else f"observations{name.removeprefix(OBSERVATION)}"
    return plural, f"next_{plural}"


def load(path: str, spec: EnvSpec) -> Dataset:
    source = Path(path)
    if not source.exists():
        raise UsageError(f"demos.path {path} does not exist")
    return _Checker(path, _read_minari(source, spec) if source.is_dir() else _read_npz(source), spec).dataset()


def _read_npz(path: Path) -> Arrays:
    try:
        with path.open("rb") as file:
            return {name: np.asarray(member) for name, member in np.lib.npyio.NpzFile(file).items()}
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"demos.path {path} is not a .npz file of plain number arrays: {error}") from None


def _read_minari(folder: Path, spec: EnvSpec) -> Arrays:
    data = folder if (folder / "metadata.json").exists() else folder / "data"
    if not (data / "metadata.json").exists():
        raise UsageError(f"demos.path {folder} is a folder but not a Minari dataset: it has no data/metadata.json")
    try:
        import minari
    except ImportError:
        raise UsageError("reading a Minari dataset needs an extra: pip install 'qfleet[minari]'") from None
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    try:
        episodes = list(minari.MinariDataset(data).iterate_episodes())
    except Exception as error:  # Minari checks a dataset with assertions, and reads it through several libraries
        raise UsageError(f"demos.path {folder} could not be read by Minari: {references.explain(error)}") from None
    for episode in episodes:
        mask = (episode.infos or {}).get(ACTION_MASK) if spec.mask_source == "info" else None
        try:
            observed = spaces.to_arrays(spec, episode.observations, mask)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise UsageError(f"demos.path {folder}: its observations are not laid out as the env's: {error}") from None
        for name, array in observed.items():
            for array_name, rows in zip(array_names(name), (array[:-1], array[1:]), strict=True):
                parts[array_name].append(rows)
        for name in "actions", "rewards", "terminations":
            parts[name].append(getattr(episode, name))
        parts["truncations"].append(np.arange(len(episode)) == len(episode) - 1)
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}


class _Checker:
    def __init__(self, path: str, arrays: Arrays, spec: EnvSpec) -> None:
        self._path, self._arrays, self._spec = path, arrays, spec
        self._rows = len(np.atleast_1d(self._array("actions")))
        if not self._rows:
            self._refuse("it holds no steps")

    def dataset(self) -> Dataset:
        spec, first = self._spec, self._spec.first_action
        action = self._checked("actions", Field("int64"))
        outside = (action < first) | (action >= first + spec.actions)
        self._refuse_rows("actions", outside, f"is outside the env's actions, {first} to {first + spec.actions - 1}")
        action = (action - first).astype(np.int32)
        before, after = self._observations(0), self._observations(1)
        if ACTION_MASK in before:
            self._refuse_rows(
                "actions", ~before[ACTION_MASK][np.arange(self._rows), action], "is forbidden by its mask"
            )
        terminated = self._checked("terminations", Field("bool"))
        ended = terminated | self._checked("truncations", Field("bool"))
        ended[-1] = True
        for name in before:
            ended[:-1] |= _any_per_row(after[name][:-1] != before[name][1:])
        reward = self._checked("rewards", Field("float64"))
        self._refuse_rows("rewards", np.abs(reward) > MAX_REWARD, f"is beyond ±{MAX_REWARD}")
        return Dataset(before, action, reward, after, terminated, ended)

    def _observations(self, when: int) -> Arrays:
        spec = self._spec
        arrays = {leaf.name: self._leaf(array_names(leaf.name)[when], leaf) for leaf in spec.leaves}
        if spec.mask_source:
            observed = f"{OBSERVATION}/{ACTION_MASK}" if spec.mask_source == "observation" else ACTION_MASK
            name, shape = array_names(observed)[when], (self._rows, spec.actions)
            given = spec.mask_source == "observation" or any(n in self._arrays for n in array_names(ACTION_MASK))
            legal = self._checked(name, spec.fields[ACTION_MASK]) if given else np.ones(shape, bool)
            arrays[ACTION_MASK] = legal | ~legal.any(axis=1, keepdims=True)
        return arrays

    def _leaf(self, name: str, leaf: Leaf) -> np.ndarray:
        array = self._checked(name, leaf.field)
        if leaf.kind == "categories":
            offsets = array.reshape(self._rows, -1) - leaf.first_category
            self._refuse_rows(name, (offsets < 0) | (offsets >= leaf.category_counts), "is outside the env's space")
        return array

    def _array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            self._refuse(f"it has no array {name}; it has: {', '.join(self._arrays) or 'none'}")
        return self._arrays[name]

    def _checked(self, name: str, field: Field) -> np.ndarray:
        array, expected = self._array(name), (self._rows, *field.shape)
        if array.shape != expected or array.dtype.kind not in "biuf":
            self._refuse(
                f"{name} is {array.dtype} {array.shape}; the env and the other arrays call for numbers {expected}"
            )
        with np.errstate(all="ignore"):
            cast = array.astype(field.dtype, copy=False)
        if cast.dtype.kind == "f":
            self._refuse_rows(name, ~np.isfinite(cast), "is not finite")
        elif cast is not array:
            self._refuse_rows(name, cast != array, f"does not fit {field.dtype}")
        return cast

    def _refuse_rows(self, name: str, wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            row = int(_any_per_row(wrong).argmax())
            shown: Any = self._arrays[name][row]
            self._refuse(f"{name} row {row}{f' ({shown})' if shown.size <= 8 else ''} {problem}")

    def _refuse(self, problem: str) -> NoReturn:
        raise UsageError(f"demos.path {self._path}: {problem}")


def _any_per_row(flags: np.ndarray) -> np.ndarray:
    return np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))
