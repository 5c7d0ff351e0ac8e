import resource
import signal
import time

import numpy as np
import pytest

from tests.e2e.checkpoints import START, add_bos, make_bigram_model, make_endless_model

TEXT = "The mill runs on the sea.\nTwice a day the tide, café 🦙, comes in.\n"


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=-1, keepdims=True)


@pytest.mark.parametrize("flags", [[], ["--stepwise"], ["--prefill-chunk", 2]])
def test_known_logits(rote, model_copy, tmp_path, flags):
    make_bigram_model(model_copy, {START: {10: 1, 11: 0}, 10: {11: 2, 12: 0}})
    tokens = [5, 10, 12, 11, 10]
    expected = np.full((5, 512), -64.0)
    expected[[0, 2, 3], 10:12] = [1, 0]
    expected[[1, 4], 11:13] = [2, 0]
    logprobs = log_softmax(expected)[range(4), tokens[1:]]

    result = rote("score", "-m", model_copy, "--token-ids", tokens, "--logits", tmp_path / "l.npy", *flags).json()
    assert result["token_ids"] == tokens and result["logprobs"][0] is None
    assert result["logprobs"][1:] == pytest.approx(logprobs, abs=1e-4)
    assert result["perplexity"] == pytest.approx(np.exp(-logprobs.mean()), rel=1e-4)
    logits = np.load(tmp_path / "l.npy")
    assert logits.dtype == np.float32 and logits == pytest.approx(expected, abs=1e-3)


def test_text_gets_a_bos_and_no_template(rote, model_copy):
    ids = rote("tokenize", "-m", model_copy, input=TEXT).json()
    add_bos(model_copy)
    assert rote("score", "-m", model_copy, input=TEXT).json()["token_ids"] == [0, *ids]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_files_as_windows_saves_them(rote, tiny_llama, tmp_path, encoding):
    mark = "\ufeff" if "16" in encoding else ""
    (tmp_path / "text").write_bytes((mark + TEXT.replace("\n", "\r\n")).encode(encoding))
    assert rote("score", "-m", tiny_llama, tmp_path / "text") == rote("score", "-m", tiny_llama, input=TEXT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"caf\xe9", "line 1"), ("text".encode("utf-16-le"), "NUL"), (b"\xff\xfea\x00\x00\xd8", "UTF-16"), (b"", "empty")],
)
def test_unreadable_text_is_refused(rote, tiny_llama, tmp_path, content, cause):
    (tmp_path / "notes.txt").write_bytes(content)
    message = rote.error("score", "-m", tiny_llama, tmp_path / "notes.txt", code=2)
    assert "notes.txt" in message and cause in message


def test_one_token_has_no_perplexity(rote, tiny_llama_odd):
    result = rote("score", "-m", tiny_llama_odd, "--token-ids", 1).json()
    assert result == {"token_ids": [1], "logprobs": [None], "perplexity": None}


def test_the_text_may_fill_the_context_but_not_pass_it(rote, tiny_llama):
    flags = ["score", "-m", tiny_llama, "--context", 64, "--token-ids"]
    assert len(rote(*flags, [5] * 64).json()["logprobs"]) == 64
    assert "65 tokens; the context holds 64" in rote.error(*flags, [5] * 65, code=2)


class TestLogitsFile:
    @pytest.fixture
    def old_file(self, tmp_path):
        """A file that the test must leave as it is, with nothing beside it."""
        path = tmp_path / "out" / "l.npy"
        path.parent.mkdir()
        path.write_text("old")
        yield path
        assert list(path.parent.iterdir()) == [path] and path.read_text() == "old"

    def test_a_failed_write(self, rote, tiny_llama, old_file):
        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        flags = ["-m", tiny_llama, "--logits", old_file]
        assert "l.npy" in rote.error("score", *flags, input=TEXT, preexec_fn=limit_file_size, code=3)

    def test_an_interruption(self, rote, model_copy, old_file, tmp_path):
        (tmp_path / "long").write_text("~" * 200_000)
        flags = ["-m", make_endless_model(model_copy), "--stepwise", "--logits", old_file]
        with rote.start("score", *flags, tmp_path / "long") as process:
            while len(list(old_file.parent.iterdir())) == 1 and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130

    def test_the_input_is_not_overwritten(self, rote, tiny_llama, old_file):
        assert "overwrite" in rote.error("score", "-m", tiny_llama, "--logits", old_file, old_file, code=2)

    def test_a_link_is_followed(self, rote, tiny_llama, tmp_path):
        (tmp_path / "target").touch()
        (tmp_path / "link").symlink_to("target")
        rote("score", "-m", tiny_llama, "--token-ids", "5,6", "--logits", tmp_path / "link")
        assert np.load(tmp_path / "target").shape == (2, 384)
