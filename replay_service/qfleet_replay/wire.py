"""Arrays, blocks and updates to and from protobuf. Messages are filled in place to save a copy."""

import numpy as np

from qfleet_replay import replay_pb2 as pb
from qfleet_replay.blocks import MAX_MESSAGE_BYTES, Block
from qfleet_replay.calls import PriorityUpdate
from qfleet_replay.codec import Pool

SERVICE = pb.DESCRIPTOR.services_by_name["Replay"]
OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
]
DTYPES = {
    name: np.dtype(name)
    for name in ["bool", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def put_array(message: pb.Array, array: np.ndarray) -> None:
    if array.dtype not in _NAMES:
        raise ValueError(f"an array of {array.dtype} cannot be sent")
    message.dtype = _NAMES[array.dtype]
    message.shape.extend(array.shape)
    message.data = array.tobytes()


def get_array(message: pb.Array) -> np.ndarray:
    if message.dtype not in DTYPES:
        raise ValueError(f"{message.dtype[:20]!r} is not a known dtype")
    return np.ndarray.reshape(np.frombuffer(message.data, DTYPES[message.dtype]), tuple(message.shape))


def put_block(message: pb.Block, block: Block) -> None:
    for name, pool in block.pools.items():
        part = message.pools[name]
        put_array(part.index, pool.index)
        put_array(part.data, pool.data)
        put_array(part.references, pool.references)
    for name, column in block.columns.items():
        put_array(message.columns[name], column)
    put_array(message.priorities, block.priorities)


def get_block(message: pb.Block) -> Block:
    pools = {
        name: Pool(get_array(part.index), get_array(part.data), get_array(part.references))
        for name, part in message.pools.items()
    }
    columns = {name: get_array(column) for name, column in message.columns.items()}
    return Block(pools, columns, get_array(message.priorities))


def put_update(message: pb.PriorityUpdate, update: PriorityUpdate) -> None:
    message.incarnation = update.incarnation
    put_array(message.ids, update.ids)
    put_array(message.priorities, update.priorities)


def get_update(message: pb.PriorityUpdate) -> PriorityUpdate:
    return PriorityUpdate(message.incarnation, get_array(message.ids), get_array(message.priorities))
