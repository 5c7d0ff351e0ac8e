"""Writes small tokenizers in each family's style, with the ids that `tokenizers` or SentencePiece gives for them.

A row of cases.jsonl has a `text`, its `ids`, what those `decode` to, and its `user_ids`: the ids under a copy of the
tokenizer that has no special tokens. For a wider comparison, pass a large --random and --out DIR/tests/data/tokenizers,
then run the test executable in DIR.
"""

import argparse
import copy
import importlib
import io
import json
import random
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sentencepiece
from huggingface_hub import hf_hub_download
from sentencepiece import sentencepiece_model_pb2

# Untyped, because the release that transformers needs has trainers that the one beside mypy lacks.
tokenizers = importlib.import_module("tokenizers")

Json = dict[str, Any]

MARK = "\u2581"
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+{SUFFIX}|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*{SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# The vocabularies are trained on these, so that a wrong split changes the ids.
CORPUS = [
    "The capital of France is Paris, and the weather there is fine.",
    "Hello world! I'm sure they'll say it's HE'S and we'VE camelCased it",
    "3333+777 = 4110, 12345678 \u00bd \u0663\u0664\u2167",
    "caf\u00e9 cafe\u0301 F\u00fchrer \u043f\u0440\u0438\u0432\u0435\u0442 \u4f60\u597d \ud55c\uae00",
    "a  b   c    d \n\n e\r\n\r\nf \t\t\tg  ",
    "x \u180e\u180e y \u00a0\u00a0z\u3000\u3000\u0085\u0085!",
    "def f(x):\n    return [x, {'k': \"v\\n\"}]  # </a>\n",
]
TEXTS = [
    *CORPUS,
    *["", " ", "  ", "\n", " Hello", "\t\t\t\t\t\ttest", "a  b", "3333+777", " Vi\u1ec7t", "The capital of France is"],
    *["cafe\u0301", "caf\u00e9", "a\u0301\u0323", "\u1112\u1161\u11ab\uac00\u11a7", "\u212b\u0344", "it'\u017f"],
    *["\U0001f999", "\U0001f468\u200d\U0001f469\u200d\U0001f467", "\x00\x04\x1c\x7f", f"{MARK}a{MARK} b", "<0x41>"],
    *["<s>Hello", "<s> Hello</s>\n<s>a", "a </s>b", "<|user|>\nHi<|end|>\n", "<|im_start|>a<|im_end|>", "<unk>"],
    *["<table>", "<think>\n</think>", "a \t<left> b", "cat cats _cat cat.", "ne\u0301e n\u00e9e", "<|end|>\n\n\nx"],
    *["<\u212a>", "a <K> b", "x<end>", "<end>"],
]
LONG_WORD = "e" * 4201 + "".join(CORPUS) * 12  # Is merged in several windows.


def added(content: str, **flags: bool) -> Json:
    defaults = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"content": content, **defaults, **flags}


ADDED = [
    *(added(content, special=True) for content in ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>", "<end>"]),
    *(added(content, special=True, rstrip=True) for content in ["<|user|>", "<|end|>"]),
    *(added(content) for content in ["<table>", "<think>", "</think>", "<t", "\n\n\n", "\t" * 6, MARK * 2]),
    added("<K>", special=True, normalized=True),
    added("<left>", lstrip=True),
    added("cat", single_word=True),
    added("n\u00e9e", normalized=True),
]


def sequence(key: str, *steps: Json) -> Json:
    return {"type": "Sequence", key: list(steps)}


def replace(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def byte_level(use_regex: bool = False, add_prefix_space: bool = False) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}


def metaspace(scheme: str, splits: bool) -> Json:
    return {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": splits}


def styles() -> dict[str, Json]:
    """The stages of each tokenizer.json, and its model's options."""

    def over_bytes(*steps: Json) -> Json:
        return {"pre_tokenizer": sequence("pretokenizers", *steps), "decoder": byte_level()}

    start = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    }
    unmark: list[Json] = [replace(MARK, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    over_pieces = {
        "model": {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True},
        "post_processor": start,
        "decoder": sequence("decoders", *unmark, {"type": "Strip", "content": " ", "start": 1, "stop": 0}),
    }
    return {
        "llama3": over_bytes(split({"Regex": LLAMA3_WORDS}), byte_level())
        | {"model": {"ignore_merges": True}, "post_processor": sequence("processors", byte_level(), start)},
        "qwen": over_bytes(split({"Regex": LLAMA3_WORDS.replace("{1,3}", "")}), byte_level())
        | {"normalizer": {"type": "NFC"}, "post_processor": byte_level()},
        "smollm2": over_bytes({"type": "Digits", "individual_digits": True}, byte_level(use_regex=True)),
        "tekken": over_bytes(split({"Regex": TEKKEN_WORDS}, "Removed", invert=True), byte_level()),
        "phi4_mini": over_bytes(split({"Regex": O200K_WORDS}, "Removed", invert=True), byte_level()),
        "prefixed_bytes": over_bytes({"type": "Digits", "individual_digits": False}, byte_level(True, True)),
        "llama2": over_pieces
        | {"normalizer": sequence("normalizers", {"type": "Prepend", "prepend": MARK}, replace(" ", MARK))},
        "mistral": over_pieces | {"pre_tokenizer": metaspace("first", splits=False)},
        "gemma": over_pieces
        | {
            "normalizer": replace(" ", MARK),
            "pre_tokenizer": split({"String": " "}, "MergedWithPrevious"),
            "decoder": sequence("decoders", *unmark),
        },
        "fused_unknown": over_pieces
        | {"model": {"unk_token": "<unk>", "fuse_unk": True}, "pre_tokenizer": metaspace("always", splits=True)},
        "unknown": over_pieces
        | {"model": {"unk_token": "<unk>"}, "pre_tokenizer": split({"String": " "}, "MergedWithPrevious")},
    }


def load(spec: Json) -> Any:
    return tokenizers.Tokenizer.from_str(json.dumps(spec))


def train(style: Json, merges_as_strings: bool) -> Json:
    """Merges are learnt across word boundaries, so that only the pre-tokenizer keeps words apart."""
    over_bytes = style["decoder"]["type"] == "ByteLevel"
    empty = {"type": "BPE", "vocab": {}, "merges": []}
    learner = load({"model": empty, "pre_tokenizer": byte_level() if over_bytes else metaspace("always", False)})
    reserved = ["<unk>", "<s>", "</s>"] + ([] if over_bytes else [f"<0x{byte:02X}>" for byte in range(256)])
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet() if over_bytes else list("<>")
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=520, special_tokens=reserved, initial_alphabet=alphabet, show_progress=False
    )
    learner.train_from_iterator([*CORPUS, *" ".join(CORPUS).split(" "), "e" * 16], trainer)
    learnt = json.loads(learner.to_str())["model"]
    vocab = learnt["vocab"]
    # Merges lead to the special token <end>, and none to the last word.
    merges = [["<", "e"], ["<e", "n"], ["<en", "d"], ["<end", ">"], *learnt["merges"]]
    for token in ["<e", "<en", "<end", "<end>", "\u0120Vi\u00e1\u00bb\u0129t"]:
        vocab.setdefault(token, len(vocab))
    ids = dict(vocab)
    tokens = [{"id": ids.setdefault(token["content"], len(ids)), **token} for token in ADDED]
    model = {"type": "BPE", "vocab": vocab, "merges": [" ".join(m) for m in merges] if merges_as_strings else merges}
    return {"added_tokens": tokens, **style, "model": model | style.get("model", {})}


def without_special_tokens(spec: Json) -> Json:
    """Renames the special tokens, which keeps all ids as they are."""
    spec = copy.deepcopy(spec)
    names = {token["content"]: f"hidden{token['id']}\U0010ffff" for token in spec["added_tokens"] if token["special"]}
    model = spec["model"]
    for token in spec["added_tokens"]:
        token["content"] = names.get(token["content"], token["content"])
    model["vocab"] = {names.get(token, token): index for token, index in model["vocab"].items()}
    model["merges"] = [m for m in model["merges"] if "".join(m.split(" ") if isinstance(m, str) else m) not in names]
    model["unk_token"] = names.get(model.get("unk_token"))
    return spec


def json_cases(spec: Json, texts: list[str]) -> Iterator[Json]:
    tokenizer, for_users = load(spec), load(without_special_tokens(spec))
    for text in texts:
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        case = {"text": text, "ids": ids, "user_ids": for_users.encode(text, add_special_tokens=False).ids}
        # The library mistakes the accent in this added token for a letter of the byte alphabet.
        if tokenizer.token_to_id("n\u00e9e") not in ids:
            case["decode"] = tokenizer.decode(ids, skip_special_tokens=False)
        yield case


def train_sentencepiece(trims: bool) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=trims,
        user_defined_symbols=["<end>", "<table>"],
        minloglevel=2,
    )
    return model.getvalue()


def sentencepiece_cases(model: bytes, legacy: bool, texts: list[str]) -> Iterator[Json]:
    def processor(prefix: bool, hide_end: bool = False) -> Any:
        proto = sentencepiece_model_pb2.ModelProto.FromString(model)
        proto.normalizer_spec.add_dummy_prefix = prefix
        if hide_end:
            next(piece for piece in proto.pieces if piece.piece == "<end>").piece = "hidden\U0010ffff"
        return sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())

    first, later, for_users = processor(True), processor(legacy), processor(True, hide_end=True)
    special = {name: first.piece_to_id(name) for name in ["<unk>", "<s>", "</s>", "<end>"]} | {"<|im_end|>": 400}
    for text in texts:
        ids: list[int] = []
        for index, part in enumerate(re.split(f"({'|'.join(map(re.escape, special))})", text)):
            ids += [special[part]] if index % 2 else (later if index else first).encode(part)
        yield {"text": text, "ids": ids, "user_ids": for_users.encode(text)}


def random_texts(count: int) -> list[str]:
    """Keeps to Unicode 3.2 and emoji, since the libraries know different later versions."""
    rng = random.Random(1)
    assigned = [chr(code) for code in range(0x20000) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs")]
    pools = [
        " ".join(CORPUS).split(" "),
        [text for text in TEXTS if len(text) < 30],
        [token["content"] for token in ADDED],
        "    \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u200d\u2028\u2029\u202f\u3000\ufeff" + MARK,
        [chr(code) for code in range(256)],
        [chr(code) for code in range(0x1100, 0x1200)] + ["\uac00", "\uac01"] * 50,
        [chr(code) for code in range(0x1F300, 0x1F650)],
        [character for character in assigned if unicodedata.category(character)[0] in "MN"],
        [character for character in assigned if unicodedata.decomposition(character)],
        assigned,
    ]
    return [
        "".join(rng.choice(rng.choice(pools)) * rng.choice([1, 1, 1, 2, 5]) for _ in range(rng.randint(1, 12)))
        for _ in range(count)
    ]


def write(path: Path, *values: Json, escape: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(value, ensure_ascii=escape, separators=(",", ":")) + "\n" for value in values)
    path.write_text("".join(lines), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("tests/data/tokenizers"))
    parser.add_argument("--random", type=int, default=15, help="how many random texts to add")
    args = parser.parse_args()
    texts = TEXTS + random_texts(args.random)

    for name, style in styles().items():
        spec = train(style, merges_as_strings=name in ("llama2", "llama3", "smollm2"))
        write(args.out / name / "tokenizer.json", spec, escape=name in ("mistral", "tekken"))
        write(args.out / name / "cases.jsonl", *json_cases(spec, [*texts, LONG_WORD] if name == "llama2" else texts))

    for name, legacy in [("sentencepiece", False), ("sentencepiece_legacy", True)]:
        model = train_sentencepiece(trims=legacy)
        write(args.out / name / "cases.jsonl", *sentencepiece_cases(model, legacy, [*texts, LONG_WORD]))
        (args.out / name / "tokenizer.model").write_bytes(model)
    decoder = {"3": added("<end>", special=True), "400": added("<|im_end|>", special=True)}
    write(args.out / "sentencepiece/tokenizer_config.json", {"added_tokens_decoder": decoder, "eos_token": "<end>"})
    write(args.out / "sentencepiece_legacy/tokenizer_config.json", {"legacy": True, "add_eos_token": True})
    write(args.out / "sentencepiece_legacy/added_tokens.json", {"<|im_end|>": 400})
    named = {"eos_token": {"content": "<|im_end|>"}, "additional_special_tokens": ["<end>"]}
    write(args.out / "sentencepiece_legacy/special_tokens_map.json", named)

    published = Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    write(args.out / "default_model.cases.jsonl", *json_cases(json.loads(published.read_bytes()), texts))


if __name__ == "__main__":
    main()
