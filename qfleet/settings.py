"""Configs from presets, files and overrides, and back to YAML."""

import datetime
import difflib
import io
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.reader import ReaderError

from qfleet import presets
from qfleet.storage.rundir import write_atomically
from qfleet_core import references
from qfleet_core.config import Config, WrapperConfig
from qfleet_core.errors import UsageError
from qfleet_core.paths import user_path

MAX_FILE_BYTES = 1 << 20
Source = str | os.PathLike[str] | Mapping[str, Any]
Tree = dict[str, Any]


def _keys(model: type[BaseModel], prefix: str = "") -> Iterable[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


KEYS = tuple(_keys(Config))
SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}
OPEN_KEYS = "env.kwargs", "network.kwargs"
CODE_KEYS = "env.id", "network.name", "env.wrappers"
OTHER_NAMES = {
    "lr": "learning_rate",
    "discount": "gamma",
    "buffer_size": "capacity",
    "learning_starts": "min_size",
    "num_actors": "count",
    "total_timesteps": "stop.env_steps",
    "steps": "stop.env_steps",
    "name": "id",
}


class _Constructor(SafeConstructor):
    def construct_number(self, node: Any) -> float:
        """1e6 is a whole number, as it is to whoever typed it: their env may count with it."""
        number = self.construct_yaml_float(node)
        return int(number) if re.fullmatch(r"[-+]?\d+[eE]\+?\d+", node.value) and abs(number) < 1e16 else number


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_number)


def parse(text: str | bytes, where: str) -> Any:
    """YAML 1.2, in which 1e-4 is a number and `no` is a word."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return yaml.load(text)
    except DuplicateKeyError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{where}{line}: {str(error.problem).partition(' with value')[0]}; keep one") from None
    except (YAMLError, ValueError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        cause = " ".join(str(problem or error).split())
        if "'\\t'" in cause:
            cause = "it has a tab; use spaces"
        elif mark and "\N{NO-BREAK SPACE}" in (mark.buffer or ""):
            cause += "; it holds no-break spaces, as text from a web page may, so retype those"
        elif isinstance(error, ReaderError):
            cause = f"it is not UTF-8 text at byte {error.position}; save it as UTF-8"
        raise UsageError(f"{where}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {cause}") from None


def read(file: Path) -> Tree:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{file} is larger than a config file may be, {MAX_FILE_BYTES >> 20} MiB")
        tree = parse(file.read_bytes(), str(file))
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    if not isinstance(tree, dict | None):
        raise UsageError(f"{file} should hold `key: value` lines, such as `env: {{id: CartPole-v1}}`")
    return tree or {}


def parse_overrides(arguments: Iterable[str]) -> Tree:
    overrides: Tree = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not text:
            raise UsageError(f"{argument!r} is not key=value, such as actors.count=4")
        if key in overrides:
            raise UsageError(f"{key} is given twice; keep one")
        overrides[key] = parse(text, key)
    return overrides


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    """`section.key` to value. Keys may already be dotted. Each entry of a `kwargs` is a key of its own."""
    if not isinstance(tree, Mapping):
        raise UsageError(f'expected settings as a mapping, such as {{"actors.count": 4}}, and got {tree!r}')
    flat: Tree = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if key in SECTIONS or key in OPEN_KEYS:
            if not isinstance(value, Mapping | None):
                example = next((known for known in KEYS if known.startswith(f"{key}.")), f"{key}.NAME")
                raise UsageError(f"{key} holds keys, not the value {value!r}; did you mean {example}?")
            entries = flatten(value or {}, f"{key}.")
        elif key in KEYS or key.startswith(tuple(f"{open_key}." for open_key in OPEN_KEYS)):
            entries = {key: value}
        else:
            inner = [f"{key}.{part}" for part in value] if isinstance(value, Mapping) else []
            raise UsageError(f"there is no setting {key}{_suggestion(inner[0] if inner else key)}")
        if twice := flat.keys() & entries.keys():
            raise UsageError(f"{min(twice)} is given twice; keep one")
        flat |= entries
    return flat


def _suggestion(key: str) -> str:
    section, _, name = key.rpartition(".")
    meant = name.lower().replace("-", "_"), OTHER_NAMES.get(name.lower())
    same_name = [known for known in KEYS if known in meant or known.rpartition(".")[2] in meant]
    if close := difflib.get_close_matches(key, same_name, 1, 0) or difflib.get_close_matches(key, KEYS, 1, 0.75):
        return f"; did you mean {close[0]}?"
    if not section and (close := difflib.get_close_matches(key.lower(), SECTIONS, 1)):
        return f"; did you mean {close[0]}?"
    beside = [known.partition(".")[2] for known in KEYS if known.startswith(f"{section}.")]
    return f"; {section} has: {', '.join(beside)}" if beside else "; `qfleet presets classic` lists every setting"


def _nest(flat: Tree) -> Tree:
    tree: Tree = {}
    for key, value in flat.items():
        *sections, name = key.split(".", 2)
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return tree


def _validate(flat: Tree) -> Config:
    if "env.id" not in flat:
        raise UsageError("env.id is required: a Gymnasium id such as CartPole-v1, or file.py:Class")
    try:
        return Config.model_validate(_nest(flat))
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise UsageError(first["msg"].removeprefix("Value error, ")) from None
        key = next(key for depth in (2, 1) if (key := ".".join(map(str, first["loc"][:depth]))) in KEYS)
        causes = [cause["msg"] for cause in error.errors() if cause["loc"][:2] == first["loc"][:2]]
        expected = ", or ".join(dict.fromkeys(cause.removeprefix("Value error, ") for cause in causes))
        if key == "env.wrappers":
            expected = f"expected a list of entries with {' and '.join(WrapperConfig.model_fields)}"
        elif str(flat.get(key)).lower() == "none" and isinstance(flat[key], str):
            expected += "; for no value, write null"
        expected = expected.replace("Input should", "it should").replace("a valid tuple", "a list in [ ]")
        raise UsageError(f"{key} is {flat.get(key)!r}: {expected}") from None


def _plain(key: str, value: Any) -> Any:
    """The value as it will be once it has been written to config.yaml and a checkpoint, and read back."""
    if isinstance(value, Mapping):
        if odd := [name for name in value if not isinstance(name, str)]:
            raise UsageError(f"{key} has the key {odd[0]!r}, and keys are kept as text; quote it, or give a list")
        return {name: _plain(f"{key}.{name}", item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(key, item) for item in value]
    if isinstance(value, os.PathLike | datetime.date):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return _plain(key, value.tolist())
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise UsageError(f"{key} is a {type(value).__name__}, which config.yaml cannot hold; give numbers, text and lists")


def _anchored(flat: Tree, directory: Path, reference: Callable[[Any], str] | None = None) -> Tree:
    """Plain values, with every path made absolute, and with references in place of classes."""

    def anchor(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [anchor(item if isinstance(item, Mapping) else {"name": item}) for item in value]
        if isinstance(value, Mapping) and "name" in value:
            return {**value, "name": anchor(value["name"])}
        if isinstance(value, str):
            return references.anchor(value, directory)
        return reference(value) if reference and callable(value) else value

    flat = {key: _plain(key, anchor(value) if key in CODE_KEYS else value) for key, value in flat.items()}
    if isinstance(demos := flat.get("demos.path"), str) and demos:
        flat["demos.path"] = str((directory / user_path(demos)).resolve())
    return flat


def given(
    source: Source, overrides: Mapping[str, Any] | None = None, reference: Callable[[Any], str] | None = None
) -> Tree:
    """What the user set, as `section.key` to value. `reference` names the classes among the values."""
    if isinstance(source, Mapping):
        base = _anchored(flatten(source), Path.cwd(), reference)
    elif str(source) in presets.names():
        base = {"preset": str(source)}
    elif (file := user_path(source)).is_file() or file.suffix in (".yaml", ".yml"):
        base = _anchored(flatten(read(file)), file.resolve().parent)
    else:
        advice = presets.suggestion(str(source))
        if re.search(r"-v\d+$|:", str(source)):
            advice = f"; for an env, write: classic env.id={str(source).removeprefix('env.id=')}"
        raise UsageError(f"{source} is neither a preset nor a file{advice}")
    return base | _anchored(flatten(overrides or {}), Path.cwd(), reference)


def load(
    source: Source,
    overrides: Mapping[str, Any] | None = None,
    default_preset: Callable[[Config], str] | None = None,
) -> Config:
    """Overrides win over the file, the file over its preset, and the preset over the defaults."""
    chosen = given(source, overrides)
    if chosen.get("preset") is None and default_preset:
        chosen["preset"] = default_preset(_validate({key: v for key, v in chosen.items() if key.startswith("env.")}))
    base = flatten(read(presets.path(chosen["preset"]))) if chosen.get("preset") is not None else {}
    config = _validate(base | chosen)
    if config.demos.pretrain_steps or config.demos.pretrain_return is not None:
        # Random play would throw away what pretraining is for.
        config = _validate(base | {"exploration.start": config.exploration.end} | chosen)
    for key, reason in config.ignored_keys().items():
        if any(name == key or name.startswith(f"{key}.") for name in chosen):
            raise UsageError(f"{key} has no effect when {reason}; remove it")
    return config


def revise(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A run's config with some keys changed. Its keys that no longer have an effect are dropped."""
    changes = _anchored(flatten(overrides), Path.cwd())
    if changes.get("preset", config.preset) != config.preset:
        raise UsageError("preset has no effect on a run that has started; give the settings to change one by one")
    return load(written(_validate(flatten(written(config)) | changes)), changes)


def written(config: Config) -> Tree:
    """What a run's config.yaml holds: every key that has an effect."""
    tree = _plain("config", config.model_dump())
    for key in config.ignored_keys():
        section, _, name = key.partition(".")
        del tree[section][name]
    return tree


def round_trip_yaml() -> YAML:
    """Keeps comments and order."""
    yaml = YAML()
    yaml.width = 4096
    yaml.representer.add_representer(type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null"))
    yaml.representer.add_representer(list, lambda r, items: r.represent_sequence("tag:yaml.org,2002:seq", items, True))
    return yaml


def to_yaml(config: Config) -> str:
    """Each key has its description beside it."""
    round_trip_yaml().dump(_commented(written(config), Config), text := io.StringIO())
    return text.getvalue()


def template(preset: str) -> str:
    """A file to start from. exploration.start is left unset, since its default depends on other settings."""
    return to_yaml(load(preset)).replace("\n  start:", "\n  # start:")


def save(config: Config, file: Path) -> None:
    """Code inside the file's own folder is named relative to it, so that the folder can be moved or copied."""
    write_atomically(file, to_yaml(config.with_references(lambda name: name.removeprefix(f"{file.parent}/"))).encode())


def _commented(tree: Tree, model: Any) -> CommentedMap:
    commented = CommentedMap()
    for name, value in tree.items():
        field = model.model_fields[name]
        is_section = model is Config and name in SECTIONS
        commented[name] = _commented(value, field.annotation) if is_section else value
        if field.description and not (isinstance(value, dict | list) and value):
            commented.yaml_add_eol_comment(field.description, name, column=34)
    return commented
