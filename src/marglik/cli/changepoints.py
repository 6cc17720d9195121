def changepoints() -> None:
    raise NotImplementedError
