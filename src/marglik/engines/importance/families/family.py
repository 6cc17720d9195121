"""What a family of proposals must do."""

from typing import Protocol

from marglik.engines.importance.state import Context, State


class Family(Protocol):
    """Usually a module. The first one listed that suits a run fits its next proposal."""

    def suits(self, run: Context, state: State) -> bool: ...

    def fitted(self, run: Context, state: State) -> State:
        """The state with a new sampler, learnt from its pool and its pilot."""
