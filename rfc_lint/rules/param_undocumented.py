import re
from collections.abc import Iterator

from opcheck.rfc_lint.analysis.kinds import proposes_api
from opcheck.rfc_lint.analysis.parameters import first_mentions, parameters
from opcheck.rfc_lint.analysis.subject import subject
from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule, short

# A sentence that only lists what is checked, or calls a function, describes nothing.
_NOT_DESCRIBING = re.compile(r"检查|校验|检验")
# Where there is one input, these words can only mean `x`.
_THE_INPUT = re.compile(r"(?i)输入的? ?(?:张量|tensor)|input tensor")

# In code: "reduce [bool] 是否求和", or a comment after the parameter.
_GLOSSED = re.compile(
    r"(?<![A-Za-z0-9_])([A-Za-z_]\w{0,60}) ?(?:\[[^\[\]]{1,40}\] ?[\u4e00-\u9fff]"
    r"|(?:[:=][^,#]{0,60})?,? {0,40}# ?(?:[\u4e00-\u9fff]{2}|[A-Za-z]+ [a-z]+ [a-z]))",
    re.ASCII,
)


@rule(
    "warning",
    zh="参数没有说明。\n\n签名中的每个参数都应写明含义、类型和默认值。"
    "只有其他参数逐条列出时才要求说明 `name`。",
)
def param_undocumented(document: Document) -> Iterator[Problem]:
    """A parameter of the signature has no description.

    Each needs its meaning, its type and its default. `name` is asked for only where the others
    stand in a list.

    Bad:

        `paddle.roll(x, shifts, name=None)`

    Good:

        `paddle.roll(x, shifts, name=None)`
        - x (Tensor)：输入，float32 或 float64。
        - shifts (int)：滚动的位数。
        - name (str, 可选)：一般无需设置。
    """
    found = parameters(document)
    sentences = [line for line in found.sentences if not _NOT_DESCRIBING.search(line.text)]
    described = {*first_mentions([*sentences, *document.prose("overview")])}
    described |= {right for _, right in found.misnamed}
    in_signature = {parameter.where.line for parameter in found.declared.values()}
    described |= {
        match[1]
        for line in document.body("design")
        if line.is_code
        for match in _GLOSSED.finditer(line.text)
        if "#" not in match[0] or line.number in in_signature
    }
    # Prose about `name` is not expected, but a list of the parameters should have them all.
    if sum(name.lower() in found.by_name for name in found.declared) < 2:
        described.add("name")
    if "y" not in found.declared and any(_THE_INPUT.search(line.text) for line in sentences):
        described.add("x")
    missing = [
        parameter
        for name, parameter in found.declared.items()
        if name.lower() not in found.by_name and name not in described
    ]
    if subject(document).extends and all(signature.defined for signature in found.signatures):
        return
    if missing and proposes_api(document):
        names = short(", ".join(parameter.name for parameter in missing), 200)
        yield Problem(
            missing[0].where,
            f"No description of: {names}. List each parameter with its type, meaning and default.",
            f"这些参数没有说明：{names}。请逐个写明类型、含义和默认值。",
        )
