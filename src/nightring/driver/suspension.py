"""Noticing that Slurm has suspended the job, which spoils whatever was being measured."""

import signal
import threading
import time

_TICK_S = 0.5
_STOP_LAG_S = 3.0  # Slurm's SIGSTOP comes two seconds after its SIGTSTP
_LONGEST_GAP_S = 5.0  # between two ticks; any longer, and this process was not running


class Suspensions:
    """Slurm sends SIGTSTP before it stops a job. A frozen cgroup shows only as lost time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ticked: float | None = None  # None until it watches
        self._lost_s = 0.0
        self._stopping = False
        self._resumed_at = float("-inf")

    def watch(self) -> None:
        """Call this once, from the main thread."""
        signal.signal(signal.SIGTSTP, self._on_stop)
        signal.signal(signal.SIGCONT, self._on_continue)
        self._ticked = time.monotonic()
        threading.Thread(target=self._tick_for_ever, daemon=True).start()

    def since(self, moment: float) -> bool:
        """Whether the job was suspended after that time of `time.monotonic`."""
        self._tick()
        return self._resumed_at > moment

    def clock(self) -> float:
        """Like `time.monotonic`, but it stands still while the job is suspended."""
        self._tick()
        return time.monotonic() - self._lost_s

    def _on_stop(self, *_: object) -> None:
        # Not a wait for SIGCONT, whose handler may run first if both signals are pending.
        self._stopping, self._resumed_at = True, time.monotonic() + _STOP_LAG_S

    def _on_continue(self, *_: object) -> None:
        if self._stopping:  # Slurm also sends SIGCONT before it ends a job
            self._stopping, self._resumed_at = False, max(self._resumed_at, time.monotonic())

    def _tick(self) -> None:
        with self._lock:
            if self._ticked is None:
                return
            now = time.monotonic()
            if now - self._ticked > _LONGEST_GAP_S:
                self._lost_s += now - self._ticked
                self._resumed_at = max(self._resumed_at, now)
            self._ticked = now

    def _tick_for_ever(self) -> None:
        while True:
            time.sleep(_TICK_S)
            self._tick()


SUSPENSIONS = Suspensions()  # of this process
