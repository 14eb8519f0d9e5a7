import sys
import types

from opcheck.conformance.workers.parcel import Parcel


def test_a_module_of_its_own_class_is_sent_by_name(monkeypatch):
    """mpmath is one from release 1.4."""
    module = type("Subclass", (types.ModuleType,), {})("subclassed")
    monkeypatch.setitem(sys.modules, "subclassed", module)
    assert Parcel(lambda: module).load()() is module
