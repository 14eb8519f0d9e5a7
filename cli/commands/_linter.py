"""The linter and its readers, imported at their first use, so that `opcheck --help` is quick."""

from typing import TYPE_CHECKING

from opcheck.conformance.model import LazyModule

__all__ = ["LANGUAGES", "configuration", "documents", "rfc_lint"]

LANGUAGES = ("en", "zh")

if TYPE_CHECKING:
    from opcheck import rfc_lint
    from opcheck.cli import config as configuration
    from opcheck.cli import documents
else:
    rfc_lint = LazyModule("opcheck.rfc_lint")
    configuration = LazyModule("opcheck.cli.config")
    documents = LazyModule("opcheck.cli.documents")
