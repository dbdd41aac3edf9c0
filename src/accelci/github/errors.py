from accelci.errors import InfrastructureError


class ApiError(InfrastructureError):
    """GitHub refused, failed or did not answer. `status` is 0 if there was no usable answer."""

    def __init__(self, cause: str, status: int = 0) -> None:
        super().__init__(cause)
        self.status = status
        self.rate_limited = False

    @property
    def unsure(self) -> bool:
        """Whether the request may have taken effect all the same."""
        return self.status == 0 or self.status >= 500
