"""What can go wrong in talking to the API server, each as one line that says what to do."""

from userns_guard.model.errors import GuardError


class ClusterError(GuardError):
    """No usable answer. The request may or may not have taken effect."""


class ApiError(ClusterError):
    """The API server said no."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class ForbiddenError(ApiError):
    pass


class NotFoundError(ApiError):
    pass


class ConflictError(ApiError):
    """The object exists already, or changed since it was read."""


class ExpiredError(ApiError):
    """The resource version or continue token is too old: list again."""


BY_STATUS: dict[int, type[ApiError]] = {403: ForbiddenError, 404: NotFoundError, 409: ConflictError, 410: ExpiredError}
