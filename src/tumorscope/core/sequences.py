"""The MR sequences that models tell apart."""

from enum import StrEnum


class MrSequence(StrEnum):
    """A series' contrast, as far as its name, tags or manifest row tell."""

    T1C = "T1c"
    """T1 after a contrast agent."""
    T1 = "T1"
    """T1 without a contrast agent, or with no record of one."""
    T2 = "T2"
    FLAIR = "FLAIR"
    OTHER = "other"
    """A known sequence that is none of the above, such as diffusion."""
    UNKNOWN = "unknown"

    @property
    def shows_core(self) -> bool:
        """Whether the tumor core is outlined on this sequence, rather than the whole tumor."""
        return self not in (MrSequence.T2, MrSequence.FLAIR)
