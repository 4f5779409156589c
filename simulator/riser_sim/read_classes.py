"""MinKNOW's classes of chunks, and the maps from id to name that the simulator can serve."""

from enum import IntEnum

from riser_sim.settings import ClassMap


class ReadClass(IntEnum):
    ADAPTER = 65
    MUX_UNCERTAIN = 66
    STRAND1 = 67
    UNKNOWN_NEGATIVE = 68
    EVENT = 69
    UNKNOWN_POSITIVE = 70
    MULTIPLE = 77
    UNCLASSED = 78
    PORE = 80
    STRAND = 83
    TRANSITION = 84
    UNAVAILABLE = 85
    ZERO = 90


UNLISTED_CLASS = 99
# Direct RNA protocols lack these, but readfish does not start without them.
READFISH_CLASSES = {71: "strand2", 72: "short_strand"}


def id_shift(class_map: ClassMap) -> int:
    """What this map adds to each id, to expose a client that hard-codes the ids."""
    return 100 if class_map in ("renumbered", "unknown") else 0


def class_names(class_map: ClassMap) -> dict[int, str]:
    names = {member + id_shift(class_map): member.name.lower() for member in ReadClass}
    if class_map == "unknown":
        return {class_id: f"class_{class_id}" for class_id in names}
    return names | READFISH_CLASSES if class_map == "readfish" else names
