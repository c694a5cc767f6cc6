"""Rewrites the tables of settings in a Markdown page: `python -m qfleet.config_docs docs/configuration.md`."""

import json
import sys
from pathlib import Path
from typing import Any

from qfleet.settings import KEYS
from qfleet_core.config import Config

MARKER = "<!-- The rest is written by: python -m qfleet.config_docs docs/configuration.md -->"
BOUNDS = {"minimum": "≥", "ge": "≥", "exclusiveMinimum": ">", "gt": ">", "maximum": "≤", "le": "≤"} | {
    "exclusiveMaximum": "<",
    "lt": "<",
}
TYPES = {"integer": "whole number", "string": "text", "boolean": "true, false", "array": "list", "object": "mapping"}


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", ".join(map(_values, schema["anyOf"]))
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return ", ".join(map(str, choices))
    bounds = " and ".join(f"{sign} {schema[name]:.10g}" for name, sign in BOUNDS.items() if name in schema)
    return f"{TYPES.get(schema['type'], schema['type'])} {bounds}".strip()


def _row(key: str) -> str:
    *sections, name = key.split(".")
    model: Any = Config.model_fields[sections[0]].annotation if sections else Config
    field = model.model_fields[name]
    default = "required" if field.is_required() else "`" + json.dumps(field.default).strip('"') + "`"
    meaning = " ".join((field.description or "").split()).replace("|", "\\|").replace("*", "\\*")
    return f"| `{key}` | {default} | {_values(model.model_json_schema()['properties'][name])} | {meaning} |"


def refreshed(page: str) -> str:
    sections: dict[str, list[str]] = {}
    for key in KEYS:
        sections.setdefault(key.rpartition(".")[0] or "Top level", []).append(_row(key))
    head = "| Key | Default | Values | Meaning |\n|---|---|---|---|"
    tables = ("\n".join([f"### {section}\n", head, *rows]) for section, rows in sections.items())
    return "\n\n".join([page.partition(MARKER)[0] + MARKER, *tables]) + "\n"


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(refreshed(file.read_text(encoding="utf-8")), encoding="utf-8")
