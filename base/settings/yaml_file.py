"""YAML as users save it, within stated limits."""

import re
from pathlib import Path
from typing import Any

import yaml

from chipmark.base.errors import UsageError
from chipmark.base.files import read_text, require_readable

MAX_BYTES = 64 * 1024
MAX_DEPTH = 10
MAX_ALIASES = 100
MAX_VALUES = 20_000  # after aliases are expanded


# libyaml takes a tab wherever YAML allows one. PyYAML's own parser takes none.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# The likely cause of a syntax error, by what stands in its line or in the one above.
HINTS = {
    r"^ *\t": "indent with spaces, not with a TAB",
    r"^```": "remove the lines with ```",
    "\xa0": "replace the no-break space with a plain one",
    r"(^|[\s\[,])\*": "quote a pattern that starts with *",
}


def read_yaml(path: Path) -> dict[str, Any]:
    """A file's mapping. Scalars stay text, so that `010` or `on` reach a variable as typed."""
    data = read_text(path, MAX_BYTES)
    try:
        _check_limits(data, path)
        root = yaml.compose(data, Loader=_LOADER)
    except yaml.MarkedYAMLError as error:
        at = error.problem_mark.line if error.problem_mark else 0
        near = "\n".join(data.split("\n")[max(at - 1, 0) : at + 1])
        hints = (f" ({hint})" for pattern, hint in HINTS.items() if re.search(pattern, near, re.M))
        raise UsageError(f"{path}: line {at + 1}: {error.problem}{next(hints, '')}") from None
    except yaml.YAMLError:
        raise UsageError(f"{path}: not text: it holds a control character") from None
    values = _Converter(path).convert(root, 0) if root else ""
    if values and not isinstance(values, dict):
        raise UsageError(f"{path}: expected lines of `key: value`")
    return values or {}


def _check_limits(data: str, path: Path) -> None:
    depth = aliases = 0
    for event in yaml.parse(data, Loader=_LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > MAX_DEPTH:
            raise UsageError(f"{path}: nested deeper than the limit of {MAX_DEPTH}")
        if aliases > MAX_ALIASES:
            raise UsageError(f"{path}: more aliases than the limit of {MAX_ALIASES}")


class _Converter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.values = 0

    def convert(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise UsageError(
                f"{self.path}: aliases expand past the limit of {MAX_VALUES:,} values "
                f"or {MAX_DEPTH} levels"
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, depth + 1) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return require_readable(node.value, f"{self.path}: line {node.start_mark.line + 1}")
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            where = f"{self.path}: line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise UsageError(f"{where}: a key must be a name")
            if key.value in mapping:
                raise UsageError(f"{where}: duplicate key {key.value!r}")
            mapping[key.value] = self.convert(value, depth + 1)
        merged = mapping.pop("<<", {})
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise UsageError(f"{self.path}: `<<` takes a mapping")
            mapping = {**defaults, **mapping}
        return mapping


def lower_keys(values: Any, where: str) -> dict[str, Any]:
    """A mapping whose keys may be in any letter case."""
    if not isinstance(values, dict):
        if values in ("", "~", "null", None):
            return {}
        raise UsageError(f"{where}: expected `key: value` pairs, not {str(values)[:60]!r}")
    lowered: dict[str, Any] = {}
    for key, value in values.items():
        if key.strip().lower() in lowered:
            raise UsageError(f"{where}: duplicate key {key!r}")
        lowered[key.strip().lower()] = value
    return lowered
