"""Run work on a Dask cluster."""

import functools
import itertools
import operator
import pickle
import pkgutil
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, TypeVar

import jax

from dsmjax import __version__

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_cluster(
    client: "Client", work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[tuple[Item, Result], None, None]:
    """Each item with its `work(item)`, as they finish. Closing the iterator cancels the rest.

    `work` is sent once. Dask places the items, and reruns those of a worker that dies.
    """
    import cloudpickle
    from distributed import as_completed

    _require_dsmjax("the Dask scheduler", lambda *call: [client.run_on_scheduler(*call)])
    _require_dsmjax("a Dask worker", lambda *call: client.run(*call).values())  # pyright: ignore[reportAttributeAccessIssue]
    # A task, so that Dask can rebuild it, and bytes, so that a missing module fails only the task.
    packed = cloudpickle.dumps(functools.partial(_in_float64, work))
    remote_work = client.submit(pickle.loads, packed, pure=False)
    waiting, running = iter(items), {}
    completed = as_completed(loop=client.loop)

    def submit_more() -> None:
        # Only a few items per thread at a time, so that results never pile up on the workers.
        limit = 4 * max(sum(client.nthreads().values()), 16)  # pyright: ignore[reportAttributeAccessIssue]
        for item in itertools.islice(waiting, max(limit - len(running), 0)):
            future = client.submit(operator.call, remote_work, item, pure=False)
            running[future] = item
            completed.add(future)

    try:
        submit_more()
        for future in completed:
            yield running.pop(future), future.result()  # pyright: ignore[reportAttributeAccessIssue]
            submit_more()
    except ImportError as error:  # The user's own module, or a worker that joined later.
        raise ValueError(f"a Dask worker cannot load the job: {error}") from None
    finally:
        client.cancel([remote_work, *running])


def _in_float64(work: Callable[[Item], Result], item: Item) -> Result:
    with jax.enable_x64(True):
        return work(item)


def _require_dsmjax(where: str, run_there: Callable[..., Iterable[object]]) -> None:
    try:
        others = set(run_there(pkgutil.resolve_name, "dsmjax:__version__")) - {__version__}
    except ImportError as error:
        raise ValueError(f"{where} needs dsmjax {__version__} installed: {error}") from None
    if others:
        raise ValueError(f"{where} needs dsmjax {__version__}, but has {others.pop()}")
