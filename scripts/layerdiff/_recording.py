"""What the writers of one trace share. It knows none of them."""

from __future__ import annotations

import dataclasses
import os

from layerdiff._native_arrays import check, library


class RecordingError(RuntimeError):
    """The recording cannot start. The message names the cause."""


@dataclasses.dataclass
class Recording:
    """Where to record and what, with the options spelled as for `layerdiff run`."""

    trace: bytes
    modules: bytes
    runs: bytes
    max_size: bytes
    id: bytes = b""  # chosen by whoever first claims the trace's directory
    buffer: bytes = b""
    sync: bool = False
    force: bool = False

    @property
    def request(self) -> tuple[bytes, bytes, bytes, bytes]:
        """The first arguments of each native function that begins to write."""
        return self.trace, self.modules, self.runs, self.max_size

    def claim(self) -> None:
        if not self.id:
            check(library().layerdiff_clear_trace(*self.request, self.force), RecordingError)
            self.id = os.urandom(8).hex().encode()


def recording_of_run() -> Recording | None:
    """What `layerdiff run` asks for, if it started this program."""
    trace, modules, runs, max_size, chosen_id = (
        os.environb.get(b"LAYERDIFF_" + name, b"")
        for name in (b"OUT", b"MODULES", b"RUNS", b"MAX_SIZE", b"RECORDING")
    )
    return Recording(trace, modules, runs, max_size, chosen_id) if trace and chosen_id else None
