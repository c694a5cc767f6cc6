"""Configs from presets, files and overrides, and back to YAML."""

import difflib
import io
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import DuplicateKeyError

from qfleet import presets
from qfleet_core import references
from qfleet_core.config import Config, WrapperConfig
from qfleet_core.errors import UsageError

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


def parse(text: str | bytes, where: str) -> Any:
    """YAML 1.2, in which 1e-4 is a number and `no` is a word."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except DuplicateKeyError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{where}{line}: {str(error.problem).partition(' with value')[0]}; keep one") from None
    except (YAMLError, ValueError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        cause = " ".join(str(problem or error).split()).replace(
            "character '\\t'", "a tab; indent with spaces. It is one"
        )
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
    aliases = {"lr": "learning_rate", "discount": "gamma", "buffer_size": "capacity", "num_actors": "count"}
    same_name = [known for known in KEYS if known.rpartition(".")[2] == aliases.get(name, name)]
    if close := difflib.get_close_matches(key, same_name, 1, 0) or difflib.get_close_matches(key, KEYS, 1, 0.75):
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
        raise UsageError(f"{key} is {flat.get(key)!r}: {expected.replace('Input should', 'it should')}") from None


def _anchored(flat: Tree, directory: Path) -> Tree:
    """With `file.py:Name` references made absolute."""

    def anchor(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [anchor({"name": item} if isinstance(item, str) else item) for item in value]
        if isinstance(value, dict) and "name" in value:
            return value | {"name": anchor(value["name"])}
        return references.anchor(value, directory) if isinstance(value, str) else value

    return flat | {key: anchor(flat[key]) for key in ("env.id", "network.name", "env.wrappers") if key in flat}


def _given(source: Source) -> Tree:
    if isinstance(source, Mapping):
        return _anchored(flatten(source), Path.cwd())
    if str(source) in presets.names():
        return {"preset": str(source)}
    file = Path(source).expanduser()
    if not file.is_file() and file.suffix not in (".yaml", ".yml"):
        raise UsageError(f"{source} is neither a preset nor a file{presets.suggestion(str(source))}")
    return _anchored(flatten(read(file)), file.resolve().parent)


def load(
    source: Source,
    overrides: Mapping[str, Any] | None = None,
    default_preset: Callable[[Config], str] | None = None,
) -> Config:
    """Overrides win over the file, the file over its preset, and the preset over the defaults."""
    given = _given(source) | _anchored(flatten(overrides or {}), Path.cwd())
    if given.get("preset") is None and default_preset:
        given["preset"] = default_preset(_validate({key: v for key, v in given.items() if key.startswith("env.")}))
    base = flatten(read(presets.path(given["preset"]))) if given.get("preset") is not None else {}
    config = _validate(base | given)
    for key, reason in config.ignored_keys().items():
        if any(name == key or name.startswith(f"{key}.") for name in given):
            raise UsageError(f"{key} has no effect when {reason}; remove it")
    return config


def revise(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A run's config with some keys changed. Its keys that no longer have an effect are dropped."""
    changes = _anchored(flatten(overrides), Path.cwd())
    return load(written(_validate(flatten(written(config)) | changes)), changes)


def written(config: Config) -> Tree:
    """What a run's config.yaml holds: every key that has an effect."""
    tree = config.model_dump(mode="json")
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


def _commented(tree: Tree, model: Any) -> CommentedMap:
    commented = CommentedMap()
    for name, value in tree.items():
        field = model.model_fields[name]
        is_section = model is Config and name in SECTIONS
        commented[name] = _commented(value, field.annotation) if is_section else value
        if field.description and not (isinstance(value, dict | list) and value):
            commented.yaml_add_eol_comment(field.description, name, column=34)
    return commented
