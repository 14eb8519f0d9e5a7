"""A sweep's progress as text. Tasks are counted in order, so one number says which are done."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opcheck.conformance.files import BadInput, read_file
from opcheck.conformance.model import UsageError
from opcheck.conformance.sweep.tally import Tally

VERSION = 1
METHOD = "1"
"""Changes when a sweep would find something else on the same inputs, and not with each release."""
_KIND = "sweep checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    write: Callable[[Path, str], None]
    """Replaces the file in one step."""

    def save(self, identity: dict[str, str], done: int, tally: Tally) -> None:
        # As text within the JSON, the tally keeps its infinities and can be checked for damage.
        state = json.dumps([done, tally.to_json()])
        stored = {"version": VERSION, "kind": _KIND, "identity": identity, "state": state}
        self.write(self.path, json.dumps(stored | {"sha256": _digest(state)}, indent=1) + "\n")

    def load(self, identity: dict[str, str]) -> tuple[int, Tally] | None:
        """How many tasks are done and what they found, unless the sweep has yet to begin."""
        stored = self._read()
        if stored is None:
            return None
        for key in {**identity, **stored["identity"]}:
            then, now = stored["identity"].get(key, "absent"), identity.get(key, "absent")
            if then != now:
                raise self._refusal(
                    f"is of another sweep: its {key} is {then}, and here it is {now}"
                )
        done, tally = json.loads(stored["state"])
        return done, Tally.from_json(tally)

    def _read(self) -> dict[str, Any] | None:
        try:
            data = read_file(self.path, "a checkpoint")
            if not data.strip():
                return None  # As mktemp leaves it.
            stored = json.loads(data)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from None
        except BadInput as error:
            raise self._refusal(f"is {error}") from None
        except (ValueError, RecursionError):
            raise self._refusal("is damaged, or is no checkpoint of a sweep") from None
        if not isinstance(stored, dict) or stored.get("kind") != _KIND:
            raise self._refusal("is no checkpoint of a sweep")
        if stored.get("version") != VERSION:
            found = stored.get("version")
            raise self._refusal(f"has format version {found!r}, and this opcheck reads {VERSION}")
        state, identity = stored.get("state"), stored.get("identity")
        if not isinstance(identity, dict) or stored.get("sha256") != _digest(str(state)):
            raise self._refusal("is damaged")
        if identity.pop("version of opcheck", None):  # Release 0.1.0 stored this instead.
            identity["method"] = "1"
        return stored

    def _refusal(self, why: str) -> UsageError:
        return UsageError(f"{self.path} {why}. Name another file, or delete it to start again.")


def _digest(state: str) -> str:
    return hashlib.sha256(state.encode(errors="replace")).hexdigest()
