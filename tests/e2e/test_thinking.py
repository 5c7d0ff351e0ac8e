"""A reasoning model's thinking is kept apart from its answer."""

import json
import shutil

import pytest
from checkpoints import END, START, add_tokens, make_bigram_model, make_endless_model, make_reciting_model, update_json
from jobs import lines, parse

THOUGHT = ["\n\n\n", "Hmm", ".\n\n", "Yes", ".\n", "</think>", "\n\n", "Four", "!", END]


@pytest.fixture(params=["the model opens", "the template opens"])
def thinker(request, model_copy):
    if request.param == "the model opens":
        return make_reciting_model(model_copy, "<think>", *THOUGHT)
    make_reciting_model(model_copy, *THOUGHT[1:])
    end_prompts_with(model_copy, "<think>\n")
    return model_copy


def end_prompts_with(folder, text):
    add_tokens(folder, "<think>", "</think>")
    update_json(folder / "tokenizer_config.json", chat_template="{{ messages[-1].content }}{{ '" + text + "' }}")


def test_thinking_goes_to_reasoning_or_to_stderr(rote, thinker):
    result = rote("run", "-m", thinker, "--json", "2+2?").json()
    assert (result["reasoning"], result["text"], result["finish_reason"]) == ("Hmm.\n\nYes.", "Four!", "stop")
    row = rote("batch", "-m", thinker, "-", input='{"prompt": "2+2?"}\n').json()
    assert (row["reasoning"], row["text"]) == (result["reasoning"], result["text"])
    for outcome in (rote("run", "-m", thinker, "2+2?"), rote("chat", "-m", thinker, input="2+2?\n")):
        assert outcome.stdout == "Four!\n" and "Hmm.\n\nYes.\n" in outcome.stderr


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize(
    ("lead", "start", "end"),
    [(["\n\n"], "<think>", "</think>"), ([" ", "\n\n"], "<think>", "</think>"), ([], "[THINK]", "[/THINK]")],
)
def test_leading_space_and_other_marks(rote, model_copy, lead, start, end, special):
    add_tokens(make_reciting_model(model_copy, *lead, start, "Hmm", end, "Four", END), start, end, special=special)
    result = rote("run", "-m", model_copy, "--json", "--stop", "\n", "2+2?").json()
    assert (result["reasoning"], result["text"]) == ("Hmm", "Four")


def test_leading_space_without_thinking_is_part_of_the_answer(rote, model_copy):
    make_reciting_model(model_copy, "\n\n", "Four", "<think>", "</think>", END)
    assert rote("run", "-m", model_copy, "2+2?").stdout == "\n\nFour<think></think>\n"


def test_stops_are_about_the_answer(rote, thinker):
    result = rote("run", "-m", thinker, "--json", "--stop", "Yes", "--stop", "\n", "--stop", "!", "2+2?").json()
    assert (result["reasoning"], result["text"]) == ("Hmm.\n\nYes.", "Four")


def test_running_out_while_thinking_is_an_error_that_keeps_the_thinking(rote, thinker):
    result = rote("run", "-m", thinker, "--json", "-n", 3, "2+2?", code=3).json()
    assert (result["error"]["code"], result["text"]) == ("truncated", "") and result["reasoning"].startswith("Hmm")
    assert rote("run", "-m", thinker, "-n", 3, "2+2?", code=3).stdout == ""
    assert rote("chat", "-m", thinker, "-n", 3, input="a\nb\n", code=1).stderr.count("still thinking") == 2


def test_an_answer_that_ends_inside_its_thinking_is_an_error(rote, model_copy):
    make_reciting_model(model_copy, "<think>", "Hmm", END, "</think>")
    result = rote("run", "-m", model_copy, "--json", "2+2?", code=3).json()
    assert (result["error"]["code"], result["reasoning"]) == ("truncated", "Hmm")


@pytest.mark.parametrize(
    ("start", "reasoning", "text"),
    [
        ("<think>So", "Hmm", "Four"),
        ("The tag <think> is", None, "Hmm</think>Four"),
        ("<think>a</think>b <think>", None, "Hmm</think>Four"),
    ],
)
def test_a_continued_message_is_thinking_only_if_it_starts_so(rote, model_copy, start, reasoning, text):
    add_tokens(make_reciting_model(model_copy, "Hmm", "</think>", "Four", END), "<think>", "</think>")
    messages = [{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": start}]
    record = rote(
        "batch", "-", "-m", model_copy, input=json.dumps({"messages": messages, "continue_final_message": True})
    ).json()
    assert (record.get("reasoning"), record["text"]) == (reasoning, text)


def test_an_openai_row_keeps_the_thinking_that_ran_out(rote, thinker):
    body = {"messages": [{"role": "user", "content": "2+2?"}], "max_tokens": 3}
    row = json.dumps({"custom_id": "a", "url": "/v1/chat/completions", "body": body})
    record = rote("batch", "-m", thinker, "-", input=row, code=1).json()
    assert (record["response"], record["error"]["code"]) == (None, "truncated")
    assert record["partial_body"]["choices"][0]["message"]["reasoning"].startswith("Hmm")


def test_a_stop_string_in_the_thinking_does_not_end_a_near_match(rote, model_copy, tmp_path):
    def prefer(likelier, other):
        thought = {START: {"<think>": 8}, "<think>": {"Hmm.": 8}, "Hmm.": {"</think>": 8}}
        make_bigram_model(model_copy, thought | {"</think>": {likelier: 8, other: 7.9375}})

    suite = tmp_path / "suite.jsonl"
    suite.write_text('{"prompt": "2+2?", "stop": "."}')
    prefer("Four.", "4.")
    rote("check", suite, "--record", suite, "-m", model_copy)
    suite.write_text(suite.read_text().replace('"build":"', '"build":"another'))
    prefer("4.", "Four.")
    assert "near matches: 1;" in rote("check", suite, "-m", model_copy).stdout


def test_a_template_may_close_the_thinking(rote, model_copy):
    make_reciting_model(model_copy, "Four", END)
    end_prompts_with(model_copy, "<think>\n\n</think>\n\n")
    result = rote("run", "-m", model_copy, "--json", "2+2? <think>").json()
    assert result["text"] == "Four" and "reasoning" not in result


def test_raw_text_is_not_split(rote, model_copy):
    make_reciting_model(model_copy, "<think>", *THOUGHT)
    assert rote("run", "-m", model_copy, "--raw", "2+2?").stdout == "<think>" + "".join(THOUGHT[:-1]) + "\n"


@pytest.fixture
def rambler(model_copy):
    """It thinks for ever, and answers at once when that is closed."""
    update_json(model_copy / "config.json", max_position_embeddings=16384)
    thought = {START: {"<think>": 8}, "<think>": {"la": 8}, "la": {"la": 8}}
    make_bigram_model(model_copy, thought | {"</think>": {"Four": 8}, "Four": {END: 8}})
    add_tokens(model_copy, "<think>", "</think>")
    return model_copy


@pytest.mark.parametrize("budget", [0, 1, 20])
@pytest.mark.parametrize("flags", [[], ["--temperature", 0.5], ["--choice", "Four", "--choice", "Five"]])
def test_a_budget_gives_an_answer_after_that_many_tokens(rote, rambler, budget, flags):
    result = rote("run", "-m", rambler, "--json", "--logprobs", 0, "--thinking-budget", budget, *flags, "?").json()
    assert (result["reasoning"], result["text"], result["reached_thinking_budget"]) == ("la" * budget, "Four", True)
    assert result["logprobs"][budget + 1]["logprob"] < -60  # The model's own, for a token that it was given.


def test_a_batch_answers_with_default_flags_and_counts_the_rows_that_reached_the_budget(rote, rambler):
    rows = [{"prompt": "?"}, {"prompt": "?", "thinking_budget": 5000}, {"prompt": "?", "raw": True}]
    outcome = rote("batch", "-m", rambler, "-", input=lines(rows))
    usual, longer, raw = parse(outcome.stdout)
    assert (usual["reasoning"], usual["text"], longer["reasoning"]) == ("la" * 4096, "Four", "la" * 5000)
    assert len(raw["token_ids"]) == 1024
    assert "2 of the new answers reached the thinking budget" in outcome.stderr
    assert rote("batch", "-m", rambler, "-", "--context", 300, input=lines(rows[:1])).json()["text"] == "Four"
    assert "--thinking-budget" in rote("batch", "-m", rambler, "-", "-n", 50, input=lines(rows[:1]), code=1).stdout


def test_an_answer_without_thinking_keeps_the_usual_length(rote, model_copy):
    add_tokens(make_endless_model(model_copy), "<think>", "</think>")
    record = rote("batch", "-m", model_copy, "-", input='{"prompt": "?"}').json()
    assert (len(record["token_ids"]), record["finish_reason"]) == (1024, "length")


def test_a_recorded_answer_that_reached_its_budget_passes_and_is_judged(rote, rambler, tmp_path):
    suite = tmp_path / "suite.jsonl"
    suite.write_text('{"prompt": "2+2?", "expect": {"equals": "Four"}}')
    rote("check", suite, "--record", suite, "-m", rambler, "--context", 100)
    rote("check", suite, "-m", rambler)
    row = json.loads(suite.read_text())
    row["recorded"]["build"] = "another"
    row["expect"]["token_ids"].insert(1, row["expect"]["token_ids"][1])
    suite.write_text(json.dumps(row))
    assert "thinks past its budget" in rote("check", suite, "-m", rambler, code=1).stdout


@pytest.mark.parametrize("variable", ["enable_thinking", "thinking"])
def test_think_and_effort_set_the_templates_own_variables(rote, model_copy, variable):
    template = "{{ messages[0].content }} {{ " + variable + " }} {{ reasoning_effort }}"
    update_json(model_copy / "tokenizer_config.json", chat_template=template)

    def render(*flags, code=0, **keys):
        return rote(
            "tokenize",
            "-m",
            model_copy,
            "--chat",
            "--text",
            *flags,
            input=json.dumps({"prompt": "?"} | keys),
            code=code,
        )

    assert render("--think", "off").stdout == "? False "
    assert render("--think", "off", "--reasoning-effort", "low", think=True).stdout == "? True low"
    assert "differ" in render("--think", "on", "--template-arg", f"{variable}=false", code=2).stderr


@pytest.mark.parametrize("command", ["run", "chat", "batch"])
@pytest.mark.parametrize("flag", [["--think", "on"], ["--reasoning-effort", "low"], ["--thinking-budget", 9]])
def test_a_model_that_cannot_think_refuses_the_flags(rote, tiny_llama, command, flag):
    arguments = [command, "-m", tiny_llama, *flag, *([] if command == "chat" else ["-"])]
    assert flag[0][2:].replace("-", "_") + " is set" in rote.error(*arguments, input='{"prompt": "?"}', code=2)


@pytest.mark.parametrize(
    ("name", "has_switch", "has_levels"),
    [
        ("gemma4_31b", True, False),
        ("gemma4_e2b", True, False),
        ("gpt_oss", False, True),
        ("qwen3_8", True, True),
        ("qwen3_5_nothink", True, False),
        ("qwen3_vl", False, False),
        ("ministral3_reasoning", False, False),
    ],
)
def test_published_templates_switches_are_found(rote, model_copy, outside, name, has_switch, has_levels):
    shutil.copyfile(outside / f"next/templates/{name}.jinja", model_copy / "chat_template.jinja")
    update_json(model_copy / "tokenizer_config.json", bos_token="<s>")
    for flag, is_known in ((["--think", "on"], has_switch), (["--reasoning-effort", "low"], has_levels)):
        rote("tokenize", "-m", model_copy, "--chat", *flag, input='{"prompt": "?"}', code=0 if is_known else 2)


def test_a_budget_turns_thinking_on_and_a_continuation_off(rote, model_copy):
    add_tokens(model_copy, "<think>", "</think>")
    update_json(model_copy / "tokenizer_config.json", chat_template="{{ messages[0].content }} {{ enable_thinking }}")
    for keys, text in [({}, "? "), ({"thinking_budget": 5}, "? True"), ({"continuation": "a"}, "? False")]:
        assert (
            rote("tokenize", "-m", model_copy, "--chat", "--text", input=json.dumps({"prompt": "?"} | keys)).stdout
            == text
        )


def test_a_continuation_is_scored_as_the_answer_where_the_template_always_thinks(rote, model_copy):
    make_reciting_model(model_copy, "Hmm", "</think>", "\n\n", "Four")
    end_prompts_with(model_copy, "<think>\n")
    row = rote("batch", "-m", model_copy, "-", input='{"prompt": "2+2?", "continuation": "a"}\n').json()
    plain = rote("tokenize", "-m", model_copy, "--chat", input='{"prompt": "2+2?"}').json()
    assert row["usage"]["prompt_tokens"] == len(plain) + 1 + len(
        rote("tokenize", "-m", model_copy, input="\n\n").json()
    )
