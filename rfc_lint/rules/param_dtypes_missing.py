import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.claims import dtypes_in
from opcheck.rfc_lint.analysis.kinds import is_query, is_utility, proposes_paddle_api
from opcheck.rfc_lint.analysis.parameters import first_mentions, parameters
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.parsing.document import Document, once
from opcheck.rfc_lint.rule import Problem, rule, short

_IN_WORDS = re.compile(
    r"(?i)(?:任意|所有|任何|全部)的?(?:数据类型|dtype)|(?:any|all|every) (?:dtype|data type)"
    r"|(?:数据类型|dtype).{0,12}(?:float|int|bool|浮点|整[数型]|复数|布尔)"
    r"|(?<!不)支持.{0,4}(?:浮点|整数|复数).{0,2}(?:类型|输入)|floating[ -]point (?:d?types|inputs)"
    r"|(?:数据类型|dtypes?)[^。,]{0,16}paddle\.[a-z]|same dtypes as"
)
_ON_TYPES = re.compile(r"(?i)类型|支持|输入|精度|dtype|\btypes?\b|support|accept|float(?:16|32|64)")
_CHECKED = re.compile(
    r"(?:check_variable_and_dtype\(|check_dtype\(|\.dtype (?:not )?in [(\[{])[^()]{0,600}"
)
_REGISTERED = re.compile(r"PD_REGISTER_KERNEL\([^()]{0,600}?\b(?:float|double|int|bool)")
_OURS = re.compile(r"(?i)(?:paddle|飞桨)[^,。]{0,8}[将会拟]|本方案|本 ?API|我们|\b(?:we|ours?)\b")
_SUPPORTS = re.compile(r"(?i)(?<!不)支持|(?<!un)(?<!not )support")
_AS_ANOTHER = re.compile(
    r"(?i)(?:类型|dtype)[^。]{0,30}(?:相同|一致|同)|same (?:d?type|data type)|同上"
)


def _states_dtypes(text: str) -> bool:
    # A lone bool is the type of a flag.
    return any(name != "bool" for name, _ in dtypes_in(text.lower())) or bool(
        _IN_WORDS.search(text)
    )


def _stated_elsewhere(document: Document) -> bool:
    """In the design's code, the comparison's decision, or a plan that lists what is supported."""
    code = "\n".join(line.text for line in document.body("design") if line.is_code)
    decisions = [line.visible for line in document.prose("comparison") if _OURS.search(line.text)]
    if _REGISTERED.search(code) or any(map(_states_dtypes, [*_CHECKED.findall(code), *decisions])):
        return True
    declared = parameters(document).declared
    for line in document.prose("tests"):
        named = {name for name, _ in dtypes_in(line.visible.lower())}
        is_of_parameter = not declared.keys().isdisjoint(span.text for span in line.code_spans)
        if len(named) > 3 or (named and (is_of_parameter or _SUPPORTS.search(line.visible))):
            return True
    return False


@once
def without_dtypes(document: Document) -> list[str]:
    if is_query(document) or is_utility(document) or not proposes_paddle_api(document):
        return []
    found = parameters(document)
    tensors = [name for name, parameter in found.declared.items() if found.is_tensor(parameter)]
    if not found.declared:
        typed = [
            e
            for e in found.entries
            if not document.lines[e.where.line - 1].is_code
            and re.match(r"(?i)\W{0,4}tensor\W", e.text)
        ]
        tensors = list(dict.fromkeys(entry.where.text for entry in typed))
    listed = {
        entry.where.line
        for entry in found.entries
        if entry.where.text.lower() in map(str.lower, (*found.declared, *tensors))
    }
    general = [
        line
        for line in found.sentences
        if line.number not in listed and _ON_TYPES.search(line.text)
    ]
    if any(_states_dtypes(line.visible) for line in [*general, *document.prose("overview")]):
        return []
    if _stated_elsewhere(document):
        return []
    texts = {
        name: " ".join(e.text for e in found.by_name.get(name.lower(), [])) for name in tensors
    }
    some = any(map(_states_dtypes, texts.values()))
    if some and subject(document).extends:
        return []
    return [
        name
        for name, text in texts.items()
        if not some
        or (text and not (_states_dtypes(text) or _AS_ANOTHER.search(text) or "bool" in text))
    ]


@rule(
    "warning",
    zh="没有写明张量参数支持的数据类型。\n\n支持哪些类型决定了 kernel 的注册和测试的范围。"
    "不做计算的 API 不要求。",
)
def param_dtypes_missing(document: Document) -> Iterator[Problem]:
    """The dtypes of a tensor parameter are not stated.

    They decide which kernels are registered and what the tests must cover. A registration or a
    check in the design's code states them too, and so does a test plan that lists them all. They
    are not asked of an API that computes nothing.

    Bad:

        - x (Tensor)：输入张量。

    Good:

        - x (Tensor)：输入张量，数据类型为 float32 或 float64。
    """
    found = parameters(document)
    if missing := without_dtypes(document):
        entries = found.by_name.get(missing[0].lower())
        mention = first_mentions(found.sentences).get(missing[0])
        declared = found.declared.get(missing[0])
        where = entries[0].where if entries else found.declared[missing[0]].where
        if (
            not entries
            and mention
            and declared
            and "Tensor" in document.lines[mention.line - 1].text
        ):
            where = mention
        names = short(", ".join(missing), 200)
        yield Problem(
            where,
            f"State the dtypes of: {names}. For example, 'float32 or float64'.",
            f"请写明这些参数支持的数据类型：{names}。例如“float32 或 float64”。",
        )
