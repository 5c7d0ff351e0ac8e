"""Tokenizer files, chat templates and texts that are just past a limit."""

import json
import struct
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from gguf_files import CONTROL, NORMAL, UNKNOWN, USER_DEFINED, Gguf, encode

TOKENS, MERGES, TOKEN_BYTES, SETTINGS_BYTES, ITEMS = 2**20, 2**21, 4096, 2**25, 2**17
CHARACTERS, LIST_ITEMS, INPUT_BYTES, INPUT_ITEMS = 2**25, 2**22, 2**24, 2**18
SMALLEST = {"decoder": {"type": "ByteLevel"}, "model": {"vocab": {"a": 0, "aa": 1}, "merges": []}}


def with_model(**keys):
    return SMALLEST | {"model": SMALLEST["model"] | keys}


def with_pattern(regex):
    return SMALLEST | {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}}


def with_start_tokens(names, ids):
    single = [{"SpecialToken": {"id": "a"}}] * names + [{"Sequence": {"id": "A"}}]
    step = {"type": "TemplateProcessing", "single": single, "special_tokens": {"a": {"ids": [0] * ids}}}
    return SMALLEST | {"post_processor": step}


def with_colliding_merges():
    """1,100 merges that the hash in bpe.cc sends to the first 32 of 2,048 slots."""
    golden, half = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    pairs = np.array(list(product(range(300), repeat=2)), np.uint64)
    mixed = (pairs[:, 0] << half | pairs[:, 1]) * golden
    slots = ((mixed ^ mixed >> half) * golden >> half) % np.uint64(2048)
    letters = [chr(0x4E00 + index) for index in range(300)]
    merges = [[letters[left], letters[right]] for left, right in pairs[slots < 32][:1100]]
    return with_model(vocab={token: id for id, token in enumerate(letters + [a + b for a, b in merges])}, merges=merges)


def sequence(*steps):
    return {"type": "Sequence", "pretokenizers": list(steps)}


DIGITS = {"type": "Digits"}
TOKENIZER_JSON = {
    "a token id from 0 to 1048575": lambda: with_model(vocab={"a": TOKENS}),
    "a whole number from 0 to 1048575": lambda: SMALLEST | {"added_tokens": [{"id": TOKENS, "content": "b"}]},
    "a token has over 4096 bytes": lambda: with_model(vocab={"a" * (TOKEN_BYTES + 1): 0}),
    "model.merges has over 2097152 entries": lambda: with_model(merges=["a a"] * (MERGES + 1)),
    "over 1024 tokens or merges whose hashes collide": with_colliding_merges,
    "over 33554432 bytes of settings": lambda: SMALLEST | {"version": "a" * SETTINGS_BYTES},
    "added_tokens has over 131072 items": lambda: SMALLEST | {"added_tokens": [0] * (ITEMS + 1)},
    "added token 2 has over 256 bytes": lambda: SMALLEST | {"added_tokens": [{"id": 2, "content": "b" * 257}]},
    "pretokenizers has over 16 items": lambda: SMALLEST | {"pre_tokenizer": sequence(*[DIGITS] * 17)},
    "has over 16 steps": lambda: SMALLEST | {"pre_tokenizer": sequence(DIGITS, sequence(*[DIGITS] * 16))},
    "single has over 16 items": lambda: with_start_tokens(names=16, ids=1),
    "ids has over 16 items": lambda: with_start_tokens(names=1, ids=17),
    "a pattern has over 4096 bytes": lambda: with_pattern("a" * 4097),
    "over 64 rounds": lambda: with_pattern("a{65}"),
}


@pytest.fixture
def refusal(rote, tmp_path):
    """The message for a model's folder with these files."""

    def refuse(files, *flags, code=3, input="a"):
        for name, content in files.items():
            text = json.dumps(content) if isinstance(content, dict) else content
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        model = tmp_path / "model.gguf" if "model.gguf" in files else tmp_path
        return rote.refusal("tokenize", "-m", model, *flags, input=input, code=code)

    return refuse


@pytest.mark.parametrize("cause", TOKENIZER_JSON)
def test_tokenizer_json(refusal, cause):
    message = refusal({"tokenizer.json": TOKENIZER_JSON[cause]()})
    assert "tokenizer.json" in message and cause in message


def test_a_tokenizer_at_the_limits_works(rote, tmp_path):
    vocabulary = {"a": 0, "b" * TOKEN_BYTES: TOKENS - 2}
    added = [{"id": TOKENS - 1, "content": "c" * 256}]
    file = with_pattern("a{64}") | {"model": {"vocab": vocabulary, "merges": []}, "added_tokens": added}
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    assert rote("tokenize", "-m", tmp_path, input="a" + "c" * 256).json() == [0, TOKENS - 1]


@pytest.mark.parametrize(
    ("regex", "text"),
    [
        ("(?:a+)+[bc]|a", "a" * 100_000),  # Exponential.
        ("(?:a+)+[bc]|a", ("a" * 18 + " ") * 5000),  # Many searches, each of which ends.
        ("a+[bc]|a", "a" * 1_000_000),  # Quadratic, though it never backtracks.
        ("a(?=a*+)", "a" * 1_000_000),
        ("(?:a+)+[bc]|a|z+", "z" * 4_000_000 + "a" * 22),  # Slow only in one place, and not on average.
        ("(?:a+)+b|z+b", "z" * 4_000_000 + "b" + "a" * 22 + "é" * 4096 + "b"),  # The b that it needs is far from there.
    ],
    ids=range(6),
)
def test_a_slow_pattern(refusal, regex, text):
    assert "over 256 steps a byte" in refusal({"tokenizer.json": with_pattern(regex)}, input=text)


@pytest.mark.parametrize("name", ["llama3", "qwen", "smollm2", "tekken"])
def test_a_real_pattern_is_not_slow_on_long_runs(rote, name):
    text = "".join(character * 300_000 + "!" for character in " A\u4e2d\t")
    model = Path(__file__).parents[1] / "data/tokenizers" / name
    ids = rote("tokenize", "-m", model, "--no-special", input=text).stdout
    assert rote("tokenize", "-m", model, "--decode", input=ids).stdout == text


def test_a_long_text(refusal):
    assert "the limit of 64" in refusal({"tokenizer.json": SMALLEST}, input=bytes(2**26 + 1), code=2)


CONFIGS = {
    "no token id from 0 to 1048575": lambda: {"added_tokens_decoder": {TOKENS: {"content": "b"}}},
    "over 33554432 bytes of settings": lambda: {"name": "a" * SETTINGS_BYTES},
    "added_tokens_decoder has over 131072 keys": lambda: {"added_tokens_decoder": dict.fromkeys(range(ITEMS + 1), 0)},
    "additional_special_tokens has over 131072 items": lambda: {"additional_special_tokens": ["a"] * (ITEMS + 1)},
}


@pytest.mark.parametrize("cause", CONFIGS)
def test_tokenizer_config(refusal, cause):
    message = refusal({"tokenizer.json": SMALLEST, "tokenizer_config.json": CONFIGS[cause]()})
    assert "tokenizer_config.json" in message and cause in message


def test_a_tokenizer_may_list_the_most_added_tokens_in_full(rote, tmp_path):
    options = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    tokens = {2 + number: {"content": f"<{number}>"} | options for number in range(ITEMS)}
    added = [{"id": id} | token for id, token in tokens.items()]
    (tmp_path / "tokenizer.json").write_text(json.dumps(SMALLEST | {"added_tokens": added}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": tokens}))
    assert rote("tokenize", "-m", tmp_path, input=f"<{ITEMS - 1}>").json() == [ITEMS + 1]


def field(number, content):
    """Of a protocol buffer, with the length in four bytes."""
    size = len(content)
    return bytes([number << 3 | 2, *(size >> shift & 0x7F | 0x80 for shift in (0, 7, 14)), size >> 21]) + content


def piece(text, kind=NORMAL):
    return field(1, field(1, text.encode()) + bytes([3 << 3, kind]))


UNIGRAM_SETTINGS = field(2, bytes([3 << 3, 1])) + field(3, field(1, b"identity"))
SENTENCEPIECE = {
    "the vocabulary has over 1048576 tokens": lambda: piece("a") * (TOKENS + 1),
    "a token has over 4096 bytes": lambda: piece("a" * (TOKEN_BYTES + 1)),
    "a user-defined token has over 64 characters": lambda: piece("é" * 65, USER_DEFINED),
    "over 33554432 bytes of settings": lambda: field(2, bytes(SETTINGS_BYTES + 1)),
    "not a whole SentencePiece model": lambda: piece("a", kind=7),
    "SentencePiece cannot load it": lambda: piece("<unk>", UNKNOWN) + piece("\0") + UNIGRAM_SETTINGS,
}


@pytest.mark.parametrize("cause", SENTENCEPIECE)
def test_sentencepiece_model(refusal, cause):
    message = refusal({"tokenizer.model": SENTENCEPIECE[cause]()})
    assert "tokenizer.model" in message and cause in message


def gguf(model, texts, kind=NORMAL, **repeated):
    """Each of `repeated` is a key's one item and its count, which is quicker to write than a list."""
    kinds = [UNKNOWN] + [kind] * len(texts)
    lists = {"tokens": ["<unk>", *texts], "token_type": kinds, "scores": [0.0] * len(kinds), "merges": ["a a"]}
    keys = {"model": model, "pre": "gpt-2"} | lists | {key: [item] for key, (item, _) in repeated.items()}
    file = Gguf({f"tokenizer.ggml.{key}": value for key, value in keys.items()}, {}).bytes()
    for key, (item, count) in repeated.items():
        name, (item_kind, data) = key.encode(), encode(item)
        once, many = (name + struct.pack("<IIQ", 9, item_kind, size) + data * size for size in (1, count))
        file = file.replace(once, many)
    return file + bytes(32)


GGUF = {
    "expected 1 to 1048576 tokens": lambda: gguf("gpt2", [], tokens=("a", TOKENS + 1)),
    "at most 2097152 merges": lambda: gguf("gpt2", ["a", "aa"], merges=("a a", MERGES + 1)),
    "a token may have 4096 bytes": lambda: gguf("gpt2", ["a" * (TOKEN_BYTES + 1)]),
    "over 67108864 bytes": lambda: gguf("gpt2", ["a" * TOKEN_BYTES] * 2**14),
    "added token 3 has over 256 bytes": lambda: gguf("gpt2", ["a", "aa", "b" * 257], CONTROL),
    "a user-defined token has over 64 characters": lambda: gguf("llama", ["a" * 65], USER_DEFINED),
}


@pytest.mark.parametrize("cause", GGUF)
def test_gguf_vocabulary(refusal, cause):
    message = refusal({"model.gguf": GGUF[cause]()})
    assert "model.gguf" in message and cause in message


@pytest.mark.parametrize(
    ("cause", "template"),
    [
        ("the template has over 1048576 bytes", "a" * (2**20 + 1)),
        ("a name has over 128 characters", "{{ " + "a" * 129 + " }}"),
        ("over 100 levels deep", "{% if 1 %}" * 100 + "{% endif %}" * 100),
        ("over 256 levels deep", "{{ 1" + "+1" * 255 + " }}"),
    ],
    ids=lambda text: text[:40],
)
def test_template_source(refusal, cause, template):
    message = refusal({"chat_template.jinja": template}, "--chat", "--text", input='{"prompt": "a"}')
    assert "chat_template.jinja" in message and cause in message


def repeat(count, first, step):
    return (
        f"{{% set ns = namespace(x={first}) %}}{{% for i in range({count}) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    )


# A prompt of one character counts as 64 with its message. Each allows 4 more steps and 16 more characters of output.
@pytest.mark.parametrize(
    ("cause", "template", "prompt_size"),
    [
        ("takes over 8388864 steps", "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", 1),
        ("writes over 1049600 characters", "{{ 'a' * 1049601 }}", 1),
        ("over 1000 levels deep", "{% macro m(n) %}{{ m(n - 1) if n }}{% endmacro %}{{ m(250) }}", 1),
        ("nested over 256 levels deep", repeat(257, "[]", "[ns.x]"), 1),
        ("a range has over 100000 items", "{{ range(100001) }}", 1),
        ("a repetition is over 33554432 long", f"{{{{ 'a' * {CHARACTERS + 1} }}}}", 1),
        ("a repetition is over 4194304 long", f"{{{{ [1] * {LIST_ITEMS + 1} }}}}", 1),
        ("a string has over 33554432 characters", f"{{{{ 'a' * {CHARACTERS} + 'a' }}}}", 1),
        ("holds over 33554432 characters", f"{{{{ ['a' * {2**20}] * 32 }}}}", 1),
        ("a list has over 4194304 items", f"{{{{ ('a' * {LIST_ITEMS + 1})|list }}}}", 1),
        ("splits into over 4194304 pieces", f"{{{{ ('\\n' * {LIST_ITEMS + 1}).splitlines() }}}}", 1),
        ("over 512 MiB of memory", repeat(128, "0", "namespace(a='a' * 1024 * 1024)"), 1_000_000),
    ],
    ids=lambda value: str(value)[:40],
)
def test_rendering(refusal, cause, template, prompt_size):
    request = json.dumps({"prompt": "a" * prompt_size})
    assert cause in refusal({"chat_template.jinja": template}, "--chat", "--text", input=request, code=2)


def test_a_template_takes_input_up_to_its_limits(rote, refusal, tmp_path):
    files = {
        "chat_template.jinja": "{{ messages[0].content[:20] }} {{ messages[0].content|length }} {{ zeros|length }}"
    }
    # Beside the zeros, the request comes to 9 keys and values, and its keys and role to 20 bytes.
    request = {"prompt": "a" * (INPUT_BYTES - 20), "template_args": {"zeros": [0] * (INPUT_ITEMS - 9)}}
    for cause, more in [
        ("over 16.0 MiB of text", {"prompt": request["prompt"] + "a"}),
        ("over 262144 keys and values", {"template_args": {"zeros": [0] * (INPUT_ITEMS - 8)}}),
    ]:
        assert cause in refusal(files, "--chat", "--text", input=json.dumps(request | more), code=2)
    outcome = rote("tokenize", "-m", tmp_path, "--chat", "--text", input=json.dumps(request))
    assert outcome.stdout.strip() == f"{'a' * 20} {INPUT_BYTES - 20} {INPUT_ITEMS - 9}"
