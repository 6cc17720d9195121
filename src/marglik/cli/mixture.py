def mixture() -> None:
    raise NotImplementedError
