"""A shard behind gRPC."""

import hmac
import ipaddress
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import grpc
from google.protobuf.message import DecodeError

from qfleet_replay import replay_pb2 as pb
from qfleet_replay import wire
from qfleet_replay.access import Access
from qfleet_replay.calls import Admission, NotYet
from qfleet_replay.shard import Shard


class Server:
    """Serves from construction until `close`. With port 0 the system picks one; `address` has it."""

    def __init__(self, shard: Shard, access: Access, host: str = "127.0.0.1", port: int = 0, threads: int = 4) -> None:
        if access.certificate and not access.private_key:
            raise ValueError("a server needs the private key of its certificate")
        self.shard, self._access = shard, access
        options = [*wire.OPTIONS, ("grpc.so_reuseport", 0)]
        self._server = grpc.server(ThreadPoolExecutor(threads, "replay"), options=options)
        calls: dict[str, Callable[[Any, Any], None]] = {
            "Insert": self._insert,
            "Sample": self._sample,
            "UpdatePriorities": self._update_priorities,
            "Dump": self._dump,
            "Stats": self._stats,
        }
        handlers = {name: self._handler(name, call) for name, call in calls.items()}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(wire.SERVICE.full_name, handlers)])
        host = f"[{host}]" if ipaddress.ip_address(host).version == 6 else host
        if access.certificate and access.private_key:
            credentials = grpc.ssl_server_credentials([(access.private_key, access.certificate)])
            port = self._server.add_secure_port(f"{host}:{port}", credentials)
        else:
            port = self._server.add_insecure_port(f"{host}:{port}")
        self.address = f"{host}:{port}"
        self._server.start()

    def close(self) -> None:
        self._server.stop(grace=None).wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _handler(self, name: str, call: Callable[[Any, Any], None]) -> grpc.RpcMethodHandler:
        method = wire.SERVICE.methods_by_name[name]
        request_type, reply_type = getattr(pb, method.input_type.name), getattr(pb, method.output_type.name)
        key, expected = self._access.header

        # Requests arrive as bytes, so that nothing is parsed before its token has been checked.
        def handle(request: bytes, context: grpc.ServicerContext) -> bytes:
            offered = str(dict(context.invocation_metadata()).get(key, ""))
            if not hmac.compare_digest(offered.encode(), expected.encode()):
                self.shard.meter.count(rejected_calls=1)
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong or missing token")
            reply = reply_type()
            try:
                call(request_type.FromString(request), reply)
            except (ValueError, DecodeError) as error:
                self.shard.meter.count(rejected_calls=1)
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:500])
            return reply.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle)

    def _insert(self, request: pb.InsertRequest, reply: pb.InsertReply) -> None:
        block = wire.get_block(request.block)
        if refusal := self.shard.insert(block, request.writer, request.sequence, Admission(request.admission)):
            reply.retry_after_s = refusal.retry_after_s

    def _sample(self, request: pb.SampleRequest, reply: pb.SampleReply) -> None:
        sample = self.shard.sample(request.batch_size, request.batches, list(map(wire.get_update, request.updates)))
        if isinstance(sample, NotYet):
            reply.retry_after_s = sample.retry_after_s
        else:
            reply.incarnation = sample.incarnation
            wire.put_array(reply.ids, sample.ids)
            wire.put_block(reply.block, sample.block)

    def _update_priorities(self, request: pb.PriorityUpdate, reply: pb.Empty) -> None:
        self.shard.update_priorities(wire.get_update(request))

    def _dump(self, request: pb.DumpRequest, reply: pb.DumpReply) -> None:
        block, reply.next_id, reply.end_id = self.shard.dump(request.from_id)
        if block:
            wire.put_block(reply.block, block)

    def _stats(self, request: pb.Empty, reply: pb.StatsReply) -> None:
        report = self.shard.stats()
        reply.counters.update(report.counters)
        reply.gauges.update(report.gauges)
