"""Reading tables with Arrow, so as to leave no Python object in the hands of Arrow's threads.

A thread that lets go of one while the interpreter exits aborts the process, after all its work is done.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from planner.support.errors import InputError


@contextmanager
def open_parquet(path: Path, advice: str = "") -> Iterator[pq.ParquetFile]:
    """Read it with `use_threads=False`. A failure to, inside the block, is an InputError that ends in `advice`."""
    try:
        with path.open("rb") as file:
            yield pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
    except (OSError, UnicodeError, KeyError, pa.ArrowException) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error}). {advice}".rstrip()) from error


def arrow_copy(data: bytes) -> pa.BufferReader:
    """For the CSV reader, which always reads ahead on a thread."""
    copy = pa.BufferOutputStream()
    copy.write(data)
    return pa.BufferReader(copy.getvalue())


def numbered(texts: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """A column's distinct texts, in which null is empty, and each row's place among them."""
    encoded = texts.combine_chunks().dictionary_encode(null_encoding="encode")
    return np.array([text or "" for text in encoded.dictionary.to_pylist()], str), encoded.indices.to_numpy()
