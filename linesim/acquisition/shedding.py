"""Decides how much of its backlog a camera keeps when it has fallen a whole buffer behind."""

# Fractions of `transport.buffer_ms`.
_MAX_RETAINED_FRACTION = 0.8  # after shedding: without slack, every frame would start a new gap
_MIN_RETAINED_FRACTION = 0.1
_ON_TIME_FRACTION = 0.05  # less than shedding ever retains, so only catching up gets below it


class SheddingPolicy:
    """The detector learns the web again after each gap, so a lasting overload gets a few long ones.

    >>> policy = SheddingPolicy(buffer_s=1)
    >>> policy.choose_retained_s(delay_s=1.1)
    0.8
    >>> policy.record_frame()
    >>> policy.choose_retained_s(delay_s=0.9), policy.choose_retained_s(delay_s=1.1)
    (None, 0.4)
    """

    def __init__(self, buffer_s: float) -> None:
        self._buffer_s, self._fraction = buffer_s, _MAX_RETAINED_FRACTION
        self._is_behind = False  # it has shed scan lines, and not caught up since
        self._has_resumed = False  # it has sent a frame since it last shed any

    def record_frame(self) -> None:
        self._has_resumed = True

    def choose_retained_s(self, delay_s: float, has_overflowed: bool = False) -> float | None:
        """Return the age beyond which to skip scan lines, or None if `delay_s` is tolerable.

        `has_overflowed` counts like a full buffer: it is for a driver's queue that is shorter.
        """
        if delay_s < _ON_TIME_FRACTION * self._buffer_s:
            self._fraction, self._is_behind = _MAX_RETAINED_FRACTION, False
            return None
        if delay_s <= self._buffer_s and not has_overflowed:
            return None
        if self._is_behind and self._has_resumed:  # otherwise the first gap, or one long stall
            self._fraction = max(self._fraction / 2, _MIN_RETAINED_FRACTION)
        self._is_behind, self._has_resumed = True, False
        return self._fraction * self._buffer_s
