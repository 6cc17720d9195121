"""`load`: a saved file as the `Result` or `Comparison` that it was."""

from typing import Any

from marglik.results.comparison import Comparison
from marglik.results.files.archive import PathLike, damaged, read_archive
from marglik.results.files.packing import KIND, VERSION, unpack_result
from marglik.results.result import Result


def load(path: PathLike) -> Any:
    """The Result or Comparison that `save` wrote. Loading runs no code from the file."""
    _, meta, arrays = read_archive(path, KIND, VERSION)
    try:
        results = [unpack_result(entry, arrays, Result) for entry in meta["results"]]
        if meta["model_prior"] is None:
            return results[0]
        return Comparison({result.name: result for result in results}, meta["model_prior"])
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise damaged(path, KIND, error) from error
