"""An encoder that needs no download: an ONNX graph that looks each word up in a table.

As in an int8 graph, a text's vector depends on the others in its pass: their mean is added.
"""

import json

import numpy as np

FLOAT, INT64 = 1, 7


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """Protobuf, from pairs of a field's number and its value."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            encoded += varint(number << 3 | 2) + varint(len(value)) + value
    return encoded


def write_encoder(folder, words, width=8):
    vocabulary = {word: at for at, word in enumerate(["[UNK]", *sorted(set(words))])}
    weights = np.random.default_rng(0).normal(size=(len(vocabulary), width)).astype("<f4")
    table = message(
        (1, len(vocabulary)), (1, width), (2, FLOAT), (8, b"table"), (9, weights.tobytes())
    )
    node = message((1, b"table"), (1, b"input_ids"), (2, b"rows"), (4, b"Gather"))
    mean = message((1, b"rows"), (2, b"mean"), (4, b"ReduceMean"))
    add = message((1, b"rows"), (1, b"mean"), (2, b"vectors"), (4, b"Add"))
    ids, vectors = (
        message((1, name), (2, message((1, message((1, kind))))))
        for name, kind in [(b"input_ids", INT64), (b"vectors", FLOAT)]
    )
    graph = message(
        (1, node), (1, mean), (1, add), (2, b"lookup"), (5, table), (11, ids), (12, vectors)
    )
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    folder.mkdir()
    (folder / "model.onnx").write_bytes(message((1, 8), (7, graph), (8, message((2, 13)))))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder
