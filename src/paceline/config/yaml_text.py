"""Parse YAML into plain values with their line numbers, and write values as YAML."""

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from paceline import notices
from paceline.charsets import describe_encoding, guess_encoding, is_utf8
from paceline.config.user_config import Key, UserConfig, Values, to_dotted_key
from paceline.errors import PacelineError

MAX_BYTES = 4_000_000
MAX_DEPTH = 32
MAX_VALUES = 200_000  # Values are counted with aliases expanded.


def decode(content: bytes, name: str) -> str:
    """Return a config file's text, with a warning if it is not UTF-8."""
    if len(content) > MAX_BYTES:
        raise PacelineError(f"{name}: a config may hold {MAX_BYTES:,} bytes at most. Is this a data file?")
    encoding = "utf-8-sig" if is_utf8(content) else guess_encoding(content)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise PacelineError(f"{name}:{line}: this is not UTF-8 text. Save the config as UTF-8.") from None
    if not encoding.startswith("utf-8"):
        notices.warn(
            f"{name}: not UTF-8, so it was {describe_encoding(encoding, text)}. If that is wrong, "
            "save it as UTF-8."
        )
    return text


def parse(text: str, name: str, at: Key = ()) -> tuple[Any, UserConfig]:
    """Return a YAML text's value, and a `UserConfig` that holds each key's location and each scalar's text.

    An override gives its key as `at`, under which the text is then nested. Its locations have no line number.
    """
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, which YAML forbids
    converter = _Converter(name, numbered=not at)
    try:
        node = YAML(typ="safe", pure=True).compose(text)
        return (None if node is None else converter.convert(node, at)), converter.notes
    except MarkedYAMLError as error:
        place = converter.place(error.problem_mark or error.context_mark)
        hint = "Indent with spaces." if "'\\t'" in str(error.problem) else "Check the indents and quotes."
        raise PacelineError(f"{place}: this is not valid YAML: {error.problem}. {hint}") from None
    except (YAMLError, ValueError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise PacelineError(f"{name}: this is not valid YAML: {cause}. Is this a config?") from None
    except RecursionError:
        raise PacelineError(f"{name}: settings may be nested {MAX_DEPTH} deep at most.") from None


def dump(values: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 4096
    yaml.representer.ignore_aliases = lambda _: True
    text = io.StringIO()
    yaml.dump(values, text)
    return text.getvalue()


class _Converter:
    """Convert YAML nodes directly, so that keys stay text (`07` is not 7) and alias expansion is bounded."""

    def __init__(self, name: str, numbered: bool) -> None:
        self.name, self.numbered = name, numbered
        self.notes = UserConfig()
        self.values_seen = 0

    def place(self, mark: Any) -> str:
        """Return the file name and line of a YAML mark, for error messages."""
        return f"{self.name}:{mark.line + 1}" if self.numbered and mark else self.name

    def convert(self, node: Node, key: Key, depth: int = 0) -> Any:
        """Return a node's plain value, and record its locations and scalar texts in `notes`."""
        self.values_seen += 1
        if depth > MAX_DEPTH or self.values_seen > MAX_VALUES:
            raise PacelineError(
                f"{self.place(node.start_mark)}: a config may hold {MAX_VALUES:,} values, nested "
                f"{MAX_DEPTH} deep, with its aliases expanded. Write the settings out."
            )
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python" in str(node.tag):
            raise PacelineError(f"{self.place(node.start_mark)}: YAML tags are not read. Remove {node.tag}.")
        if isinstance(node, ScalarNode):
            self.notes.spellings[key] = node.value
            return _convert_scalar(node)
        if isinstance(node, MappingNode):
            return self._convert_mapping(node, key, depth)
        return [self.convert(item, (*key, str(i)), depth + 1) for i, item in enumerate(node.value)]

    def _convert_mapping(self, node: MappingNode, key: Key, depth: int) -> Values:
        """Return a mapping node as a dict, applying `<<` merges and rejecting duplicate keys."""
        inherited: Values = {}
        explicit: Values = {}
        for name_node, value_node in node.value:
            place = self.place(name_node.start_mark)
            if not isinstance(name_node, ScalarNode):
                raise PacelineError(f"{place}: a key must be plain text. Put it in quotes.")
            name = name_node.value
            if str(name_node.tag).endswith(":merge"):
                for base in [value_node] if isinstance(value_node, MappingNode) else value_node.value:
                    if not isinstance(base, MappingNode):
                        raise PacelineError(f'{place}: "<<" takes a section. Point it at one.')
                    inherited = self.convert(base, key, depth + 1) | inherited
            elif name in explicit:
                raise PacelineError(f'{place}: key "{to_dotted_key((*key, name))}" is given twice. Keep one.')
            else:
                self.notes.places[(*key, name)] = place
                explicit[name] = self.convert(value_node, (*key, name), depth + 1)
        return inherited | explicit


def _convert_scalar(node: ScalarNode) -> Any:
    kind, text = str(node.tag).rpartition(":")[2], node.value
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() in ("true", "yes", "on", "y")
    try:
        if kind == "int":
            return int(text, 0) if text.lstrip("+-")[:2] in ("0x", "0o", "0b") else int(text)
        if kind == "float":
            return float(text)
    except ValueError:
        pass  # A value such as .nan stays text, since no setting accepts it.
    return text
