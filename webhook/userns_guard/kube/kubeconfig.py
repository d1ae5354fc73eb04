"""Chooses the cluster and the user as kubectl does."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from userns_guard.kube.client import Client


class ClusterAccess(NamedTuple):
    """The values of --kubeconfig, --context, --as and --as-group."""

    kubeconfig: str | None = None
    context: str | None = None
    as_user: str | None = None
    as_groups: tuple[str, ...] = ()

    def connect(self) -> "Client":
        from userns_guard.kube.client import connect  # takes longer to import than an offline check takes to run

        return connect(self.kubeconfig, self.context)

    @property
    def flags(self) -> str:
        """The options that were given, for a message."""
        names = ("--kubeconfig", "--context", "--as", "--as-group")
        return " and ".join(name for name, value in zip(names, self, strict=True) if value)
