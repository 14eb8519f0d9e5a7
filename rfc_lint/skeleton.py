"""A new design document, with the template's parts and a prompt in each."""

import datetime
from dataclasses import dataclass

from opcheck.rfc_lint.finding import Language
from opcheck.rfc_lint.parsing.template import Part, Template, default_template

_NUMERALS = "一二三四五六七八九十"
# The `template-leftover` rule reports each TODO until it is replaced.
_PROMPTS = {
    "overview": ("the background, the goal and why it matters", "相关背景、功能目标和意义"),
    "status": (
        "the related APIs that exist today, and any workaround",
        "现有的相关 API，以及能否用它们组合实现",
    ),
    "survey": (
        "how PyTorch, TensorFlow and NumPy or SciPy do it, with links to their docs and source",
        "PyTorch、TensorFlow、NumPy 或 SciPy 的做法，附文档和源码链接",
    ),
    "comparison": ("the strengths and weaknesses of each", "各方案的优缺点和取舍"),
    "design": (
        "the signature, each parameter with its dtypes, and for any kernel its name, yaml "
        "entry and algorithm, forward and backward",
        "函数签名，各参数的含义和数据类型；如需新 kernel，写明名称、yaml 配置、前向和反向算法",
    ),
    "tests": (
        "devices, dtypes, the reference, the highest rank, graph modes, backward and error cases",
        "设备、数据类型、参考实现、最高维度、图模式、反向和异常用例",
    ),
    "schedule": ("why it is feasible, and the milestones", "可行性依据和时间安排"),
    "impact": ("what else changes, and open questions", "对其他模块的影响和待讨论的问题"),
    "": ("fill this in", "请填写"),
}
_DEVICES = {"cpu": "CPU", "cuda": "GPU"}
_MODES = {"eager": ("dynamic graph", "动态图"), "static": ("static graph", "静态图")}


@dataclass(frozen=True, kw_only=True)
class PlanFacts:
    """What the tests of an operator cover. `error_cases` names inputs that must be refused."""

    dtypes: tuple[str, ...]
    highest_rank: int
    devices: tuple[str, ...] = ("cpu", "cuda")
    modes: tuple[str, ...] = ("eager", "static")
    reference: str = "NumPy"
    backward: bool = True
    error_cases: tuple[str, ...] = ()


def rfc_file_name(name: str, date: datetime.date) -> str:
    """The conventional file name of the design document of the API `name`."""
    return f"{date:%Y%m%d}_api_design_for_{name.removeprefix('paddle.').replace('.', '_')}.md"


def _test_plan(facts: PlanFacts, language: Language) -> list[str]:
    chinese = language == "zh"
    comma = "、" if chinese else ", "
    devices = comma.join(_DEVICES.get(device, device) for device in facts.devices)
    modes = comma.join(_MODES[mode][chinese] for mode in facts.modes)
    dtypes, rank = comma.join(facts.dtypes), facts.highest_rank
    cases = facts.error_cases or (
        "输入不是 Tensor" if chinese else "an input that is not a Tensor",
    )
    errors = "".join(f"\n  - {' '.join(case.split())}" for case in cases)
    if chinese:
        return [
            f"设备：{devices}。",
            f"模式：{modes}。",
            f"数据类型：{dtypes}。",
            f"参考实现：前向结果与 {facts.reference} 对比。",
            f"维度：最高 {rank} 维。",
            "反向：梯度与精确导数对比。" if facts.backward else "不涉及反向。",
            f"异常用例，须报错：{errors}",
        ]
    return [
        f"Devices: {devices}.",
        f"Modes: {modes}.",
        f"Dtypes: {dtypes}.",
        f"Reference: the forward result is compared with {facts.reference}.",
        f"Ranks: up to {rank}.",
        "Backward: compared with the exact derivative." if facts.backward else "No backward.",
        f"Error cases, which raise:{errors}",
    ]


def rfc_skeleton(
    name: str,
    *,
    date: datetime.date,
    file_name: str | None = None,
    facts: PlanFacts | None = None,
    language: Language = "en",
    template: Template | None = None,
) -> str:
    """A design document for the API `name`, with a test plan written from `facts` if given."""
    template = template or default_template()
    chinese = language == "zh"
    api = name if "." in name else f"paddle.{name}"
    values = {
        "api": api,
        "date": date.isoformat(),
        "filename": file_name or rfc_file_name(name, date),
    }

    def prompt(part: Part) -> str:
        return (
            "TODO: " + _PROMPTS.get(part.role, _PROMPTS[""])[chinese] + ("。" if chinese else ".")
        )

    rows = [f"| {p.name(language)} | {values.get(p.role, 'TODO')} |" for p in template.metadata]
    blocks = [f"# {api} {'设计文档' if chinese else 'design document'}"]
    if rows:
        blocks.append("\n".join([rows[0], "|---|---|", *rows[1:]]))
    for index, part in enumerate(template.sections):
        number = f"{_NUMERALS[index]}、" if chinese and index < len(_NUMERALS) else f"{index + 1}. "
        blocks.append(f"# {number if part.required else ''}{part.name(language)}")
        if part.role == "tests" and facts:
            blocks.append("\n".join(f"- {item}" for item in _test_plan(facts, language)))
        elif part.required:
            blocks.append(prompt(part))
    return "\n\n".join(blocks) + "\n"
