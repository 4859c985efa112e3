"""Running predictions in worker threads."""

from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from itertools import batched, groupby

import anyio

from tumorscope.io.sources import StudySource
from tumorscope.utils.concurrency import count_usable_cores


class Scheduler:
    """Volumes queue apart from slices, one at a time, so that a study never delays a slice."""

    def __init__(self) -> None:
        self.slice_worker_count = count_usable_cores() + 1
        self._slice_limiter = anyio.CapacityLimiter(self.slice_worker_count)
        self._volume_limiter = anyio.CapacityLimiter(1)

    async def run[Result](self, work: Callable[[], Result], *, is_volume: bool) -> Result:
        """Return `work()`, computed in the queue of volumes or of slices."""
        limiter = self._volume_limiter if is_volume else self._slice_limiter
        return await anyio.to_thread.run_sync(work, limiter=limiter)

    async def map_studies[Result](
        self, work: Callable[[StudySource], Result], studies: Sequence[StudySource]
    ) -> AsyncIterator[Result]:
        """Yield `work(study)` in order. Slices queue a few at a time, between other requests'."""
        for is_volume, run in groupby(studies, lambda study: study.is_volume):
            for batch in batched(run, 1 if is_volume else 2 * self.slice_worker_count):
                results = await self._run_batch(work, batch)
                while results:
                    yield results.pop(0)

    async def _run_batch[Result](
        self, work: Callable[[StudySource], Result], studies: Sequence[StudySource]
    ) -> list[Result]:
        results: dict[int, Result] = {}

        async def store_result(index: int, study: StudySource) -> None:
            results[index] = await self.run(partial(work, study), is_volume=study.is_volume)

        try:
            async with anyio.create_task_group() as group:
                for index, study in enumerate(studies):
                    group.start_soon(store_result, index, study)
        except ExceptionGroup as errors:  # The app's handlers go by the error's own type.
            raise errors.exceptions[0] from None
        return [results[index] for index in range(len(studies))]
