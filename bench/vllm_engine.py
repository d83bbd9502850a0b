"""vLLM with random weights, timed by the definitions of `moerun bench`. Written for vLLM 0.26."""

import json
import random
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from vllm import EngineArgs, LLMEngine, SamplingParams
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader
from vllm.sampling_params import RequestOutputKind
from vllm.usage.usage_lib import UsageContext

# The layers add little to an embedding, so different tokens keep choosing different experts.
DEVIATIONS = {"embed": 1.0, "router": 0.02, "lm_head": 0.02}
LAYER_DEVIATION = 0.004
MXFP4_EXPONENT = 127 - 9


def randomise(name: str, values: torch.Tensor) -> None:
    if name.endswith("weight_scale"):
        values.fill_(MXFP4_EXPONENT)
    elif values.dtype == torch.uint8:
        values.random_()
    elif "norm" in name or name.endswith("_scale"):
        values.fill_(1)
    else:
        named = (deviation for part, deviation in DEVIATIONS.items() if part in name)
        values.normal_(std=next(named, LAYER_DEVIATION))


class RandomWeights(DummyModelLoader):  # type: ignore[misc]
    """vLLM's own dummy weights send all tokens to the same few experts, which is far less work."""

    def load_weights(self, model: torch.nn.Module, model_config: Any) -> None:
        for name, parameter in model.named_parameters():
            randomise(name, parameter.data)


# The engine's process runs this too, since it is forked from the main script or imports it.
register_model_loader("random")(RandomWeights)


@dataclass
class Batch:
    first_token_s: float  # Until every sequence had one.
    decode_tokens_per_s: float  # From then on.


class Engine:
    """It has the defaults of `vllm serve`, but no prefix cache, tokenizer or HTTP."""

    def __init__(self, config: dict[str, Any], folder: Path, **settings: Any) -> None:
        (folder / "config.json").write_text(json.dumps(config))
        self.vocabulary = range(config["vocab_size"])
        arguments = EngineArgs(
            model=str(folder),
            load_format="random",
            skip_tokenizer_init=True,
            enable_prefix_caching=False,
            disable_log_stats=True,
            **settings,
        )
        self.engine = LLMEngine.from_engine_args(arguments, UsageContext.OPENAI_API_SERVER)

    def run(self, sequences: int, input_tokens: int, output_tokens: int) -> Batch:
        """Sends the requests at once."""
        sampling = SamplingParams(
            temperature=0,
            max_tokens=output_tokens,
            ignore_eos=True,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
        )
        prompts = [random.choices(self.vocabulary, k=input_tokens) for _ in range(sequences)]
        start = time.monotonic()
        for prompt in prompts:
            self.engine.add_request(uuid.uuid4().hex, {"prompt_token_ids": prompt}, sampling)
        answering: set[str] = set()
        while len(answering) < sequences:
            answering.update(result.request_id for result in self.engine.step())
        prompts_done = time.monotonic()
        decoded = 0
        while self.engine.has_unfinished_requests():
            decoded += sum(len(result.outputs[0].token_ids) for result in self.engine.step())
        return Batch(prompts_done - start, decoded / (time.monotonic() - prompts_done))

    def close(self) -> None:
        self.engine.engine_core.shutdown()
