"""One shard, called over gRPC."""

from collections.abc import Sequence
from typing import Any, Self

import grpc

from qfleet_core.records import Report
from qfleet_replay import replay_pb2 as pb
from qfleet_replay import wire
from qfleet_replay.access import TLS_NAME, Access
from qfleet_replay.blocks import Block
from qfleet_replay.calls import Admission, Dumped, NotYet, PriorityUpdate, Sample, Unreachable

_OPTIONS = [
    *wire.OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
]
_ERRORS: dict[grpc.StatusCode, type[Exception]] = {
    grpc.StatusCode.UNAVAILABLE: Unreachable,
    grpc.StatusCode.DEADLINE_EXCEEDED: Unreachable,
    grpc.StatusCode.CANCELLED: Unreachable,
    grpc.StatusCode.UNAUTHENTICATED: PermissionError,
    grpc.StatusCode.INVALID_ARGUMENT: ValueError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: ValueError,
}


class Client:
    """Raises Unreachable for no answer, PermissionError for a wrong token, ValueError for a bad request."""

    def __init__(self, address: str, access: Access, timeout_s: float = 10.0) -> None:
        self.address, self._metadata, self._timeout_s = address, (access.header,), timeout_s
        self._closed = False
        if access.certificate:
            options = [*_OPTIONS, ("grpc.ssl_target_name_override", TLS_NAME)]
            self._channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(access.certificate), options)
        else:
            self._channel = grpc.insecure_channel(address, _OPTIONS)
        self._methods: dict[str, grpc.UnaryUnaryMultiCallable] = {
            method.name: self._channel.unary_unary(
                f"/{wire.SERVICE.full_name}/{method.name}",
                getattr(pb, method.input_type.name).SerializeToString,
                getattr(pb, method.output_type.name).FromString,
            )
            for method in wire.SERVICE.methods
        }

    def close(self) -> None:
        """Calls in flight and later calls raise Unreachable."""
        self._closed = True
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, name: str, request: Any) -> Any:
        try:
            return self._methods[name](request, timeout=self._timeout_s, metadata=self._metadata)
        except grpc.RpcError as error:
            # A connection that breaks during a call can come back as UNKNOWN or INTERNAL.
            is_cut = any(words in str(error.details()) for words in ("Stream removed", "RST_STREAM"))
            kind = _ERRORS.get(error.code(), Unreachable if is_cut else RuntimeError)
            raise kind(f"shard {self.address}: {error.details()}") from None
        except ValueError:
            if self._closed:
                raise Unreachable(f"the connection to shard {self.address} is closed") from None
            raise

    def insert(
        self, block: Block, writer: str, sequence: int, admission: Admission = Admission.LIMITED
    ) -> NotYet | None:
        request = pb.InsertRequest(writer=writer, sequence=sequence, admission=admission.name)
        wire.put_block(request.block, block)
        wait_s = self._call("Insert", request).retry_after_s
        return NotYet(wait_s) if wait_s else None

    def sample(self, batch_size: int, batches: int = 1, updates: Sequence[PriorityUpdate] = ()) -> Sample | NotYet:
        request = pb.SampleRequest(batch_size=batch_size, batches=batches)
        for update in updates:
            wire.put_update(request.updates.add(), update)
        reply = self._call("Sample", request)
        if reply.retry_after_s:
            return NotYet(reply.retry_after_s)
        return Sample(reply.incarnation, wire.get_array(reply.ids), wire.get_block(reply.block))

    def update_priorities(self, update: PriorityUpdate) -> None:
        request = pb.PriorityUpdate()
        wire.put_update(request, update)
        self._call("UpdatePriorities", request)

    def dump(self, from_id: int) -> Dumped:
        reply = self._call("Dump", pb.DumpRequest(from_id=from_id))
        return Dumped(wire.get_block(reply.block) if reply.HasField("block") else None, reply.next_id, reply.end_id)

    def stats(self) -> Report:
        reply = self._call("Stats", pb.Empty())
        return Report(counters=dict(reply.counters), gauges=dict(reply.gauges))


class Connections:
    """A client for each address in a list that changes as shards are replaced."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self.clients: dict[str, Client] = {}

    def follow(self, addresses: Sequence[str]) -> None:
        old = self.clients
        self.clients = {address: old.get(address) or Client(address, self._access) for address in addresses}
        for address in old.keys() - self.clients.keys():
            old[address].close()
