"""The service over real loopback sockets."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf.message import DecodeError
from replay_samples import SPEC, checked_numbers, numbered, stored_numbers, stored_priorities

from qfleet_core.meter import Meter
from qfleet_core.specs import Field, ReplaySpec
from qfleet_replay import codec, wire
from qfleet_replay import replay_pb2 as pb
from qfleet_replay.access import Access
from qfleet_replay.blocks import MAX_MESSAGE_BYTES, Block
from qfleet_replay.calls import NotYet, PriorityUpdate, Unreachable
from qfleet_replay.client import Client, Connections
from qfleet_replay.server import Server
from qfleet_replay.shard import Shard
from qfleet_replay.writer import Writer

ACCESS = Access.generate()


@contextmanager
def serving(spec=SPEC, access=ACCESS, threads=4, **settings):
    shard = Shard(spec, **{"capacity": 100, "rng": np.random.default_rng(0)} | settings)
    with Server(shard, access, threads=threads) as server, Client(server.address, access, 60) as client:
        yield client


@pytest.fixture
def unharmed():
    """A client of a shard that must hold the same items, and still serve, when the test is over."""
    with serving() as client:
        client.insert(numbered(0, 3, [1, 2, 3]), "honest", 0)
        yield client
        assert stored_numbers(client) == [0, 1, 2]
        assert stored_priorities(client) == pytest.approx([1, 2, 3])
        assert client.insert(numbered(3, 1), "writer", 0) is None
        assert set(checked_numbers(client.sample(100).block)) == {0, 1, 2, 3}


def raw_status(address, method, request, metadata=(ACCESS.header,)):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary(f"/{wire.SERVICE.full_name}/{method}")
        return call.future(request, timeout=30, metadata=metadata).code()


def insert_request(block):
    request = pb.InsertRequest(writer="writer")
    wire.put_block(request.block, block)
    return request


def test_sampling_frequencies_follow_the_priorities_before_and_after_an_update():
    with serving(priority_exponent=0.5) as client:
        client.insert(numbered(0, 2, [1, 4]), "writer", 0)
        client.insert(numbered(2, 2, [9, 16]), "writer", 1)
        sample = client.sample(1, 20_000)
        assert np.bincount(checked_numbers(sample.block)) / 20_000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.015)
        sample = client.sample(1, 20_000, [sample.update((4 - sample.ids) ** 2)])
        assert np.bincount(sample.ids) / 20_000 == pytest.approx([0.4, 0.3, 0.2, 0.1], abs=0.015)


def test_an_insert_retried_even_concurrently_is_stored_once():
    with serving() as client, ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda _: client.insert(numbered(0, 2), "writer", 0), range(16))
        assert list(answers) == [None] * 16
        client.insert(numbered(2, 1), "another writer", 0)
        assert stored_numbers(client) == [0, 1, 2]
        assert client.stats().counters["repeated_blocks"] == 15


def test_the_ratio_holds_and_nobody_stalls_with_more_writers_than_server_threads():
    writers, blocks, length, ratio, batch, min_size = 24, 5, 10, 4, 32, 40
    deadline = time.monotonic() + 60

    def write(index):
        writer = Writer(0, Meter())
        for turn in range(blocks):
            block = numbered((index * blocks + turn) * length, length)
            while wait_s := writer.offer(block, {"only": client}):
                assert time.monotonic() < deadline
                time.sleep(wait_s)

    with (
        serving(threads=2, capacity=2000, min_size=min_size, samples_per_insert=ratio) as client,
        ThreadPoolExecutor(writers) as threads,
    ):
        writing, sampled = threads.map(write, range(writers)), 0
        while not client.stats().counters.get("refused_inserts"):
            assert time.monotonic() < deadline
        while sampled + batch <= (writers * blocks * length - min_size) * ratio:
            assert time.monotonic() < deadline
            sampled += 0 if isinstance(client.sample(batch), NotYet) else batch
            owed = max(client.stats().gauges["size"] - min_size, 0) * ratio - sampled
            assert 0 <= owed < batch + 5 * length * ratio  # the window, a block, and 3 for seniority
        list(writing)
        assert sorted(stored_numbers(client)) == list(range(writers * blocks * length))


def test_a_29_mb_batch_of_noise_arrives_whole():
    spec = ReplaySpec({"x": Field("uint8", (4, 84, 84), 4)}, {})
    frames = np.random.default_rng(0).integers(256, size=(512 * 8, 84, 84), dtype=np.uint8)
    with serving(spec, capacity=512) as client:
        client.insert(
            Block.encode({"x": frames}, {"x": np.arange(3, 4096, 4).reshape(-1, 2)}, {}, np.ones(512)), "w", 0
        )
        sample = client.sample(512)
    assert sample.block.nbytes > 28.9e6
    items, stacks = sample.block.decode(spec), frames.reshape(512, 2, 4, 84, 84)[sample.ids]
    assert np.array_equal(items["observation:x"], stacks[:, 0])
    assert np.array_equal(items["next_observation:x"], stacks[:, 1])


def test_the_manuals_example_runs_without_ray_torch_or_the_proxy_that_is_set():
    manual = (Path(__file__).parents[2] / "docs" / "replay.md").read_text()
    example = manual.split("```python\n")[1].split("```")[0]
    script = f"{example}\nimport sys, qfleet_replay.writer\nprint({{'ray', 'torch'}} & set(sys.modules))"
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        environment |= dict.fromkeys(["grpc_proxy", "https_proxy", "http_proxy"], proxy)
        output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, timeout=120)
    assert output.splitlines() == ["(32, 4, 84, 84) (32,)", "set()"]


def test_tls_serves_only_clients_that_hold_the_runs_certificate():
    access = Access.generate(tls=True)
    with serving(access=access) as owner:
        with Client(owner.address, replace(access, private_key=None)) as client:
            client.insert(numbered(0, 2), "writer", 0)
        for certificate in None, Access.generate(tls=True).certificate:
            with (
                Client(owner.address, Access(access.token, certificate)) as client,
                pytest.raises(Unreachable),
            ):
                client.insert(numbered(2, 2), "stranger", 0)
        assert stored_numbers(owner) == [0, 1]


def test_a_server_given_a_certificate_without_its_key_does_not_fall_back_to_plain_text():
    with pytest.raises(ValueError, match="private key"):
        Server(Shard(SPEC, capacity=1), replace(Access.generate(tls=True), private_key=None))


def test_secrets_stay_out_of_the_printed_access():
    access = Access.generate(tls=True)
    assert access.token not in repr(access)
    assert "PRIVATE" not in repr(access)


def test_a_wrong_token_is_a_permission_error(unharmed):
    with Client(unharmed.address, Access("wrong")) as client, pytest.raises(PermissionError):
        client.insert(numbered(3, 1), "stranger", 0)


def test_every_call_needs_the_token_and_a_request_that_parses(unharmed):
    for method in wire.SERVICE.methods:
        assert raw_status(unharmed.address, method.name, b"", ()) == grpc.StatusCode.UNAUTHENTICATED
        assert raw_status(unharmed.address, method.name, b"\xff\xff") == grpc.StatusCode.INVALID_ARGUMENT
    assert unharmed.stats().counters["rejected_calls"] == 2 * len(wire.SERVICE.methods)


def with_screen(**changes):
    block = numbered(3, 2)
    return replace(block, pools=block.pools | {"screen": replace(block.pools["screen"], **changes)})


def with_key_frame(encoded):
    index = np.array([codec.KEY] + [len(encoded) << 2 | codec.ON_KEY] * 9, np.uint32)
    return with_screen(index=index, data=np.frombuffer(encoded + bytes(codec.PADDING), np.uint8))


def with_columns(**columns):
    block = numbered(3, 2)
    return replace(block, columns=block.columns | columns)


BAD_BLOCKS = {
    "extra column": (lambda: with_columns(extra=np.zeros(2)), "expected pools"),
    "wrong dtype": (lambda: with_columns(reward=np.zeros(2)), "reward is float64"),
    "short column": (lambda: with_columns(number=np.zeros(1, np.int64)), "number is"),
    "NaN reward": (lambda: with_columns(reward=np.float32([0, np.nan])), "reward column"),
    "scalar priorities": (lambda: replace(numbered(3, 1), priorities=np.array(1.0)), "priorities is"),
    "no items": (lambda: replace(numbered(3, 1), priorities=np.ones(0)), "no items"),
    "over capacity": (lambda: numbered(3, 101), "capacity"),
    "reference past the end": (lambda: with_screen(references=np.full((2, 2), 9, np.int32)), "lacks"),
    "stack before the start": (lambda: with_screen(references=np.full((2, 2), 2, np.int32)), "lacks"),
    "data cut short": (lambda: with_screen(data=np.zeros(8, np.uint8)), "screen data"),
    "patch one byte past the frame": (lambda: with_key_frame(b"\x08\x00ab\x8f\x10"), "stated 144 bytes"),
    "row too short": (lambda: with_key_frame(b"\x07\x00"), "stated 144 bytes"),
    "row cut short": (lambda: with_key_frame(b"\x08"), "stated 144 bytes"),
    "repeat past the frame": (lambda: with_key_frame(b"\x08\x00a\xff\xff\x00\x00"), "stated 144 bytes"),
}


@pytest.mark.parametrize(("make", "message"), BAD_BLOCKS.values(), ids=BAD_BLOCKS)
def test_a_bad_block_is_refused_with_its_fault(unharmed, make, message):
    with pytest.raises(ValueError, match=message):
        unharmed.insert(make(), "writer", 0)


@pytest.mark.parametrize(
    "array",
    [pb.Array(dtype="object", shape=[1], data=bytes(8)), pb.Array(dtype="float64", shape=[2**32 - 1] * 3)],
)
def test_an_array_of_objects_or_one_larger_than_its_bytes_is_refused(unharmed, array):
    request = insert_request(numbered(3, 1))
    request.block.priorities.CopyFrom(array)
    assert raw_status(unharmed.address, "Insert", request.SerializeToString()) == grpc.StatusCode.INVALID_ARGUMENT


def test_an_oversized_message_is_refused(unharmed):
    assert raw_status(unharmed.address, "Insert", bytes(MAX_MESSAGE_BYTES + 1)) == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_small_block_that_would_decode_to_gigabytes_is_refused():
    index = np.array([codec.KEY] + [codec.ON_KEY] * 5000, np.uint32)
    pool = codec.Pool(index, np.zeros(codec.PADDING, np.uint8), np.zeros((1, 2), np.int32))
    with serving(ReplaySpec({"x": Field("uint8", (1 << 20,))}, {})) as client:
        with pytest.raises(ValueError, match="decodes to more than"):
            client.insert(Block({"x": pool}, {}, np.ones(1)), "writer", 0)
        assert client.stats().gauges["size"] == 0


def test_impossible_samples_and_updates_are_refused(unharmed):
    for batch_size, batches in (0, 1), (1, 0), (2**32 - 1, 2**32 - 1):
        with pytest.raises(ValueError, match="a sample has"):
            unharmed.sample(batch_size, batches)
    with pytest.raises(ValueError, match="as many"):
        unharmed.update_priorities(PriorityUpdate(unharmed.sample(1).incarnation, np.arange(3), np.ones(2)))


def test_a_corrupted_block_is_refused_or_else_samples_to_what_it_decodes_to():
    rng, shard, accepted = np.random.default_rng(0), Shard(SPEC, capacity=40, priority_exponent=0), 0
    original = np.frombuffer(insert_request(numbered(0, 40)).SerializeToString(deterministic=True), np.uint8)
    for sequence in range(3000):
        message, flips = original.copy(), rng.integers(1, 4)
        message[rng.integers(len(message), size=flips)] ^= np.uint8(1) << rng.integers(8, size=flips, dtype=np.uint8)
        try:
            block = wire.get_block(pb.InsertRequest.FromString(message.tobytes()).block)
            shard.insert(block, "fuzzer", sequence)
        except (ValueError, DecodeError):
            continue
        accepted += 1
        sample = shard.sample(40)
        expected, items = block.decode(SPEC), sample.block.decode(SPEC)
        assert all(np.array_equal(items[name], expected[name][sample.ids % 40]) for name in expected)
    assert 300 < accepted < 2700


def test_a_port_in_use_is_an_error_and_not_shared(unharmed):
    with pytest.raises(RuntimeError, match="bind"):
        Server(Shard(SPEC, capacity=1), ACCESS, port=int(unharmed.address.rpartition(":")[2]))


def test_connections_keep_clients_that_stay_and_close_those_that_go():
    with serving() as first, serving() as second:
        connections = Connections(ACCESS)
        connections.follow([first.address, second.address])
        gone, kept = connections.clients.values()
        connections.follow([second.address])
        assert connections.clients == {second.address: kept}
        assert kept.stats().gauges["size"] == 0
        with pytest.raises(Unreachable):
            gone.stats()
        connections.follow([])
