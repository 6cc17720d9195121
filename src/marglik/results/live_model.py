"""The model behind a result, for as long as the result stays in this process."""

from copy import copy
from dataclasses import dataclass
from typing import Any

from marglik.model import Model


@dataclass(frozen=True, eq=False)
class LiveModel:
    """A model holds the user's code, so it is left out when a result is saved or pickled."""

    model: Model | None = None

    @classmethod
    def of(cls, model: Model) -> "LiveModel":
        """Less any methods that the run sent to its workers, which will be gone."""
        own = copy(model)
        for name in [name for name in vars(own) if callable(getattr(type(own), name, None))]:
            delattr(own, name)
        return cls(own)

    def __reduce__(self) -> tuple[Any, ...]:
        return LiveModel, ()

    def __deepcopy__(self, _: Any) -> "LiveModel":
        return self
