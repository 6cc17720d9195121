def peaks() -> None:
    raise NotImplementedError
