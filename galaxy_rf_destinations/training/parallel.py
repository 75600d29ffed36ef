"""Work spread over joblib's workers."""

import gc
from collections.abc import Callable, Iterable
from typing import Any

from joblib import Parallel, delayed

Progress = Callable[[int, int], None]  # done, total


def in_parallel(tasks: Iterable[Any], runs: int) -> Iterable[Any]:
    """On the joblib backend in force, in any order. Starting workers takes seconds, which few runs do not win back."""
    parallel = Parallel(n_jobs=1 if runs < 20_000 else None, return_as="generator_unordered")
    results: Iterable[Any] = parallel(delayed(_call)(gc.get_threshold(), *task) for task in tasks)
    return results


def _call(gc_threshold: tuple[int, ...], function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    gc.set_threshold(*gc_threshold)  # as the command has set it
    return function(*arguments, **keywords)
