"""Files that are others' work. They are fetched when first needed, checked against a pinned hash, and kept."""

import hashlib
import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from planner.support.errors import InputError
from planner.support.files import derived_dir

_GITHUB = "https://raw.githubusercontent.com"

log = logging.getLogger(__name__)


class PinnedFile(NamedTuple):
    repository: str  # on GitHub
    commit: str
    path: str
    sha256: str

    @property
    def url(self) -> str:
        server = os.environ.get("PLANNER_MIRROR") or _GITHUB
        return f"{server.rstrip('/')}/{self.repository}/{self.commit}/{self.path}"

    def fetch(self) -> Path:
        """A copy with the right hash: that of an installed package, the kept one, or else a new download."""
        package, _, inner = self.path.partition("/")
        spec = find_spec(package)
        for home in (spec and spec.submodule_search_locations) or ():
            if self._is_at(installed := Path(home, inner)):
                return installed
        if (folder := derived_dir("downloads")) is None:
            raise InputError(f"There is nowhere to keep {self.url}. Set PLANNER_HOME to a folder of yours.")
        if not self._is_at(kept := folder / Path(self.path).name):
            self._download(kept)
        return kept

    def _is_at(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256

    def _download(self, kept: Path) -> None:
        import pooch

        log.info("Fetching %s from %s.", kept.name, self.repository)
        pooch.get_logger().setLevel(logging.WARNING)
        try:
            pooch.retrieve(self.url, self.sha256, kept.name, kept.parent)
        except OSError as error:  # which those of requests are
            raise self._refusal(kept, _first_cause(error)) from None
        except ValueError:
            raise self._refusal(kept, "what came is changed or incomplete, as its SHA-256 is wrong") from None

    def _refusal(self, kept: Path, cause: object) -> InputError:
        changed = ", in place of the changed file there" if kept.exists() else ""
        return InputError(f"Could not fetch {self.url} ({cause}). Save that file as {kept}{changed}.")


def _first_cause(error: BaseException) -> BaseException:
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return error
