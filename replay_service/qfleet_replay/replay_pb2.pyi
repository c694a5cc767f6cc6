from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Admission(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LIMITED: _ClassVar[Admission]
    FLUSHED: _ClassVar[Admission]
    RESTORED: _ClassVar[Admission]
LIMITED: Admission
FLUSHED: Admission
RESTORED: Admission

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Array(_message.Message):
    __slots__ = ("dtype", "shape", "data")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...

class Pool(_message.Message):
    __slots__ = ("index", "data", "references")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    REFERENCES_FIELD_NUMBER: _ClassVar[int]
    index: Array
    data: Array
    references: Array
    def __init__(self, index: _Optional[_Union[Array, _Mapping]] = ..., data: _Optional[_Union[Array, _Mapping]] = ..., references: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("pools", "columns", "priorities")
    class PoolsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Pool
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Pool, _Mapping]] = ...) -> None: ...
    class ColumnsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
    POOLS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    pools: _containers.MessageMap[str, Pool]
    columns: _containers.MessageMap[str, Array]
    priorities: Array
    def __init__(self, pools: _Optional[_Mapping[str, Pool]] = ..., columns: _Optional[_Mapping[str, Array]] = ..., priorities: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...

class InsertRequest(_message.Message):
    __slots__ = ("block", "writer", "sequence", "admission")
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ADMISSION_FIELD_NUMBER: _ClassVar[int]
    block: Block
    writer: str
    sequence: int
    admission: Admission
    def __init__(self, block: _Optional[_Union[Block, _Mapping]] = ..., writer: _Optional[str] = ..., sequence: _Optional[int] = ..., admission: _Optional[_Union[Admission, str]] = ...) -> None: ...

class InsertReply(_message.Message):
    __slots__ = ("retry_after_s",)
    RETRY_AFTER_S_FIELD_NUMBER: _ClassVar[int]
    retry_after_s: float
    def __init__(self, retry_after_s: _Optional[float] = ...) -> None: ...

class PriorityUpdate(_message.Message):
    __slots__ = ("incarnation", "ids", "priorities")
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    incarnation: int
    ids: Array
    priorities: Array
    def __init__(self, incarnation: _Optional[int] = ..., ids: _Optional[_Union[Array, _Mapping]] = ..., priorities: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ("batch_size", "batches", "updates")
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    batch_size: int
    batches: int
    updates: _containers.RepeatedCompositeFieldContainer[PriorityUpdate]
    def __init__(self, batch_size: _Optional[int] = ..., batches: _Optional[int] = ..., updates: _Optional[_Iterable[_Union[PriorityUpdate, _Mapping]]] = ...) -> None: ...

class SampleReply(_message.Message):
    __slots__ = ("retry_after_s", "incarnation", "ids", "block")
    RETRY_AFTER_S_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    retry_after_s: float
    incarnation: int
    ids: Array
    block: Block
    def __init__(self, retry_after_s: _Optional[float] = ..., incarnation: _Optional[int] = ..., ids: _Optional[_Union[Array, _Mapping]] = ..., block: _Optional[_Union[Block, _Mapping]] = ...) -> None: ...

class DumpRequest(_message.Message):
    __slots__ = ("from_id",)
    FROM_ID_FIELD_NUMBER: _ClassVar[int]
    from_id: int
    def __init__(self, from_id: _Optional[int] = ...) -> None: ...

class DumpReply(_message.Message):
    __slots__ = ("block", "next_id", "end_id")
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    NEXT_ID_FIELD_NUMBER: _ClassVar[int]
    END_ID_FIELD_NUMBER: _ClassVar[int]
    block: Block
    next_id: int
    end_id: int
    def __init__(self, block: _Optional[_Union[Block, _Mapping]] = ..., next_id: _Optional[int] = ..., end_id: _Optional[int] = ...) -> None: ...

class StatsReply(_message.Message):
    __slots__ = ("counters", "gauges")
    class CountersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class GaugesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    COUNTERS_FIELD_NUMBER: _ClassVar[int]
    GAUGES_FIELD_NUMBER: _ClassVar[int]
    counters: _containers.ScalarMap[str, float]
    gauges: _containers.ScalarMap[str, float]
    def __init__(self, counters: _Optional[_Mapping[str, float]] = ..., gauges: _Optional[_Mapping[str, float]] = ...) -> None: ...
