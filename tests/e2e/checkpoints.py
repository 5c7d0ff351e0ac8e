"""Changes a copy of tiny-llama into the model that a test needs."""

import json
import math
import shutil
import struct

import numpy as np

END = 2  # tiny-llama's <|im_end|>, which ends a turn.
START = None  # In `make_bigram_model`, any token that has no entry of its own.


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def tensor_shapes(folder):
    config = json.loads((folder / "config.json").read_text())
    hidden, ffn, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    queries, keys = (config[heads] * config["head_dim"] for heads in ("num_attention_heads", "num_key_value_heads"))
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [queries, hidden],
        "self_attn.k_proj": [keys, hidden],
        "self_attn.v_proj": [keys, hidden],
        "self_attn.o_proj": [hidden, queries],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [ffn, hidden],
        "mlp.up_proj": [ffn, hidden],
        "mlp.down_proj": [hidden, ffn],
    }
    shapes = {"model.embed_tokens": [vocab, hidden], "model.norm": [hidden], "lm_head": [vocab, hidden]}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


def write_weights(folder, values):
    """Writes bfloat16 weights for the folder's config. Tensors not in `values` are holes in the file, so zero."""
    header, size = {}, 0
    for name, shape in tensor_shapes(folder).items():
        end = size + 2 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    with open(folder / "model.safetensors", "wb") as file:
        data_start = file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(data_start + size)
        for name, tensor in values.items():
            file.seek(data_start + header[f"{name}.weight"]["data_offsets"][0])
            file.write((tensor.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes())


def make_bigram_model(folder, logits):
    """Makes `logits[token][next]` the logit of `next` after `token`, and -64 that of any other.

    A token is an id, or a string that joins the vocabulary. Ids from 448 to 511 are padding that the tokenizer lacks.
    """
    vocab, hidden = 512, 64
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    known, ids = tokenizer["model"]["vocab"], {}
    for token in [token for previous, row in logits.items() for token in (previous, *row)]:
        if isinstance(token, str) and token not in ids:
            spelling = "".join(chr(256 + ord(c)) if c <= " " else c for c in token)  # ByteLevel's, for ASCII.
            ids[token] = known.setdefault(spelling, len(known))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    update_json(folder / "config.json", vocab_size=vocab, tie_word_embeddings=False)

    # The layers add nothing, so a token's one-hot embedding picks a column of the head.
    states = np.zeros(vocab, int)
    head = np.full((vocab, hidden), -64.0)
    for state, previous in enumerate([START, *(token for token in logits if token is not START)]):
        if previous is not START:
            states[ids.get(previous, previous)] = state
        for token, logit in logits[previous].items():
            head[ids.get(token, token), state] = logit
    norm = np.full(hidden, hidden**-0.5)
    write_weights(folder, {"model.embed_tokens": 64 * np.eye(hidden)[states], "model.norm": norm, "lm_head": head})
    return folder


def make_reciting_model(folder, *tokens):
    """Answers any prompt with these tokens. One that comes a second time starts a loop."""
    return make_bigram_model(folder, {a: {b: 8} for a, b in zip([START, *tokens], tokens, strict=False)})


def make_endless_model(folder):
    """Says "la" for far longer than a test waits."""
    update_json(folder / "config.json", max_position_embeddings=1 << 18)
    return make_reciting_model(folder, "la", "la")


def add_bos(folder):
    """Makes the tokenizer start each text with token 0, <|endoftext|>."""
    name = "<|endoftext|>"
    bos, text = {"SpecialToken": {"id": name, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    processor = {
        "type": "TemplateProcessing",
        "single": [bos, text],
        "pair": [bos, text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {name: {"id": name, "ids": [0], "tokens": [name]}},
    }
    update_json(folder / "tokenizer.json", post_processor=processor)
    update_json(folder / "tokenizer_config.json", bos_token=name)


def add_tokens(folder, *tokens, special=False):
    """Makes each an added token, which is matched whole. It keeps the id that `make_bigram_model` gave it."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    for token in tokens:
        added = {"id": vocab.setdefault(token, len(vocab)), "content": token, "special": special}
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | added)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def take_tokenizer(folder, source, vocab=544):
    """Gives the model the tokenizer in `source`, and random weights to match."""
    (folder / "tokenizer.json").unlink()
    shutil.copy(next(source.glob("tokenizer.*")), folder)
    (folder / "tokenizer_config.json").write_text('{"chat_template": "{{ messages[-1].content }}"}')
    update_json(folder / "config.json", vocab_size=vocab, tie_word_embeddings=False)
    normal = np.random.default_rng(0).normal
    shapes = tensor_shapes(folder)
    write_weights(folder, {name: normal(len(shape) == 1, 0.1, shape) for name, shape in shapes.items()})
    return folder
