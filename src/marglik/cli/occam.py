def occam() -> None:
    raise NotImplementedError
