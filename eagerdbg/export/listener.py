"""Streams a trace to a tfdbg EventListener over gRPC."""

import itertools
from collections.abc import Iterator, Sequence

import grpc

from eagerdbg.errors import TraceError
from eagerdbg.export.names import UniqueNames
from eagerdbg.export.tfdbg1 import Dump, SessionRun
from eagerdbg.trace import protos, tail
from eagerdbg.trace.formats import v1_protos
from eagerdbg.trace.trace import Trace

_METHOD = "/tensorflow.EventListener/SendEvents"
# gRPC servers refuse messages over 4 MB unless told otherwise.
_CHUNK = 3 << 20
_CONNECT_SECONDS = 5


def _pieces(data: bytes) -> list[bytes]:
    return [data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK)]


def _string_groups(strings: Sequence[bytes]) -> list[list[bytes]]:
    ends = itertools.accumulate(len(string) + 8 for string in strings)
    groups = itertools.groupby(zip(ends, strings, strict=True), lambda pair: pair[0] // (_CHUNK // 2))
    return [[each for _, each in group] for _, group in groups]


def _value_events(dump: Dump) -> Iterator[protos.Message]:
    proto = dump.proto
    chunks: list[dict[str, object]] = [{"tensor_content": piece} for piece in _pieces(proto.tensor_content)]
    chunks += [{"string_val": group} for group in _string_groups(proto.string_val)]
    for number, fields in enumerate(chunks or [{}]):
        chunk = v1_protos.TensorProto(dtype=proto.dtype, tensor_shape=proto.tensor_shape, **fields)
        yield dump.event(chunk, number, len(chunks) or 1)


def _events(run: SessionRun, failures: list[Exception]) -> Iterator[bytes]:
    try:
        yield run.metadata().SerializeToString()
        for device, graph in run.graphs.items():
            pieces = _pieces(graph.SerializeToString())
            for number, piece in enumerate(pieces):
                start = f"0,{device},{run.start}|{number}|{len(pieces)}|".encode()
                yield v1_protos.Event(wall_time=run.start, graph_def=start + piece).SerializeToString()
        for dump in run.dumps():
            yield from (event.SerializeToString() for event in _value_events(dump))
    except Exception as error:  # gRPC runs this on a thread of its own, and would only log it.
        failures.append(error)


def stream(trace: Trace, address: str, follow: bool) -> str:
    """One call per step, or per part of a step that is still growing."""
    count = 0
    step = None
    names = UniqueNames()
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            grpc.channel_ready_future(channel).result(_CONNECT_SECONDS)
            for latest, ops in tail.new_ops(trace, follow):
                for number, group in itertools.groupby(ops, lambda op: op.step):
                    step, names = number, names if number == step else UniqueNames()
                    failures: list[Exception] = []
                    for _ in channel.stream_stream(_METHOD)(_events(SessionRun(latest, group, names), failures)):
                        pass
                    if failures:
                        raise failures[0]
                count = len(latest.ops)
        except grpc.FutureTimeoutError:
            raise TraceError(f"no tfdbg listener answers at grpc://{address}") from None
        except grpc.RpcError as error:
            raise TraceError(f"the listener at grpc://{address} failed: {error.details()}") from error
    return f"{count:,} ops"
