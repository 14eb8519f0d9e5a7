"""Makes the table of docs/layers.md: real models against a sound twin, and against planted faults.

    python scripts/experiments/layers.py [MODEL [KERNEL ...]]

It needs transformers, and downloads each model from Hugging Face. Time is that of the call of
`assert_conforms`. Memory is the peak of the summed proportional set sizes of all the processes,
the two models included.
"""

import copy
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from opcheck.conformance import UsageError, assert_conforms

PROMPT = (
    "The quick brown fox jumps over the lazy dog, and then it runs far away into the forest, where"
    " nobody can find it again for many years to come."
)
Change = Callable[[Any], object]


def norm_with_a_16_bit_sum(norm: Any) -> None:
    def forward(x: torch.Tensor) -> torch.Tensor:
        total = torch.zeros_like(x[..., 0])
        for square in (x * x).unbind(-1):
            total = total + square
        scale = torch.rsqrt(total.float()[..., None] / x.shape[-1] + norm.variance_epsilon)
        return norm.weight * (x.float() * scale).to(x.dtype)

    norm.forward = forward


def other_rotary_base(model: Any) -> None:
    config = copy.deepcopy(model.config)
    config.rope_parameters["rope_theta"] = 10_000.0
    model.model.rotary_emb = type(model.model.rotary_emb)(config)


def halved_gradient(module: Any) -> None:
    forward = module.forward
    module.forward = lambda x: forward(x / 2 + (x / 2).detach())


def setting(path: str, name: str, value: Any) -> Change:
    return lambda model: setattr(model.get_submodule(path), name, value)


def at(path: str, change: Change) -> tuple[str, Change]:
    return path, lambda model: change(model.get_submodule(path))


def replaced(path: str, module: nn.Module) -> tuple[str, Change]:
    return path, lambda model: model.set_submodule(path, module)


def set_at(path: str, name: str, value: Any) -> tuple[str, Change]:
    return path, setting(path, name, value)


def text(name: str) -> Any:
    return transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")


def padded_batch(name: str) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return tokenizer([PROMPT, "A short one."], padding=True, return_tensors="pt")


def text_and_answer(name: str) -> Any:
    prompt = text(name)
    return {**prompt, "decoder_input_ids": prompt.input_ids[:, :8]}


def image(_: str) -> Any:
    coarse = torch.randn(1, 3, 28, 28, generator=torch.Generator().manual_seed(0))
    return {"pixel_values": nn.functional.interpolate(coarse, 224, mode="bicubic").bfloat16()}


@dataclass(frozen=True)
class Model:
    name: str
    loader: str
    inputs: Callable[[str], Any]
    faults: dict[str, tuple[str, Change]]
    """Each with the layer at which it must be placed."""
    attention: str = "sdpa"

    def loaded(self, attention: str) -> Any:
        loader = getattr(transformers, self.loader)
        return loader.from_pretrained(
            self.name, dtype=torch.bfloat16, attn_implementation=attention
        )


MODELS = {
    "smollm2": Model(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "AutoModelForCausalLM",
        text,
        {
            "activation": replaced("model.layers.17.mlp.act_fn", nn.GELU()),
            "rotary-base": ("model.rotary_emb", other_rotary_base),
            "16-bit-sum": at("model.layers.9.post_attention_layernorm", norm_with_a_16_bit_sum),
        },
    ),
    "distilgpt2": Model(
        "distilbert/distilgpt2",
        "AutoModelForCausalLM",
        text,
        {"backward": at("transformer.h.4.ln_2", halved_gradient)},
    ),
    "minilm": Model(
        "sentence-transformers/all-MiniLM-L6-v2",
        "AutoModel",
        padded_batch,
        {"scale": set_at("encoder.layer.3.attention.self", "scaling", 1.1 * 32**-0.5)},
    ),
    "t5": Model(
        "google-t5/t5-small",
        "AutoModelForSeq2SeqLM",
        text_and_answer,
        {
            "buckets": set_at(
                "encoder.block.0.layer.0.SelfAttention", "relative_attention_max_distance", 64
            )
        },
    ),
    "resnet": Model(
        "microsoft/resnet-50",
        "AutoModelForImageClassification",
        image,
        {"eps": set_at("resnet.encoder.stages.2.layers.1.layer.1.normalization", "eps", 1e-1)},
        attention="eager",
    ),
}


def _family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _family(int(child))


@contextmanager
def watched() -> Iterator[dict[str, float]]:
    """Gives the peak of memory in GB, and the seconds on the clock and on the processor."""
    found, done, ticks = {"memory": 0.0}, threading.Event(), dict[int, int]()
    start, before = time.monotonic(), time.process_time()

    def watch() -> None:
        while not done.wait(0.5):
            total = 0
            for pid in _family(os.getpid()):
                with suppress(OSError, IndexError):
                    sizes = Path(f"/proc/{pid}/smaps_rollup").read_text()
                    total += int(re.findall(r"^Pss:\s*(\d+)", sizes, re.MULTILINE)[0])
                    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                    ticks[pid] = (int(fields[11]) + int(fields[12])) * (pid != os.getpid())
            found["memory"] = max(found["memory"], total * 1024 / 1e9)
        found["watching"] = time.thread_time()

    (thread := threading.Thread(target=watch)).start()
    try:
        yield found
    finally:
        done.set()
        thread.join()
        own = time.process_time() - before - found["watching"]
        found["cpu"] = own + sum(ticks.values()) / os.sysconf("SC_CLK_TCK")
        found["clock"] = time.monotonic() - start


def main(chosen: str = "", *kernels: str) -> None:
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    print("| Model | Kernel | Verdict | Seconds | CPU seconds | GB |\n|---|---|---|---|---|---|")
    for title in [chosen] if chosen else MODELS:
        model = MODELS[title]
        formula, inputs = model.loaded("eager"), model.inputs(model.name)
        for name in kernels or ["sound", *model.faults]:
            kernel = model.loaded(model.attention)
            path, change = model.faults.get(name, ("", lambda _: None))
            change(kernel)
            with watched() as cost:
                try:
                    report = assert_conforms(kernel, formula, (), inputs)
                    coarsest = report.coverage.coarsest
                    verdict, details = "PASS", "\n".join([*report.notes, str(coarsest)])
                except AssertionError as error:
                    places = re.findall(r"in \d+: layer (\S+)", details := str(error))
                    verdict = f"FAIL at `{'`, `'.join(places)}`" + ", WRONGLY" * (places != [path])
                except UsageError as error:
                    verdict, details = "INCOMPLETE", str(error)
            figures = f"{cost['clock']:.0f} | {cost['cpu']:.0f} | {cost['memory']:.1f}"
            print(f"| {title} | {name} | {verdict} | {figures} |", flush=True)
            print(details, file=sys.stderr, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
