"""The types of arguments, and the keyword options that several calls share. A keyword is known once it is here."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Sequence[Path]
Size: TypeAlias = int | str
# Written as a union, since stubtest refuses an alias of one Literal with several values.
Dtype: TypeAlias = Literal["f32"] | Literal["f16"] | Literal["bf16"]
Callback: TypeAlias = Callable[[str, int, int | None], object]
Progress: TypeAlias = bool | Literal["auto"] | Callback
# Arrays and columns come from many libraries, which share no type.
Vectors: TypeAlias = Any
Values: TypeAlias = Any


class RemoteOptions(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None
    cache: Path | None
    cache_size: Size | None


class Resources(RemoteOptions, total=False):
    threads: int | None
    memory: Size | None
    temp_dir: Path | None
    progress: Progress
    timeout: float | None


class ChangeOptions(Resources, total=False):
    auto_compact: bool


class InputOptions(TypedDict, total=False):
    dataset: str | None
    ids: Values
    attrs: Values
    ids_file: Paths | None
    skip_invalid: bool
    on_duplicate: Literal["error", "first", "last"] | None


class IndexOptions(TypedDict, total=False):
    metric: Literal["l2", "ip", "cosine", "hamming"] | None
    store: Dtype | Literal["q8", "q6", "q4"] | None
    in_place: bool
    leaf_size: int | None
    leaves: int | None
    levels: int | None
    leaders: Literal["kmeans", "random"] | None
    centroids: Vectors
    seed: int
    meta: Mapping[str, str] | None
    force: bool


class AddOptions(InputOptions, ChangeOptions, total=False):
    pass


class CreateOptions(IndexOptions, Resources, total=False):
    pass


class FaissOptions(IndexOptions, Resources, total=False):
    skip_invalid: bool
    on_duplicate: Literal["error", "first", "last"] | None


class BuildOptions(InputOptions, IndexOptions, Resources, total=False):
    pass


class SyncOptions(InputOptions, IndexOptions, ChangeOptions, total=False):
    delete: bool
    tag: str | None
