#!/usr/bin/env python3
"""Search sentences by meaning: embed them with all-MiniLM-L6-v2, index them, query by text, add and delete.

    pip install . huggingface_hub onnxruntime tokenizers
    python examples/semantic_search.py "what do bees make?"

The first run downloads the model (90 MB).
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ecp

MODEL = "Xenova/all-MiniLM-L6-v2"  # The ONNX export of sentence-transformers/all-MiniLM-L6-v2.
SENTENCES = {
    "bread": "Let the dough rise overnight, then bake it in a very hot oven.",
    "soup": "Simmer the lentils with onion and cumin until they fall apart.",
    "honey": "A hive turns the nectar of flowers into honey for the winter.",
    "whale": "Humpbacks migrate thousands of miles to breed in warm seas.",
    "eclipse": "The Moon passes in front of the Sun, and day briefly turns to night.",
    "comet": "A ball of ice grows a bright tail as it falls towards the Sun.",
    "puncture": "Lever the tyre off the rim, find the hole in the tube, and patch it.",
    "train": "The sleeper leaves at ten and reaches the coast by breakfast.",
    "backup": "Keep a second copy of your files on a disk in another building.",
    "loan": "A lower interest rate makes the monthly payments smaller.",
}


class Embedder:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(256)
        self.model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def __call__(self, texts: list[str]) -> np.ndarray:
        """The mean of each text's token vectors."""
        encoded = self.tokenizer.encode_batch(texts)
        tokens = np.array([text.ids for text in encoded], np.int64)
        mask = np.array([text.attention_mask for text in encoded], np.int64)
        inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
        return np.mean(self.model.run(None, inputs)[0], axis=1, where=mask[:, :, None] == 1, dtype=np.float32)


def batches(embed: Embedder, sentences: dict[str, str], size: int = 4) -> Iterator[tuple[object, ...]]:
    """(vectors, ids, attributes), a few sentences at a time, so that the corpus's vectors are never all in memory."""
    ids = list(sentences)
    for start in range(0, len(ids), size):
        texts = [sentences[id] for id in ids[start : start + size]]
        yield embed(texts), ids[start : start + size], {"text": texts}


def ask(index: ecp.Index, embed: Embedder, question: str) -> None:
    hits = index.search(embed([question])[0], k=2, fields="text")
    print(question)
    for id, distance, text in zip(hits.ids, hits.distances, hits.fields["text"], strict=True):
        print(f"  {distance:.3f}  {id:<9} {text}")


def main() -> None:
    embed = Embedder()
    with tempfile.TemporaryDirectory() as folder:
        index = ecp.build(batches(embed, SENTENCES), Path(folder, "sentences.ecp"), metric="cosine")
        for question in sys.argv[1:] or ["How do I fix a flat on my bike?", "What do bees make?"]:
            ask(index, embed, question)

        print("\nAfter adding a sentence:")
        index.add(batches(embed, {"aurora": "Charged particles make the polar sky glow green."}))
        ask(index, embed, "What causes the northern lights?")

        print("\nAfter deleting it:")
        index.delete("aurora")
        ask(index, embed, "What causes the northern lights?")


if __name__ == "__main__":
    main()
