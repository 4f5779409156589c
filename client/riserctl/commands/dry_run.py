"""Let groups only record what they would eject (on), or eject (off)."""

from argparse import ArgumentParser, Namespace

from riser_protos.v1 import control_pb2 as api
from riserctl.client import Client
from riserctl.commands import changing

render = changing.render


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("state", choices=("on", "off"), type=str.lower, help="on: eject nothing; off: eject")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="by default, every group")
    changing.add_if_revision(parser)


def request(client: Client, arguments: Namespace) -> api.ChangeResponse:
    return client.dry_run(arguments.state == "on", *arguments.groups, if_revision=arguments.if_revision)
