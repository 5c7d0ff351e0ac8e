"""Input that never ends is refused before it fills memory."""

import pytest


@pytest.mark.parametrize("command", [["run"], ["chat", "-q"], ["score"], ["tokenize"], ["run", "Hi", "--schema", "-"]])
def test_endless_stdin(rote, tiny_llama, command):
    with open("/dev/zero") as zeros:
        assert "over the limit of 64" in rote.refusal(*command, "-m", tiny_llama, stdin=zeros, code=2)
