"""vLLM 0.26 at its best for offline batches: FlashAttention 3, graphs for every batch size, and large steps."""

import os
import time
from pathlib import Path
from typing import Any

from tools.bench.jobs import WORKS, rows_of

# So that it reaches no network, and compiles nothing while it is timed.
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "FLASHINFER_DISABLE_JIT": "1",
}
GRAPH_SIZES = [1, 2, 4, 8, 16, 24, *range(32, 256, 16), *range(256, 512, 32), *range(512, 1025, 64)]


class Vllm:
    def __init__(self, folder: Path, works: list[str], more_settings: dict[str, Any]) -> None:
        os.environ.update(ENVIRONMENT)
        import vllm  # Late, as it reads the environment.

        settings = {
            "dtype": "bfloat16",
            "skip_tokenizer_init": True,
            "generation_config": "vllm",
            "max_model_len": 1
            + max(work.shared + work.prompt[1] + work.answer[1] for work in map(WORKS.__getitem__, works)),
            "max_num_seqs": 1024,
            "max_num_batched_tokens": 16384,
            "enable_prefix_caching": True,
            "async_scheduling": True,
            "attention_backend": "FLASH_ATTN",
            "compilation_config": {"cudagraph_capture_sizes": GRAPH_SIZES},
            "enable_flashinfer_autotune": False,
        }
        self.sampling = vllm.SamplingParams
        self.llm = vllm.LLM(str(folder), **settings | more_settings)

    def time(self, name: str, seeds: range) -> float:
        """The seconds of the fastest run."""
        self.run([row | {"max_tokens": min(row["max_tokens"], 4)} for row in rows_of(name, -1)[:256]])
        return min(self.run(rows_of(name, seed)) for seed in seeds)

    def run(self, rows: list[dict[str, Any]]) -> float:
        prompts = [{"prompt_token_ids": row.pop("prompt_token_ids")} for row in rows]
        settings = [self.sampling(detokenize=False, **row) for row in rows]
        self.llm.reset_prefix_cache()
        start = time.perf_counter()
        results = self.llm.generate(prompts, settings, use_tqdm=False)
        seconds = time.perf_counter() - start
        if [len(result.outputs[0].token_ids) for result in results] != [row["max_tokens"] for row in rows]:
            raise SystemExit("an answer of vLLM's has the wrong length")
        return seconds
