"""The small files of real checkpoints: from the shared folder if it has them, else from the Hub."""

import functools
import json
from pathlib import Path

import pytest
from programs import SHARED

# By their folders' names in $MOEC_SHARED/models. Meta's and Mistral's need a token.
HUB_NAMES = {
    "deepseek-r1": "deepseek-ai/DeepSeek-R1",
    "deepseek-v3.2": "deepseek-ai/DeepSeek-V3.2",
    "deepseek-v4-flash": "deepseek-ai/DeepSeek-V4-Flash",
    "gemma-4-26b-a4b": "google/gemma-4-26B-A4B-it",
    "gemma-4-26b-a4b-nvfp4": "nvidia/Gemma-4-26B-A4B-NVFP4",
    "glm-4.7-flash": "zai-org/GLM-4.7-Flash",
    "glm-5.2-nvfp4": "nvidia/GLM-5.2-NVFP4",
    "glm-5.3-flash": "zai-org/GLM-5.3-Flash",
    "glm-5.3-fp8": "zai-org/GLM-5.3-FP8",
    "gpt-oss-120b": "openai/gpt-oss-120b",
    "gpt-oss-20b": "openai/gpt-oss-20b",
    "kimi-k2.5": "moonshotai/Kimi-K2.5",
    "llama-3.1-8b": "meta-llama/Llama-3.1-8B-Instruct",
    "llama-4-maverick-17b-128e-instruct-fp8": "meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8",
    "llama-4-scout-17b-16e-instruct": "meta-llama/Llama-4-Scout-17B-16E-Instruct",
    "minimax-m2.7": "MiniMaxAI/MiniMax-M2.7",
    "minimax-m3": "MiniMaxAI/MiniMax-M3",
    "mixtral-8x7b": "mistralai/Mixtral-8x7B-v0.1",
    "nemotron-3-nano-30b-a3b-nvfp4": "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-NVFP4",
    "nemotron-3-super-120b-a12b-nvfp4": "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-NVFP4",
    "nemotron-3.5-lightning-30b-a3b-nvfp4": "nvidia/NVIDIA-Nemotron-3.5-Lightning-30B-A3B-NVFP4",
    "qwen3-0.6b": "Qwen/Qwen3-0.6B",
    "qwen3-235b-a22b-nvfp4": "nvidia/Qwen3-235B-A22B-NVFP4",
    "qwen3-30b-a3b": "Qwen/Qwen3-30B-A3B",
    "qwen3-30b-a3b-fp8": "Qwen/Qwen3-30B-A3B-FP8",
    "qwen3-30b-a3b-nvfp4": "nvidia/Qwen3-30B-A3B-NVFP4",
    "qwen3-32b": "Qwen/Qwen3-32B",
    "qwen3-32b-awq": "Qwen/Qwen3-32B-AWQ",
    "qwen3-next-80b-a3b": "Qwen/Qwen3-Next-80B-A3B-Instruct",
    "qwen3.5-122b-a10b-fp8": "Qwen/Qwen3.5-122B-A10B-FP8",
    "qwen3.5-122b-a10b-nvfp4": "nvidia/Qwen3.5-122B-A10B-NVFP4",
    "qwen3.5-35b-a3b": "Qwen/Qwen3.5-35B-A3B",
    "qwen3.5-397b-a17b-nvfp4": "nvidia/Qwen3.5-397B-A17B-NVFP4",
    "qwen3.6-27b-nvfp4": "nvidia/Qwen3.6-27B-NVFP4",
    "qwen3.6-35b-a3b-fp8": "Qwen/Qwen3.6-35B-A3B-FP8",
    "qwen3.6-35b-a3b-nvfp4": "nvidia/Qwen3.6-35B-A3B-NVFP4",
    "qwen3.8-flash-next": "Qwen/Qwen3.8-Flash-Next",
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
# What a checkpoint may have besides its config.json, without the weights and the vocabulary.
OPTIONAL_FILES = (
    "chat_template.jinja",
    "generation_config.json",
    "hf_quant_config.json",
    "tokenizer_config.json",
)


@functools.cache
def try_download(hub_name, files):
    """Gives (folder, None) or (None, why not). Cached, so that a failure is waited for once."""
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        paths = [hf_hub_download(hub_name, file) for file in files]
        snapshot_download(hub_name, allow_patterns=list(OPTIONAL_FILES))
    except Exception as error:  # The client has an exception for each way of being offline.
        return None, f"{hub_name} cannot be downloaded: {type(error).__name__}"
    return Path(paths[0]).parent, None


def from_hub(hub_name, *files):
    """A folder with the model's settings and `files`. Skips the test if they cannot be had."""
    folder, why_not = try_download(hub_name, ("config.json", *files))
    return folder or pytest.skip(why_not)


def real_model(name, *files):
    """A folder with the settings of the model of that name, and with `files`."""
    folder = SHARED / "models" / name
    return folder if folder.is_dir() else from_hub(HUB_NAMES[name], *files)


def real_template(name):
    folder = real_model(name)
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text("utf-8")
    return json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"]
