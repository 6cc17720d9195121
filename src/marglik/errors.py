"""Every error and warning that marglik raises on purpose."""


class MarglikError(Exception):
    """Base of every error raised on purpose."""


class InputError(MarglikError, ValueError):
    """An argument, a table or a file cannot be used as given."""


class PriorError(InputError):
    """A prior is improper or invalid."""


class CheckpointError(InputError):
    """A checkpoint is damaged, in use, or belongs to another model."""


class MissingExtraError(MarglikError, ImportError):
    """An optional dependency is not installed."""


class ModelError(MarglikError):
    """The model failed while it was being evaluated."""


class NothingAllowedError(ModelError):
    """Every point tried was forbidden."""


class UntrustedResultWarning(UserWarning):
    """A run ended with an error bar that should not be believed."""
