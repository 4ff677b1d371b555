"""How one process tells another what went wrong."""

import pickle
import traceback
from typing import NamedTuple

from planner.support.errors import InputError


class RankFailure(NamedTuple):
    """An error on its way from one process to another."""

    error: Exception
    trace: str

    @classmethod
    def of(cls, error: Exception, where: str) -> "RankFailure":
        trace = f"{where}:\n{''.join(traceback.format_exception(error))}"
        try:
            return cls(pickle.loads(pickle.dumps(error)), trace)
        except Exception:
            return cls(RuntimeError(f"{type(error).__name__}: {error}"), trace)

    def exception(self) -> Exception:
        if self.trace and not isinstance(self.error, InputError):
            self.error.add_note(self.trace)
        return self.error
