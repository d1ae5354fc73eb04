"""The one exception tree. Each message is a whole line for a person; commands print it and exit 2."""


class GuardError(Exception):
    """Something that stops a command, and that the user can fix."""


class InputError(GuardError):
    """A file, annotation or plan that cannot be used."""

    def __init__(self, source: str, line: int | None, cause: str) -> None:
        super().__init__(f"{source}:{line}: {cause}" if line else f"{source}: {cause}")
        self.source = source
        self.line = line
        self.cause = cause
