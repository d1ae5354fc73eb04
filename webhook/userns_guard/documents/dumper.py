"""Writes YAML that kubectl, and so our own reader, reads back as it was."""

from datetime import date

import msgspec
import yaml

from userns_guard.documents.scalars import resolve


def to_yaml(data: object) -> str:
    builtins = msgspec.to_builtins(data, builtin_types=[date])
    return yaml.dump(builtins, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """PyYAML would leave `n` and `1e5` bare, which kubectl does not read as text."""
        style = "|" if "\n" in text else None if isinstance(resolve(text), str) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
