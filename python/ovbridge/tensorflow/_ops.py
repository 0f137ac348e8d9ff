"""One op of a program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ovbridge.tensorflow._eager import Eager, execute

type Value = int  # A tensor of a program. Its inputs come first.


@dataclass(eq=False)
class Op:
    type: str
    name: str  # Unique in its program.
    inputs: list[Value]
    outputs: list[Value]
    attributes: Mapping[str, Any]  # AttrValue protos, with defaults filled in.
    stateful: bool = False

    def __getitem__(self, attribute: str) -> Any:
        return _plain(self.attributes[attribute])

    @cached_property
    def _eager_attributes(self) -> tuple[object, ...]:
        return tuple(item for name in self.attributes for item in (name, self[name]))

    def run(self, inputs: Sequence[Eager]) -> list[Eager]:
        return execute(self.type, inputs, self._eager_attributes, len(self.outputs))


def _plain(attribute: Any) -> Any:
    """An attribute as eager execution takes it."""

    def convert(kind: str, value: Any) -> Any:
        if kind == "shape":
            return None if value.unknown_rank else [dim.size for dim in value.dim]
        return value.name if kind == "func" else value

    kind = attribute.WhichOneof("value")
    if kind != "list":
        return convert(kind, getattr(attribute, kind))
    return [convert(field.name, item) for field, items in attribute.list.ListFields() for item in items]
