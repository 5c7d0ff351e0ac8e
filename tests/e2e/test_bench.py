import math


def test_prints_every_rate_beside_its_ceiling(rote, tiny_llama):
    run = rote("bench", "-m", tiny_llama, "--prompt", "40", "--depth", "100", "--batch", "3")
    lines = dict(line.split(": ") for line in run.stdout.splitlines())
    for work in ("prefill", "decode", "batch"):
        for name in (f"{work}_tokens_per_second", f"{work}_ceiling"):
            assert 0 < float(lines[name]) < math.inf


def test_work_beyond_the_context_is_refused(rote, tiny_llama):
    run = rote("bench", "-m", tiny_llama, "--context", "64", "--prompt", "64", code=2)
    assert "has 64" in run.stderr
