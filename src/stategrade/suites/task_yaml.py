"""Write YAML that reads back as the same task."""

from typing import Any

import yaml

from stategrade.core.io.yaml_files import Unquoted, infer_types
from stategrade.core.io.yaml_mistakes import needs_quotes

WIDTH = 120


def dump_yaml(data: Any, flow: bool | None, width: int = WIDTH) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=width)


class _Dumper(yaml.SafeDumper):
    """Writes YAML with indented lists and without aliases."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_plain(dumper: _Dumper, value: Unquoted) -> yaml.Node:
    if ":" in value:  # inside { } it gets quotes, and would then get a tag too
        return _represent_text(dumper, str(value))
    tag = dumper.resolve(yaml.ScalarNode, value, (True, False))
    return dumper.represent_scalar(tag, str(value))


def _represent_text(dumper: _Dumper, value: str) -> yaml.Node:
    if not {"\x85", "\u2028", "\u2029"}.isdisjoint(value):  # YAML reads these as line breaks unless they are escaped
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, '"')
    looks_typed = infer_types(Unquoted(value)) != value or needs_quotes(value)
    return dumper.represent_scalar("tag:yaml.org,2002:str", value, "'" if looks_typed else None)


_Dumper.add_representer(Unquoted, _represent_plain)
_Dumper.add_representer(str, _represent_text)
