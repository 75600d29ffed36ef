from collections.abc import Callable, Iterable
from typing import Any

from joblib import Parallel

Progress = Callable[[int, int], None]  # done, total


def in_parallel(tasks: Iterable[Any], runs: int) -> Iterable[Any]:
    """On the joblib backend in force, in any order. Starting workers takes seconds, which few runs do not win back."""
    results: Iterable[Any] = Parallel(n_jobs=1 if runs < 20_000 else None, return_as="generator_unordered")(tasks)
    return results
