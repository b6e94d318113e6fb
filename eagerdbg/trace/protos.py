"""The protocol buffer messages of tfdbg's files, built at run time so that any protobuf version serves.

Only the fields that we read or write are listed. Numbers from 1000 up are ours (see docs/trace-format.md).
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

#: Its class is built at run time, so no type checker knows its fields.
Message = Any

# Each field is "name number type", with * after a repeated type.
_MESSAGES = {
    "DebugEvent": """wall_time 1 double, debug_metadata 3 DebugMetadata, source_file 4 SourceFile,
        stack_frame_with_id 6 StackFrameWithId, graph_op_creation 7 GraphOpCreation,
        execution 9 Execution, graph_execution_trace 10 GraphExecutionTrace, debugged_device 12 DebuggedDevice,
        op 1000 bytes, values 1001 SlotValue*, error 1002 string,
        event_kind 1003 string, event_id 1004 int64, event_body 1005 string, orders 1006 double*""",
    "DebugMetadata": "tensorflow_version 1 string, file_version 2 string, tfdbg_run_id 3 string",
    "SourceFile": "file_path 1 string, host_name 2 string, lines 3 string*",
    "StackFrameWithId": "id 1 string, file_line_col 2 FileLineCol",
    "FileLineCol": "file_index 1 int32, line 2 int32, func 4 string",
    "CodeLocation": "host_name 1 string, stack_frame_ids 2 string*",
    "DebuggedDevice": "device_name 1 string, device_id 2 int32",
    "Execution": """op_type 1 string, num_outputs 2 int32, graph_id 3 string, input_tensor_ids 4 int64*,
        output_tensor_ids 5 int64*, tensor_debug_mode 6 int32, tensor_protos 7 TensorProto*,
        code_location 8 CodeLocation, output_tensor_device_ids 9 int32*""",
    "GraphOpCreation": """op_type 1 string, op_name 2 string, graph_name 3 string, graph_id 4 string,
        input_names 6 string*, num_outputs 7 int32, code_location 8 CodeLocation""",
    "GraphExecutionTrace": """tfdbg_context_id 1 string, op_name 2 string, output_slot 3 int32,
        tensor_debug_mode 4 int32, tensor_proto 5 TensorProto, device_name 6 string""",
    "SlotValue": "slot 1 sfixed32, tensor 2 TensorProto",
}
TENSOR_MESSAGES = {
    "TensorProto": """dtype 1 int32, tensor_shape 2 TensorShape, tensor_content 4 bytes, float_val 5 float*,
        double_val 6 double*, int_val 7 int32*, string_val 8 bytes*, scomplex_val 9 float*,
        int64_val 10 int64*, bool_val 11 bool*, dcomplex_val 12 double*, half_val 13 int32*,
        uint32_val 16 uint32*, uint64_val 17 uint64*, float8_val 18 bytes""",
    "TensorShape": "dim 2 Dim*, unknown_rank 3 bool",
    "Dim": "size 1 int64",
}


def build(messages: dict[str, str], syntax: str) -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="eagerdbg.proto", package="eagerdbg", syntax=syntax)
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            kind = kind.rstrip("*")
            if kind in messages:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".eagerdbg.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"eagerdbg.{name}")) for name in messages}


_classes = build(_MESSAGES | TENSOR_MESSAGES, "proto3")
DebugEvent = _classes["DebugEvent"]
Execution = _classes["Execution"]
TensorProto = _classes["TensorProto"]

NO_TENSOR, CURT_HEALTH, CONCISE_HEALTH, FULL_HEALTH, SHAPE, FULL_TENSOR = 1, 2, 3, 4, 5, 7

#: What parsing and interpreting a record with a valid checksum but senseless content can raise.
MALFORMED = (DecodeError, ValueError, TypeError, LookupError, OverflowError, AttributeError, RecursionError)


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field_start(number: int, length: int) -> bytes:
    """What precedes the `length` bytes of a string or message field."""
    return varint(number << 3 | 2) + varint(length)
