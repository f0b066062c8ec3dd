"""Reads the `attrs=` of `create` and of `update`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set

from ._types import Values


def declared(attrs: Mapping[str, str] | Iterable[str] | None) -> list[str]:
    """Each attribute as "NAME:TYPE"."""
    if not isinstance(attrs, Mapping):
        return [attrs] if isinstance(attrs, str) else list(attrs or ())
    for name, kind in attrs.items():
        if not isinstance(name, str) or not isinstance(kind, str) or ":" in kind:
            raise TypeError(f'attrs must map names to types, as in {{"year": "int"}}, but has {name!r}: {kind!r}')
    return [f"{name}:{kind}" for name, kind in attrs.items()]


def _is_many(values: Values) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes) and getattr(values, "ndim", 1) > 0


def _is_one_each(values: Values, kind: str | None, ids: Values) -> bool:
    """Whether `values` hold a value for each id, and not one for all the rows, which may itself be a list."""
    if not _is_many(values) or isinstance(values, Set | Mapping):
        return False
    if kind is not None and not kind.endswith("[]"):
        return True
    if kind is None and _is_many(ids):
        return True
    return any(map(_is_many, values)) or (len(values) > 0 and all(value is None for value in values))


def assignments(attrs: Values, kinds: Mapping[str, str | None], ids: Values) -> list[tuple[str, Values, bool]]:
    """Each attribute's name, what it is to be, and whether that is a value for each id."""
    names: Values = getattr(attrs, "column_names", None) or getattr(attrs, "columns", attrs)
    if names is attrs and not isinstance(attrs, Mapping):
        raise TypeError('attrs must map names to values, as in {"lang": "de"}')
    found = []
    for name in names:
        values = attrs[name]
        values = list(values) if _is_many(values) and not hasattr(values, "__len__") else values
        each = names is not attrs or _is_one_each(values, kinds.get(name), ids)
        if each and isinstance(ids, Set):
            raise TypeError(f"the values of {name!r} must follow the order of the ids, and a set has none; give a list")
        found.append((name, values, each))
    return found
