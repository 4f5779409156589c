"""A typed client for the control API. Its answers are the messages of the `.proto` files."""

from google.protobuf.message import Message

from riser_protos.v1 import control_pb2, doctor_pb2, monitor_pb2
from riserctl.monitoring import Monitoring
from riserctl.steering import Steering


class Client(Steering, Monitoring):
    """A connection to riserd, for one position if there are several. Threads may share it."""


def _repr_html(message: Message) -> str:
    """Notebooks call this to show an answer as a table. The command does not pay for the import."""
    from riserctl.html_view import as_html

    return as_html(message)


for _module in (control_pb2, doctor_pb2, monitor_pb2):
    for _name in _module.DESCRIPTOR.message_types_by_name:
        getattr(_module, _name)._repr_html_ = _repr_html
