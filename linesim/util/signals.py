"""Handlers for the signals that request a process to stop."""

import contextlib
import signal
from collections.abc import Callable, Iterator

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_ALL_SIGNALS = *_STOP_SIGNALS, signal.SIGHUP


def install_stop_handler(callback: Callable[[], None], *, include_sighup: bool = False) -> None:
    """Call `callback` on SIGINT and SIGTERM, and on SIGHUP if `include_sighup`."""
    for signal_number in _ALL_SIGNALS if include_sighup else _STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: callback())


@contextlib.contextmanager
def preserve_handlers() -> Iterator[None]:
    """Restore the current SIGINT, SIGTERM and SIGHUP handlers on exit."""
    handlers = {signal_number: signal.getsignal(signal_number) for signal_number in _ALL_SIGNALS}
    try:
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)


def ignore_handled_signals() -> None:
    """Ignore every stop signal that has a custom handler. Call this just before exiting.

    Python resets its handlers during shutdown. A repeated stop signal would then kill the process,
    and the exit status would indicate a crash.
    """
    for signal_number in _ALL_SIGNALS:
        if signal.getsignal(signal_number) not in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(signal_number, signal.SIG_IGN)
