"""The reasons behind a verdict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Caveat:
    """One thing to know about a result: what happened, and what to do about it.

    `code` is a stable snake_case name for programs to match. A result is trusted unless one of
    its caveats has `blocks_trust`.
    """

    code: str
    cause: str
    remedy: str
    blocks_trust: bool = True

    def __str__(self) -> str:
        return f"[{self.code}] {self.cause} {self.remedy}"
