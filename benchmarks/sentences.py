"""Real English sentences as batches of tokens. The text is Python's language reference, which ships with Python."""

import itertools
import re
import zlib
from pathlib import Path
from pydoc_data.topics import topics

COUNT = 200
MAX_BATCH = 8
MAX_LENGTH = 128
VOCABULARY = 30522
PADDING = 0

Batch = list[list[int]]


def sentences() -> list[str]:
    text = " ".join(" ".join(topics.values()).split())
    prose = (sentence for sentence in re.split(r"(?<=\.) ", text) if re.fullmatch(r"[A-Z][a-z ,]{20,250}\.", sentence))
    return list(dict.fromkeys(prose))[:COUNT]


def tokenize(minilm: Path | None) -> Batch:
    """With MiniLM's tokenizer if its folder is given, and else with a token for each word."""
    if minilm:
        from transformers import AutoTokenizer

        return list(AutoTokenizer.from_pretrained(minilm)(sentences())["input_ids"])
    words = (re.findall(r"\w+|\S", f"[ {sentence} ]") for sentence in sentences())
    return [[1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in sentence] for sentence in words]


def split(rows: Batch) -> list[Batch]:
    return [rows[start : start + MAX_BATCH] for start in range(0, len(rows), MAX_BATCH)]


def batches(minilm: Path | None) -> dict[str, list[Batch]]:
    """The sentences twice: in their order and padded to the longest of each batch, and grouped by length."""
    rows = tokenize(minilm)
    return {
        "padded": [[row + [PADDING] * (max(map(len, batch)) - len(row)) for row in batch] for batch in split(rows)],
        "unpadded": [batch for _, same in itertools.groupby(sorted(rows, key=len), len) for batch in split(list(same))],
    }
