"""Make glosses.parquet: the commonest senses of WordNet's commonest words, embedded by all-MiniLM-L6-v2.

Usage: make_glosses.py WORDNET_DICT_FOLDER

Needs: pip install numpy pyarrow onnxruntime tokenizers huggingface_hub
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROWS = 2000
PARTS_OF_SPEECH = {"1": "noun", "2": "verb", "3": "adj", "5": "adj"}


def common_words(folder: Path) -> list[tuple[str, str]]:
    """(word, part of speech), most often tagged first, each word once."""
    counts: Counter[tuple[str, str]] = Counter()
    for line in (folder / "cntlist.rev").read_text("latin-1").splitlines():
        key, _, count = line.split()
        word, sense = key.split("%")
        if sense[0] in PARTS_OF_SPEECH and word.isalpha() and len(word) > 2:
            counts[word, PARTS_OF_SPEECH[sense[0]]] += int(count)
    chosen: dict[str, str] = {}
    for (word, pos), _ in counts.most_common():
        chosen.setdefault(word, pos)
    return list(chosen.items())


def first_glosses(folder: Path, pos: str) -> dict[str, str]:
    """Each word's first definition, without its examples."""

    def entries(name: str) -> list[str]:
        return [line for line in (folder / name).read_text("latin-1").splitlines() if not line.startswith(" ")]

    glosses = {line[:8]: line.split("| ", 1)[1].split('; "')[0].strip() for line in entries(f"data.{pos}")}
    return {fields[0]: glosses[fields[-int(fields[2])]] for fields in map(str.split, entries(f"index.{pos}"))}


def embed(texts: list[str]) -> np.ndarray:
    tokenizer = Tokenizer.from_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    model = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    rows = []
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        rows.append(model.run(None, feed)[0][0].mean(axis=0))
    return np.array(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float16)


def main(folder: Path) -> None:
    glosses = {pos: first_glosses(folder, pos) for pos in set(PARTS_OF_SPEECH.values())}
    words = sorted([(word, pos) for word, pos in common_words(folder) if word in glosses[pos]][:ROWS])
    vectors = embed([f"{word}: {glosses[pos][word]}" for word, pos in words])
    columns = {
        "id": [word for word, _ in words],
        "vector": pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1]),
        "pos": [pos for _, pos in words],
        "gloss": [glosses[pos][word] for word, pos in words],
    }
    pq.write_table(
        pa.table(columns), Path(__file__).with_name("glosses.parquet"), compression="zstd", use_dictionary=False
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
