"""The pieces of a cluster that can be tested, blamed and replaced."""

from dataclasses import dataclass
from enum import Enum


class Kind(str, Enum):
    NODE = "node"
    NIC = "nic"  # under a switch or the fabric: that rail of all of its nodes
    GPU = "gpu"
    NVLINK = "nvlink"  # of a node, or of a domain
    SWITCH = "switch"
    DOMAIN = "domain"  # nodes that share NVLink
    FABRIC = "fabric"  # it joins a partition's nodes of one kind


@dataclass(frozen=True, slots=True)
class Part:
    """A name is not an identity. `ids` says which hardware had that name, where that is known.

    A NIC has its GUID, and a GPU its UUID. A node has those of all its devices. A switch, a domain
    and the fabric have the names of their nodes.
    """

    kind: Kind
    name: str
    ids: tuple[str, ...] = ()
    parent: "Part | None" = None
    address: str | None = None  # of a device, in the PCI tree

    @property
    def whole(self) -> "Part":
        """The node, switch, domain or fabric that it belongs to, or else itself."""
        return self.parent or self

    @property
    def node(self) -> str | None:
        return self.whole.name if self.whole.kind is Kind.NODE else None

    @property
    def switch(self) -> str | None:
        return self.whole.name if self.whole.kind in (Kind.SWITCH, Kind.DOMAIN) else None

    @property
    def device(self) -> str | None:
        return (self.name or None) if self.parent else None

    @property
    def hardware(self) -> str | None:
        """The GUID or UUID of a device."""
        return self.ids[0] if self.parent and self.ids else None

    @property
    def nodes(self) -> tuple[str, ...]:
        """The nodes that depend on it."""
        return (self.node,) if self.node else self.whole.ids


def nvlink_of(whole: Part) -> Part:
    return Part(Kind.NVLINK, "nvlink", parent=whole)
