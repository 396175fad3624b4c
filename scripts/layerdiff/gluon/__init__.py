"""Records MXNet's Gluon models, with their operators as ATen's."""

import contextlib
from collections.abc import Iterator

from layerdiff._recording import Recording, recording_of_run
from layerdiff.gluon._hooks import watching_blocks


@contextlib.contextmanager
def record(recording: Recording) -> Iterator[None]:
    with watching_blocks(recording) as recorder:
        recorder.begin()
        yield


def follow_run() -> contextlib.AbstractContextManager[object]:
    recording = recording_of_run()
    return watching_blocks(recording) if recording else contextlib.nullcontext()
