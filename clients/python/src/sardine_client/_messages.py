"""Writes Python values into protobuf messages. An error names the field that caused it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ._tensors import write_tensor


def fill(message: Any, values: Mapping[str, Any], path: str = "") -> None:
    """Leaves a field unset if its value is None."""
    for name, value in values.items():
        field = message.DESCRIPTOR.fields_by_name.get(name)
        if field is None:
            raise TypeError(f"{path}{name} is not a known field")
        if value is None:
            continue
        try:
            parts = _write(message, field, value)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{path}{name}: {error}") from None
        for index, part, part_values in parts:
            fill(part, part_values, f"{path}{name}{index}.")


def listed(value: Any) -> list[Any]:
    """Refuses what can be iterated but is one thing, such as a text in place of a list of them."""
    if isinstance(value, np.ndarray):
        value = list(value)
    if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__iter__"):
        raise TypeError(f"must be a list, not {type(value).__name__}")
    return list(value)


def mapped(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"expected a dict, not {type(value).__name__}")
    return value


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def json_object(name: str, value: Any) -> str:
    with blaming(name):
        return json.dumps(dict(mapped(value)))


def _write(message: Any, field: Any, value: Any) -> list[tuple[str, Any, Mapping[str, Any]]]:
    """Returns the messages inside the field, each with its index and the values still to write."""
    target = getattr(message, field.name)
    if hasattr(target, "add"):  # A list of messages.
        return [(f"[{i}]", target.add(), mapped(item)) for i, item in enumerate(listed(value))]
    if hasattr(target, "extend"):
        target.extend(value.tolist() if isinstance(value, np.ndarray) else listed(value))
    elif isinstance(target, Mapping):
        for key, item in mapped(value).items():
            getattr(message, field.name)[key] = item
    elif field.enum_type is not None:
        setattr(message, field.name, _enum_number(field.enum_type, value))
    elif field.message_type is None:
        setattr(message, field.name, value.item() if isinstance(value, np.generic) else value)
    elif field.message_type.name == "Tensor":
        write_tensor(target, value)
    else:
        target.SetInParent()
        return [("", target, mapped(value))]
    return []


def _enum_number(enum: Any, name: Any) -> int:
    """CAUSAL_TOP_LEFT goes by "top_left"."""
    numbers: dict[str, int] = {
        value.name.removeprefix(f"{enum.name.upper()}_").lower(): value.number
        for value in enum.values
    }
    numbers.pop("unspecified", None)
    if name not in numbers:
        raise ValueError(f"must be one of {', '.join(numbers)}, not {name!r}")
    return numbers[name]
