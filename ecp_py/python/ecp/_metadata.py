"""Files JSON metadata under attributes, and turns filters on it into filters on those.

An attribute has one type, and a key of JSON may have several. The first type that a key shows takes the key's own name,
and each other type takes `KEY:TYPE`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ._native import Filter

TEXT, METADATA = "page_content", "metadata"
_TYPES = ("bool", "int", "float", "text", "int[]", "text[]")
_ORDERS = {"$gt": Filter.gt, "$gte": Filter.ge, "$lt": Filter.lt, "$lte": Filter.le}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_ORDERS, "$contains", "$exists")


def _is_int64(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and -(2**63) <= value < 2**63


def _leaves(key: str, value: Any) -> Iterator[tuple[str, str, Any]]:
    """The key, the type and the value of each thing in `value` that can be filtered by."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _leaves(f"{key}.{inner}", item)
    elif isinstance(value, list):
        numbers, texts = list(filter(_is_int64, value)), [item for item in value if isinstance(item, str)]
        if numbers:
            yield key, "int[]", numbers
        if texts or not numbers:
            yield key, "text[]", texts
    elif isinstance(value, str | bool):
        yield key, "text" if isinstance(value, str) else "bool", value
    # Numbers share an attribute, so that 1 may be followed by 1.5, unless a float would lose digits.
    elif isinstance(value, float) or (_is_int64(value) and float(value) == value):
        yield key, "float", float(value)
    elif _is_int64(value):
        yield key, "int", value


def _any(filters: Iterable[Filter]) -> Filter:
    return reduce(operator.or_, list(filters) or [Filter.only([])])


def _all(filters: Iterable[Filter]) -> Filter:
    return reduce(operator.and_, list(filters) or [Filter.exclude([])])


def _listed(name: str, operand: Any) -> Iterable[Any]:
    if not isinstance(operand, list | tuple | set | frozenset):
        raise TypeError(f"{name} takes a list, not {operand!r}")
    return operand


def _types_to_meet(key: str, value: Any) -> tuple[str, ...]:
    """The types of the attributes whose values, or items, can equal `value`."""
    if isinstance(value, str | bool):
        return ("text", "text[]") if isinstance(value, str) else ("bool",)
    if isinstance(value, int | float):
        return ("float", "int", "int[]")
    raise TypeError(
        f"the filter on {key!r} takes text, a number or a bool, not {value!r}; "
        "write {'$in': [...]} for any of several values, and 'outer.inner' for a nested key"
    )


@dataclass
class Schema:
    """The type of each attribute of an index, by its name."""

    types: dict[str, str | None]

    def _name(self, key: str, kind: str) -> str:
        is_taken = key in ("", TEXT, METADATA) or key.endswith(tuple(f":{other}" for other in _TYPES))
        return key if not is_taken and self.types.get(key, kind) == kind else f"{key}:{kind}"

    def columns(self, metadatas: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
        """The attributes of new rows with this metadata, which is as `json.loads` gives it."""
        grown = Schema(dict(self.types))
        columns: dict[str, list[Any]] = {}
        for row, metadata in enumerate(metadatas):
            for key, kind, value in (leaf for item in metadata.items() for leaf in _leaves(*item)):
                name = grown._name(key, kind)
                if name not in columns:
                    grown.types[name], columns[name] = kind, [None] * len(metadatas)
                columns[name][row] = value
        return columns

    def filter(self, tests: Mapping[str, Any]) -> Filter:
        """The filter that a dict such as `{"lang": "en", "year": {"$gte": 2020}}` stands for."""
        return _all(self._entry(key, test) for key, test in tests.items())

    def _entry(self, key: str, test: Any) -> Filter:
        if key in ("$and", "$or"):
            return (_all if key == "$and" else _any)(map(self.filter, _listed(key, test)))
        if key == "$not":
            return ~self.filter(test)
        if key.startswith("$") and not isinstance(test, Mapping):
            raise ValueError(f"{key} does not join filters; use $and, $or or $not, or for a key {{'$eq': value}}")
        operators = test if isinstance(test, Mapping) and test else {"$eq": test}
        return _all(self._test(key, name, operand) for name, operand in operators.items())

    def _test(self, key: str, name: str, operand: Any) -> Filter:
        if name in ("$eq", "$ne", "$in", "$nin"):
            values = [operand] if name in ("$eq", "$ne") else _listed(name, operand)
            equal = _any(self._equal(key, value) for value in values)
            return equal if name in ("$eq", "$in") else ~equal
        if name == "$exists":
            return self._exists(key) if operand else ~self._exists(key)
        if name == "$contains":
            if not isinstance(operand, str) and not _is_int64(operand):
                raise TypeError(f"$contains takes text or an integer, not {operand!r}")
            return self._compare(key, operand, item=Filter.contains)
        if name in _ORDERS:
            return self._compare(key, operand, whole=_ORDERS[name])
        raise ValueError(f"{name!r} is not one of {', '.join(_OPERATORS)}; write a nested key as '{key}.{name}'")

    def _equal(self, key: str, value: Any) -> Filter:
        return ~self._exists(key) if value is None else self._compare(key, value, Filter.eq, Filter.contains)

    def _compare(
        self,
        key: str,
        value: Any,
        whole: Callable[[str, Any], Filter] | None = None,
        item: Callable[[str, Any], Filter] | None = None,
    ) -> Filter:
        tests = ((self._name(key, kind), item if kind.endswith("[]") else whole) for kind in _types_to_meet(key, value))
        return _any(test(name, value) for name, test in tests if test and name in self.types)

    def _exists(self, key: str) -> Filter:
        own = {self._name(key, kind) for kind in _TYPES}
        return _any(~Filter.is_null(name) for name in self.types if name in own or name.startswith(f"{key}."))
