"""What a stage trained in native arithmetic says about the machine that trained it."""

from poul.protocol.wire import Digest, Message, Name, Positive


class Machine(Message, frozen=True):
    """Two machines are alike when every field is equal."""

    torch: Name
    device: Name
    threads: Positive
    flags: Name
    probe: Digest
