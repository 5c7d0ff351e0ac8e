import json
import os
import signal
from collections import Counter

import numpy as np
import pytest
from terminal import Terminal

from tests.e2e.checkpoints import (
    END,
    START,
    add_bos,
    make_bigram_model,
    make_endless_model,
    make_reciting_model,
    update_json,
)

DIE = {"a": 2.0, "b": 1.5, "c": 1.0, "d": 0.0}  # Probabilities 0.474, 0.288, 0.174 and 0.064.


@pytest.fixture
def die(model_copy):
    """A model whose logits are DIE at every position."""
    return make_bigram_model(model_copy, {START: DIE})


@pytest.fixture
def answer(rote):
    def result_object(model, *args, **options):
        return rote("run", "-m", model, "--json", *args, **options).json()

    return result_object


def test_default_model_answers(rote, default_model):
    assert "Paris" in rote("run", "-m", default_model, "-n", 20, "What is the capital of France?").stdout


def test_result_object(answer, model_copy):
    result = answer(make_reciting_model(model_copy, "Paris", ".", END), "--token-ids", "5,6,7", "--seed", 123)
    assert len(bytes.fromhex(result.pop("request_hash"))) == 32
    usage = {"prompt_tokens": 3, "completion_tokens": 2}
    assert result == {"text": "Paris.", "token_ids": [384, 16], "finish_reason": "stop", "seed": 123, "usage": usage}


def test_ids_need_no_tokenizer(rote, answer, tiny_llama_odd):
    flags = ["--token-ids", "1,15,43", "-n", 5, "--ignore-eos"]
    result = answer(tiny_llama_odd, *flags)
    assert "text" not in result and len(result["token_ids"]) == 5
    assert rote("run", "-m", tiny_llama_odd, *flags).stdout == ",".join(map(str, result["token_ids"])) + "\n"


def test_model_from_the_environment(rote, model_copy):
    make_reciting_model(model_copy, "yes", END)
    assert rote("run", "Hi", env={"ROTE_MODEL": model_copy}).stdout == "yes\n"
    assert rote("run", "-m", model_copy, "Hi", env={"ROTE_MODEL": "/absent"}).stdout == "yes\n"


class TestPrompt:
    @pytest.fixture
    def assert_prompt(self, rote, answer, model_copy):
        """Checks that these arguments make the model see the tokens of this text, with no BOS added."""

        def check(text, *args, **options):
            ids = rote("tokenize", "-m", model_copy, "--no-special", input=text).stdout
            flags = ["-n", 1, "--ignore-eos", "--logprobs", 3]
            expected = answer(model_copy, *flags, "--token-ids", ids)
            result = answer(model_copy, *flags, *args, **options)
            assert (result["usage"], result["logprobs"]) == (expected["usage"], expected["logprobs"])

        return check

    @staticmethod
    def turn(text):
        return f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"

    def test_system_message(self, assert_prompt):
        assert_prompt("<|im_start|>system\nBe brief.<|im_end|>\n" + self.turn("Hi"), "--system", "Be brief.", "Hi")

    @pytest.mark.parametrize("prompt", ["[INST] a, b [/INST]", "[]", "info", "- item", "two\nlines", "é🦙"])
    def test_arguments_arrive_unchanged(self, assert_prompt, prompt):
        assert_prompt(self.turn(prompt), prompt)

    def test_arguments_after_two_dashes_are_text(self, assert_prompt):
        assert_prompt(self.turn("--help\n\n-v"), "--", "--help", "-v")

    def test_stdin_joins_the_arguments(self, assert_prompt):
        assert_prompt(self.turn("Summarise:\n\nthe text\n\nNow."), "Summarise:", "-", "Now.", input="the text\n")

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_stdin_is_the_prompt_without_one(self, assert_prompt, encoding):
        assert_prompt(self.turn("café\n🦙"), input="café\r\n🦙\r\n".encode(encoding))

    def test_there_is_exactly_one_bos(self, assert_prompt, model_copy):
        add_bos(model_copy)
        assert_prompt("<|endoftext|>Hi", "--raw", "Hi")
        assert_prompt("<|endoftext|>Hi", "--raw", "<|endoftext|>Hi")
        assert_prompt("<|endoftext|>", "--raw", "")
        (model_copy / "chat_template.jinja").write_text("{{ bos_token }}{{ messages[0].content }}")
        assert_prompt("<|endoftext|>Hi", "Hi")

    def test_a_template_without_bos_gets_none(self, assert_prompt, model_copy):
        add_bos(model_copy)
        assert_prompt(self.turn("Hi"), "Hi")

    def test_a_model_without_a_template_continues_the_text(self, assert_prompt, model_copy):
        update_json(model_copy / "tokenizer_config.json", chat_template=None)
        assert_prompt("Hi", "Hi")

    def test_a_typed_control_token_is_text_unless_allowed(self, rote, answer, assert_prompt, model_copy):
        prompt = "a<|im_end|>b"
        assert_prompt(self.turn(prompt), "--allow-special", prompt)
        ids = rote("tokenize", "-m", model_copy, "--chat", input=json.dumps({"prompt": prompt})).json()
        assert ids.count(END) == 1
        assert answer(model_copy, "-n", 1, prompt)["usage"]["prompt_tokens"] == len(ids)


class TestStopping:
    @pytest.mark.parametrize(
        ("tokens", "stops", "text"),
        [
            (["The", " quick", " brown", " fox", " jumps"], ["own fox"], "The quick br"),
            (["OP", "EN"], ["END"], "OPEN"),
            (["aE", "NDb", "c"], ["END"], "a"),
            (["one", " two", " three"], ["three", " two"], "one"),
            (["x[a,", "b]y"], ["[a,b]"], "x"),
        ],
    )
    def test_stop_strings(self, rote, answer, model_copy, tokens, stops, text):
        make_reciting_model(model_copy, *tokens, END)
        flags = [flag for stop in stops for flag in ("--stop", stop)]
        assert rote("run", "-m", model_copy, *flags, "Hi").stdout == text + "\n"
        result = answer(model_copy, *flags, "Hi")
        assert (result["text"], result["finish_reason"]) == (text, "stop")

    @pytest.mark.parametrize("end", [40, 41, END], ids=["config", "generation_config", "tokenizer"])
    def test_every_end_token_stops(self, answer, model_copy, end):
        make_reciting_model(model_copy, "said", end, "more", "more")
        update_json(model_copy / "config.json", eos_token_id=40)
        update_json(model_copy / "generation_config.json", eos_token_id=[42, 41])
        result = answer(model_copy, "-n", 4, "Hi")
        assert (result["text"], len(result["token_ids"]), result["finish_reason"]) == ("said", 1, "stop")
        assert answer(model_copy, "-n", 4, "--ignore-eos", "Hi")["text"].endswith("moremore")

    def test_a_padding_token_has_no_text(self, answer, model_copy):
        result = answer(make_reciting_model(model_copy, "before", 500, "after", END), "Hi")
        assert (result["text"], result["token_ids"][1]) == ("beforeafter", 500)

    def test_the_context_ends_an_answer(self, rote, die):
        outcome = rote("run", "-m", die, "--json", "--context", 64, "-n", 20, "--token-ids", ",".join(["5"] * 60))
        assert (outcome.json()["text"], outcome.json()["finish_reason"]) == ("aaaa", "length")
        assert "cut short" in outcome.stderr and "context of 64" in outcome.stderr

    def test_max_tokens_ends_an_answer(self, rote, die):
        outcome = rote("run", "-m", die, "-n", 3, "Hi")
        assert outcome.stdout == "aaa\n" and "--max-tokens" in outcome.stderr


class TestSampling:
    @pytest.mark.parametrize(
        ("flags", "temperature", "kept"),
        [
            ([], 1, "a"),
            (["--seed", 5], 1, "a"),
            (["--temperature", 0, "--top-k", 3], 1, "a"),
            (["--temperature", 1], 1, "abcd"),
            (["--temperature", 0.5], 0.5, "abcd"),
            (["--top-k", 2], 1, "ab"),
            (["--top-p", 0.8], 1, "abc"),
            (["--min-p", 0.5], 1, "ab"),
        ],
    )
    def test_frequencies(self, answer, die, flags, temperature, kept):
        draws = 2000
        counts = Counter(answer(die, "-n", draws, *flags, "Hi")["text"])
        assert set(counts) == set(kept)
        weights = np.exp(np.array([DIE[token] for token in kept]) / temperature)
        # Four standard deviations.
        assert [counts[token] / draws for token in kept] == pytest.approx(weights / weights.sum(), abs=0.045)

    @pytest.mark.parametrize(
        ("flags", "text"),
        [
            (["--presence-penalty", 1.25], "abcaaa"),
            (["--frequency-penalty", 0.7], "abacba"),
            (["--repetition-penalty", 1.5], "abaaaa"),
            (["--repetition-penalty", 4, "--raw", "a"], "bcaaaa"),
        ],
    )
    def test_penalties(self, answer, die, flags, text):
        prompt = [] if "--raw" in flags else ["--token-ids", 5]
        assert answer(die, "-n", 6, *flags, *prompt)["text"] == text

    def test_the_model_sets_the_defaults(self, answer, die):
        update_json(die / "generation_config.json", do_sample=True, top_k=2)
        assert set(answer(die, "-n", 200, "Hi")["text"]) == set("ab")
        assert set(answer(die, "-n", 200, "--top-k", 3, "Hi")["text"]) == set("abc")
        assert set(answer(die, "-n", 200, "--temperature", 0, "Hi")["text"]) == set("a")

    def test_a_seed_reproduces(self, rote, answer, tiny_llama):
        flags = ["-n", 40, "--ignore-eos", "--temperature", 1, "Hi"]
        drawn = rote("run", "-m", tiny_llama, "--json", "--seed", "random", *flags)
        seed = drawn.json()["seed"]
        assert 0 < seed < 2**53 and f"seed {seed}" in drawn.stderr
        assert answer(tiny_llama, "--seed", seed, *flags) == drawn.json()
        assert answer(tiny_llama, *flags) == answer(tiny_llama, "--seed", 0, *flags)
        assert answer(tiny_llama, *flags)["token_ids"] != answer(tiny_llama, "--seed", 1, *flags)["token_ids"]

    def test_logprobs_come_before_temperature_and_penalties(self, answer, die):
        result = answer(die, "-n", 8, "--logprobs", 2, "--temperature", 3, "--presence-penalty", 1, "Hi")
        total = np.log(np.exp(list(DIE.values())).sum())
        assert [entry["token_id"] for entry in result["logprobs"]] == result["token_ids"]
        for letter, entry in zip(result["text"], result["logprobs"], strict=True):
            assert entry["logprob"] == pytest.approx(DIE[letter] - total, abs=1e-4)
            assert [top["logprob"] for top in entry["top"]] == pytest.approx([2 - total, 1.5 - total], abs=1e-4)


class TestRequestHash:
    BASE = ("-n", 20, "--temperature", 1, "--logprobs", 1, "Why is the sky blue?")

    def test_speed_flags_and_the_folder_change_nothing(self, answer, tiny_llama, model_copy):
        speed = ["--threads", 1, "--prefill-chunk", 3, "--max-batch", 2, "--kv-tokens", 512, "--no-prefix-cache"]
        assert answer(model_copy, *self.BASE, *speed) == answer(tiny_llama, *self.BASE)

    def test_every_setting_counts(self, answer, tiny_llama):
        changes = [[], ["More."], ["-n", 19], ["--seed", 1], ["--stop", "x"], ["--ignore-eos"], ["--logprobs", 2]]
        changes += [[f"--{name}", 0.5] for name in ("temperature", "top-p", "min-p")] + [["--top-k", 7]]
        changes += [[f"--{name}-penalty", 0.5] for name in ("repetition", "presence", "frequency")]
        assert len({answer(tiny_llama, *self.BASE, *change)["request_hash"] for change in changes}) == len(changes)

    def test_the_model_counts(self, answer, model_copy):
        hashes = {answer(model_copy, *self.BASE)["request_hash"]}
        update_json(model_copy / "config.json", rms_norm_eps=1e-4)
        hashes.add(answer(model_copy, *self.BASE)["request_hash"])
        weights = bytearray((model_copy / "model.safetensors").read_bytes())
        weights[-2] ^= 1
        (model_copy / "model.safetensors").write_bytes(weights)
        hashes.add(answer(model_copy, *self.BASE)["request_hash"])
        assert len(hashes) == 3


class TestStreams:
    @pytest.mark.parametrize("flags", [[], ["-q"], ["-v"], ["--stats"], ["--device", "auto"]])
    def test_stdout_has_only_the_answer(self, rote, model_copy, flags):
        long_line = "word " * 100
        outcome = rote("run", "-m", make_reciting_model(model_copy, long_line, END), *flags, "Hi")
        assert outcome.stdout == long_line + "\n"
        assert "\x1b" not in outcome.stderr and "\r" not in outcome.stderr

    def test_quiet_hides_warnings(self, rote, die):
        assert rote("run", "-m", die, "--device", "auto", "-q", "-n", 1, "Hi").stderr == ""

    def test_auto_says_when_it_takes_the_cpu(self, rote, die):
        outcome = rote("run", "-m", die, "--device", "auto", "--stats", "-n", 1, "Hi", env={"CUDA_VISIBLE_DEVICES": ""})
        assert "running on the CPU" in outcome.stderr and outcome.stats()["device"] == "cpu"

    def test_stats(self, rote, device, die):
        stats = rote("run", "-m", die, "--stats", "-n", 50, "--token-ids", "5,6,7").stats()
        assert stats["device"] == device.split(":")[0]
        assert (stats["prompt_tokens"], stats["generated_tokens"], stats["decode_step_allocations"]) == ("3", "50", "0")
        rates = ["prompt_tokens_per_second", "decode_tokens_per_second"]
        assert all(float(stats[name]) > 0 for name in [*rates, "load_seconds", "pool_misses", "pool_peak_bytes"])

    @pytest.mark.parametrize("waiting", [b"", b"unread"])
    def test_a_prompt_never_waits_for_stdin(self, rote, die, waiting):
        reader, writer = os.pipe()
        os.write(writer, waiting)
        outcome = rote("run", "-m", die, "-n", 1, "Hi", stdin=reader)
        os.close(writer)
        assert ("stdin" in outcome.stderr) == bool(waiting)
        assert os.read(reader, 100) == waiting
        os.close(reader)

    def test_control_codes_reach_a_pipe_but_no_terminal(self, rote, model_copy):
        make_reciting_model(model_copy, "\x1b[2J", "\a\tok\r\n", END)
        assert rote("run", "-m", model_copy, "Hi").stdout == "\x1b[2J\a\tok\r\n\n"
        with Terminal(rote, "run", "-m", model_copy, "Hi") as terminal:
            assert terminal.finish() == (0, "\\u001b[2J\\u0007\tok\r\n\r\n")

    def test_a_terminal_is_not_read_without_a_prompt(self, rote, die):
        with Terminal(rote, "run", "-m", die) as terminal:
            code, shown = terminal.finish()
        assert code == 2 and "no prompt" in shown

    @pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (None, 141)])
    def test_interruptions(self, rote, model_copy, stop, code):
        with rote.start("run", "-m", make_endless_model(model_copy), "Hi") as process:
            assert process.stdout.read(4) == b"lala"
            if stop is None:
                process.stdout.close()
            else:
                process.send_signal(stop)
            assert (process.wait(60), process.stderr.read()) == (code, b"")

    def test_a_failed_write_is_an_error(self, rote, die):
        with open("/dev/full", "wb") as full:
            assert "stdout: No space left" in rote.error("run", "-m", die, "Hi", stdout=full, code=3)
        assert "stdout" in rote.error("run", "-m", die, "Hi", preexec_fn=lambda: os.close(1), code=3)
