import re
from collections.abc import Iterator
from urllib.parse import unquote

from opcheck.rfc_lint.parsing.document import Document
from opcheck.rfc_lint.rule import Problem, rule, short

_ADDRESS = re.compile(r"(?i)https?://([^/?#:]*)[^/?#]*(.*)")
_SITES = (
    "github.com",
    "githubusercontent.com",
    "pytorch.org",
    "tensorflow.org",
    "numpy.org",
    "scipy.org",
    "paddlepaddle.org.cn",
    "arxiv.org",
    "wikipedia.org",
)
_OWN_HOSTS = re.compile(
    rf"(?:.*\.)?(?:{'|'.join(map(re.escape, _SITES))}|github\.(?:io|dev|blog)|githubassets\.com"
    r"|archive\.org|shields\.io|codecogs\.com)"
)
_MIRROR_HOST = re.compile(
    r"github|fastgit|gitclone|gitmirror|ghproxy|ghfast|gh-proxy|cnpmjs|translate\.goog"
    r"|(?:^|[.-])(?:web)?vpn[.-]"
    rf"|(?:^|[.-])(?:ez)?proxy[.-]|{'|'.join(site.replace('.', '[.-]') for site in _SITES)}"
)
_MIRROR_PATH = re.compile(
    r"(?i)/(?:gh_)?mirrors?/|/ck/a\?|/PaddlePaddle/[\w.-]+/(?:pull|issues)/\d"
)
_WRAPPED = re.compile(
    r"^/(https?://.+)|^/(?:url|link)?\?(?:.*&)?(?:target|url|q)=(https?(?::|%3A)[^&]+)"
)


@rule(
    "warning",
    fixable=True,
    zh="链接经过了代理、镜像或跳转。\n\n这类地址会失效，别人也未必能打开。"
    "原地址完整地包含在其中时，`--fix` 会取出它。",
)
def link_mirror(document: Document) -> Iterator[Problem]:
    """A link goes through a proxy, a mirror or a redirect.

    Such addresses expire, and others may not reach them. Where the original address stands whole
    inside a design's link, `--fix` takes it out.

    Bad:

        https://mirror.example.com/https://github.com/PaddlePaddle/Paddle

    Good:

        https://github.com/PaddlePaddle/Paddle
    """
    for line in document.lines:
        for link in line.links:
            address = _ADDRESS.match(link.target.text[:2000])
            if address is None or _OWN_HOSTS.fullmatch(host := address[1].lower()):
                continue
            wrapped = _WRAPPED.match(address[2])
            is_copy = _MIRROR_PATH.match(address[2]) and not (
                host == "gitee.com" and "addle" in address[2][:14]
            )
            if wrapped or is_copy or _MIRROR_HOST.search(host):
                original = wrapped and (wrapped[1] or unquote(wrapped[2]))
                exact = (
                    document.follows_template
                    and link.target.text in line.without_code
                    and address[0] == link.target.text
                    and original
                    and re.fullmatch(r"[!#-'*-;=?-~]+", original)
                )
                yield Problem(
                    link.target,
                    f"This link goes through '{short(host)}'. Link to the original page.",
                    f"这个链接经过了“{short(host)}”，请改用原始地址。",
                    replacement=original if exact else None,
                )
