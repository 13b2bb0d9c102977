"""Captioners: a tiny Qwen2.5-VL that babbles, and a small real model."""

import os
import string
import subprocess
import sys
from pathlib import Path

import torch

from tests.harness.environment import REAL_HUB
from tests.harness.toy_pipelines import processor, qwen_vl

_TEMPLATE = (
    "{% for part in messages[0].content %}{% if part.type == 'image' %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}{% endfor %}:"
)


def save_toy_captioner(folder):
    """It asks to be sampled, as released ones do, and its words are not even all UTF-8."""
    torch.manual_seed(0)
    parts = qwen_vl(sees=True)
    parts["tokenizer"].chat_template = _TEMPLATE
    model = parts["text_encoder"]
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    model.generation_config.do_sample = True
    letters = set(parts["tokenizer"](string.ascii_letters + " .=é", add_special_tokens=False).input_ids)
    model.generation_config.suppress_tokens = sorted(set(range(model.lm_head.out_features)) - letters)
    model.save_pretrained(folder)
    processor(parts["tokenizer"]).save_pretrained(folder)
    return folder


def real_captioner():
    return real_model("HuggingFaceTB/SmolVLM-256M-Instruct")


def real_model(name):
    """From the real Hub, which the tests' own processes are kept from."""
    patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
    call = f"snapshot_download({name!r}, allow_patterns={patterns})"
    code = f"import huggingface_hub; print(huggingface_hub.{call})"
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    env |= REAL_HUB | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    return Path(subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip())
