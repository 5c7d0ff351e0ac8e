import json
import re
import signal

import pytest
from terminal import Terminal

from tests.e2e.checkpoints import END, START, make_bigram_model, make_endless_model, make_reciting_model

UP, LEFT, BACKSPACE, CTRL_C, CTRL_D, CTRL_Z = "\x1b[A", "\x1b[D", "\x7f", "\x03", "\x04", "\x1a"


@pytest.fixture
def agreeable(model_copy):
    return make_reciting_model(model_copy, "Yes", END)


def counts(name, stderr):
    return [int(count) for count in re.findall(rf"^{name}: (\d+)", stderr, re.MULTILINE)]


def prompt_ids(rote, model, *turns):
    messages = [{"role": ["user", "assistant"][i % 2], "content": text} for i, text in enumerate(turns)]
    return rote("tokenize", "-m", model, "--chat", input=json.dumps({"messages": messages})).json()


def prompt_length(rote, model, *turns):
    return len(prompt_ids(rote, model, *turns))


def test_each_answer_is_that_of_the_whole_conversation(rote, default_model):
    flags = ["-m", default_model, "-n", 12]
    first = rote("run", *flags, "Name a colour.").stdout
    ids = prompt_ids(rote, default_model, "Name a colour.", first[:-1], "And another?")
    second = rote("run", *flags, "--token-ids", ids).stdout
    assert rote("chat", *flags, input="Name a colour.\nAnd another?\n").stdout == first + second


def test_piped_lines_are_turns(rote, agreeable):
    outcome = rote("chat", "-m", agreeable, "--stats", input="\ufeffOne\r\n\nTwo\n/clear\nThree\n/exit\nFour\n")
    assert outcome.stdout == "Yes\n" * 3 and "\x1b" not in outcome.stderr
    expected = [["One"], ["One", "Yes", "Two"], ["Three"]]
    assert counts("prompt_tokens", outcome.stderr) == [prompt_length(rote, agreeable, *turns) for turns in expected]


def test_earlier_turns_stay_cached_and_change_nothing(rote, tiny_llama):
    flags = ["-m", tiny_llama, "-n", 12, "--temperature", 1, "--seed", 4, "--stats"]
    lines = "The tide comes in twice a day. " * 10 + "\nAnd then?"
    cached, uncached = rote("chat", *flags, input=lines), rote("chat", *flags, "--no-prefix-cache", input=lines)
    assert cached.stdout == uncached.stdout
    first_prompt = counts("prompt_tokens", cached.stderr)[0]
    assert counts("cached_prompt_tokens", cached.stderr)[1] > first_prompt / 2
    assert counts("cached_prompt_tokens", uncached.stderr) == [0, 0]


def test_the_seed_is_drawn_and_reported(rote, model_copy):
    flags = ["-m", make_bigram_model(model_copy, {START: {"x": 0, "y": 0}}), "-n", 64, "--temperature", 1]
    first, second = (rote("chat", *flags, input="Hi\nHi\n") for _ in range(2))
    assert len(set((first.stdout + second.stdout).split())) == 4
    seed = re.search(r"seed (\d+)", first.stderr)[1]
    assert rote("chat", *flags, "--seed", seed, input="Hi\nHi\n").stdout == first.stdout


@pytest.mark.parametrize(
    ("flags", "bad_line", "cause"),
    [
        (["--context", 128], b"~" * 200, "the context holds 128"),
        (["--kv-tokens", 128], b"~" * 200, "--kv-tokens"),
        ([], b"caf\xe9", "UTF-8"),
    ],
)
def test_a_bad_turn_is_dropped_and_the_rest_kept(rote, agreeable, flags, bad_line, cause):
    outcome = rote("chat", "-m", agreeable, "--stats", *flags, input=b"One\n" + bad_line + b"\nTwo\n", code=1)
    assert outcome.stdout == "Yes\nYes\n" and cause in outcome.stderr and "dropped" in outcome.stderr
    assert counts("prompt_tokens", outcome.stderr)[1] == prompt_length(rote, agreeable, "One", "Yes", "Two")


def test_it_needs_a_template(rote, tiny_llama_odd):
    assert "no chat template" in rote.error("chat", "-m", tiny_llama_odd, code=3)


def test_editing_and_history_in_any_locale(rote, model_copy):
    # The template shows what was typed by refusing it.
    (model_copy / "chat_template.jinja").write_text(
        "{% set text = messages[-1].content %}"
        "{% if 'é' in text %}{{ raise_exception('got <' + text + '>') }}{% endif %}{{ text }}"
    )
    with Terminal(rote, "chat", "-m", model_copy, env={"LC_ALL": "C"}) as terminal:
        terminal.read_prompt()
        terminal.type(f"caéü{BACKSPACE}{LEFT}f\r")
        assert "got <café>" in terminal.read_prompt()
        terminal.type(f"{UP} 東京\r")
        assert "got <café 東京>" in terminal.read_prompt()
        terminal.type(CTRL_D)
        assert terminal.finish()[0] == 0


def test_ctrl_c_stops_only_the_answer(rote, model_copy):
    with Terminal(rote, "chat", "-m", make_endless_model(model_copy)) as terminal:
        for _ in range(2):
            terminal.read_prompt()
            terminal.type("Sing\r")
            terminal.read_until("lalala")
            terminal.type(CTRL_C)
        terminal.read_prompt()
        terminal.type("Half a line")
        terminal.read_until("Half a line")
        terminal.wait_until_asleep()
        terminal.type(CTRL_C)
        terminal.read_prompt()
        terminal.type("/exit\r")
        assert terminal.finish()[0] == 0


def test_ctrl_z_with_no_shell_to_return_to_loses_nothing(rote, agreeable):
    with Terminal(rote, "chat", "-m", agreeable) as terminal:
        terminal.read_prompt()
        terminal.type(CTRL_Z)
        terminal.read_prompt()
        terminal.type(f"/ext{LEFT}i\r")
        assert terminal.finish()[0] == 0


def test_sigterm_restores_the_terminal(rote, agreeable):
    with Terminal(rote, "chat", "-m", agreeable) as terminal:
        terminal.read_prompt()
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.finish()[0] == 143 and not terminal.is_editing()


def test_a_paste_and_a_quoted_text_are_one_turn_each(rote, agreeable):
    with Terminal(rote, "chat", "-m", agreeable, "--stats") as terminal:
        terminal.read_prompt()
        terminal.type("One\r\r/clear\rTwo\r")
        first = terminal.read_until("pool_")
        terminal.read_prompt()
        for line in ('"""', "/bye", 'Three"""'):
            terminal.type(line + "\r")
            second = terminal.read_prompt()
        terminal.type("/bye\r")
        assert terminal.finish()[0] == 0
    turns = ["One\n\n/clear\nTwo", "Yes", "/bye\nThree"]
    expected = [prompt_length(rote, agreeable, *turns[:count]) for count in (1, 3)]
    assert counts("prompt_tokens", first + second) == expected


def test_commands_are_not_sent(rote, agreeable):
    outcome = rote("chat", "-m", agreeable, input="/help\n/set x\n/etc/hosts is what?\n/bye\nHi\n", code=1)
    assert outcome.stdout == "Yes\n" and "/clear" in outcome.stderr and '"/set x" is no command' in outcome.stderr


def test_a_full_context_forgets_the_oldest_turns(rote, agreeable):
    turns = ["The first.", "Yes", "The second.", "Yes", "The third."]
    context = prompt_length(rote, agreeable, *turns) + 1
    flags = ["-m", agreeable, "--context", context, "-n", 2, "--stats"]
    outcome = rote("chat", *flags, input="\n".join(turns[::2]))
    assert outcome.stdout == "Yes\n" * 3 and outcome.stderr.count("the oldest turn is forgotten") == 1
    assert counts("prompt_tokens", outcome.stderr)[2] == prompt_length(rote, agreeable, *turns[2:])
