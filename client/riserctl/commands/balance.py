"""Even out reads across barcodes, follow given shares, or stop each barcode at a quota."""

from argparse import ArgumentParser, Namespace

from riser_protos.v1 import control_pb2 as api
from riserctl.client import Client
from riserctl.commands import changing
from riserctl.errors import Refused

render = changing.render


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "shares", nargs="*", metavar="BARCODE[=SHARE]", help="the barcodes in the pool (default: all, evenly)"
    )
    add("--quota", action="append", metavar="[BARCODE=]N", help="stop each barcode, or this one, at N reads")
    add("--classes", default="", metavar="A,B", help="also select on these RNA classes")
    changing.add_place_and_mode(parser)
    add("--warm-up", type=int, metavar="N", help="begin evening out after N called reads (default: 500)")
    add(
        "--absent-fold",
        type=float,
        metavar="N",
        help="take a barcode N times rarer than the commonest to be absent (default: 40)",
    )
    changing.add_options(parser)


def request(client: Client, arguments: Namespace) -> api.ChangeResponse:
    words = [word for text in arguments.shares for word in text.split(",")]
    if len({"=" in word for word in words}) > 1:
        raise Refused("give a share to every barcode that you name, or to none")
    quotas = [text if "=" in text else f"each={text}" for text in arguments.quota or ()]
    return client.balance(
        changing.pairs((word if "=" in word else f"{word}=1" for word in words), float, "bc_1=2"),
        quota=changing.pairs(quotas, int, "5000 or bc_1=5000"),
        classes=arguments.classes or (),
        mode=arguments.mode,
        channels=changing.channels(arguments),
        group=arguments.group or "",
        warm_up_reads=arguments.warm_up,
        absent_fold=arguments.absent_fold,
        **changing.options(arguments),
    )
