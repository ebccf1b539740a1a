"""How long a build, a launch or a wait may take."""

from dataclasses import dataclass

from tiletune.execution.locks import LONGEST_WAIT_SECONDS

DEFAULT_BUILD_SECONDS = 120.0
# The limit on a launch until a candidate has passed, unless the user sets one. After that, the
# limit is derived from that candidate's time.
FIRST_LAUNCH_SECONDS = 30.0
MIN_LAUNCH_SECONDS = 10.0
_SHORTEST_WAIT_SECONDS = 15.0
_SLOWDOWN_ALLOWED = 20
_EXTENSION = 3


@dataclass(frozen=True, kw_only=True)
class Patience:
    """How long to wait for a device's lock, and whether to wait out a fault of the machine."""

    lock_seconds: float = LONGEST_WAIT_SECONDS
    waits_out_faults: bool = True

    @classmethod
    def within(cls, seconds: float | None) -> "Patience":
        """For a run with this limit on its time. Another tuner's race may outlast a short one."""
        longest = min(seconds or LONGEST_WAIT_SECONDS, LONGEST_WAIT_SECONDS)
        return cls(lock_seconds=max(longest, _SHORTEST_WAIT_SECONDS))


PATIENT = Patience()


class LaunchLimit:
    """The user's limit, or else one that follows the time of the first candidate that passes."""

    def __init__(self, given: float | None) -> None:
        self._given = given
        self._learnt: float | None = None
        self._has_seen_a_hang = False

    @property
    def seconds(self) -> float:
        return self._given or self._learnt or FIRST_LAUNCH_SECONDS

    @property
    def is_given(self) -> bool:
        return self._given is not None

    def learn(self, seconds: float) -> None:
        self._learnt = self._learnt or round(MIN_LAUNCH_SECONDS + _SLOWDOWN_ALLOWED * seconds)

    def extension(self) -> float | None:
        """The longer limit for a second try, as the first may have met a stall of the machine.

        There is none past the user's own limit, or once this kernel is known to hang.
        """
        return None if self._given or self._has_seen_a_hang else _EXTENSION * self.seconds

    def note_hang(self) -> None:
        self._has_seen_a_hang = True
