import signal

from linesim.util import signals


def test_only_signals_with_a_custom_handler_are_ignored():
    """The other signals must still terminate a command that is blocked on its output."""
    with signals.preserve_handlers():
        signals.install_stop_handler(lambda: None)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        signals.ignore_handled_signals()
        handlers = [signal.getsignal(n) for n in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)]
    assert handlers == [signal.SIG_IGN, signal.default_int_handler, signal.SIG_DFL]
