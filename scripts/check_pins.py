"""Checks that PyPI's Linux builds of the pinned packages accept each other's pins.

    python scripts/check_pins.py [CONSTRAINTS]

An install proves this only for the builds that it takes, and a CPU build of torch requires no
Triton. Only each wheel's list of files and its metadata are fetched, by range requests.
"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from urllib.parse import urljoin

import requests
from packaging import tags
from packaging.metadata import Metadata
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from remotezip import RemoteZip

INDEX = "https://pypi.org/simple/"
PYTHONS = ((3, 11), (3, 12), (3, 13))
PLATFORMS = [
    *(f"manylinux_2_{glibc}_x86_64" for glibc in range(39, 4, -1)),
    *(f"manylinux{year}_x86_64" for year in (2014, 2010, 1)),
]
_SECONDS = 180

Python = tuple[int, int]
Requirements = Callable[[str, Version, Python], list[Requirement] | None]


@cache
def _files(name: str) -> dict[str, str]:
    """The address of each of a package's files, by its name."""
    wanted = {"Accept": "application/vnd.pypi.simple.v1+json"}
    page = requests.get(f"{INDEX}{name}/", headers=wanted, timeout=_SECONDS)
    page.raise_for_status()
    return {file["filename"]: urljoin(page.url, file["url"]) for file in page.json()["files"]}


@cache
def _requirements(url: str) -> list[Requirement]:
    with RemoteZip(url, timeout=_SECONDS) as wheel:
        (name,) = (n for n in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
        return Metadata.from_email(wheel.read(name), validate=False).requires_dist or []


def declared(name: str, version: Version, python: Python) -> list[Requirement] | None:
    """What the wheel for this Python requires. None if there is no such wheel."""
    interpreter = "cp{}{}".format(*python)
    usable = {
        *tags.cpython_tags(python, [interpreter], PLATFORMS),
        *tags.compatible_tags(python, interpreter, PLATFORMS),
    }
    for file, url in _files(name).items():
        is_wheel = file.endswith(".whl") and f"-{version}-" in file
        if is_wheel and usable & parse_wheel_filename(file)[3]:
            return _requirements(url)
    return None


def read_pins(text: str) -> dict[str, Version]:
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    pairs = (line.split("==") for line in lines if line)
    return {canonicalize_name(name): Version(version) for name, version in pairs}


def conflicts(pins: Mapping[str, Version], requirements: Requirements = declared) -> list[str]:
    def of_package(name: str) -> Iterator[str]:
        for python in PYTHONS:
            short = "{}.{}".format(*python)
            system = {"platform_system": "Linux", "sys_platform": "linux"}
            system |= {"platform_machine": "x86_64", "extra": ""}
            system |= {"python_version": short, "python_full_version": f"{short}.0"}
            if (wanted := requirements(name, pins[name], python)) is None:
                yield f"{name} {pins[name]} has no Linux wheel for Python {short}"
            for one in wanted or ():
                pin = pins.get(canonicalize_name(one.name))
                applies = one.marker is None or one.marker.evaluate(system)
                if pin and applies and pin not in one.specifier:
                    yield f"{name} {pins[name]} requires {one.name}{one.specifier}, not {pin}"

    with ThreadPoolExecutor(8) as threads:
        found = threads.map(lambda name: list(of_package(name)), pins)
        return list(dict.fromkeys(line for lines in found for line in lines))


def main(path: str = str(Path(__file__).with_name("constraints.txt"))) -> None:
    pins = read_pins(Path(path).read_text(encoding="utf-8"))
    if found := conflicts(pins):
        sys.exit("\n".join(found))
    print(f"The {len(pins)} pins agree with what PyPI's builds require.")


if __name__ == "__main__":
    main(*sys.argv[1:])
