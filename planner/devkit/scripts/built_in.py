"""Whether a planner that we have built in is the one that the devkit's script would run."""

import hashlib
from pathlib import Path

from planner.devkit.scripts.arguments import Arguments
from planner.devkit.scripts.search_path import package_folder


def edited_source(arguments: Arguments, preset: str) -> Path | None:
    """The user's copy of the planner's package, if its code is not that which ours follows. People edit it in place."""
    package, checksum, *patterns = arguments.table["followed"][preset]
    folder = package_folder(package)
    files = [path for pattern in patterns for path in sorted(folder.glob(pattern))] if folder else []
    return folder if files and source_checksum(files) != checksum else None


def source_checksum(files: list[Path]) -> str:
    """Line ends do not count, as Git may change them."""
    return hashlib.sha256(b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in files)).hexdigest()[
        :16
    ]
