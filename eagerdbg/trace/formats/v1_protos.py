"""The protocol buffer messages of tfdbg v1 folders."""

from typing import Any

from eagerdbg.trace import dtypes, protos, tensor_proto

# proto2 tells a field that is absent from one that is zero, which an attr's value needs.
_classes = protos.build(
    {
        "Event": "wall_time 1 double, graph_def 4 bytes, summary 5 Summary, log_message 6 LogMessage",
        "LogMessage": "message 2 bytes",
        "Summary": "value 1 Value*",
        "Value": "tag 1 string, node_name 7 string, tensor 8 TensorProto, metadata 9 Metadata",
        "Metadata": "plugin_data 1 PluginData",
        "PluginData": "plugin_name 1 string, content 2 bytes",
        "GraphDef": "node 1 Node*",
        "Node": "name 1 bytes, op 2 bytes, input 3 bytes*, device 4 bytes, attr 5 Attr*",
        "Attr": "key 1 bytes, value 2 AttrValue",
        "AttrValue": """list 1 AttrList, s 2 bytes, i 3 int64, f 4 float, b 5 bool, type 6 int32,
            shape 7 TensorShape, tensor 8 TensorProto, func 10 Function""",
        "AttrList": "s 2 bytes*, i 3 int64*, f 4 float*, b 5 bool*, type 6 int32*, shape 7 TensorShape*",
        "Function": "name 1 bytes",
        **protos.TENSOR_MESSAGES,
    },
    "proto2",
)
Event = _classes["Event"]
GraphDef = _classes["GraphDef"]
TensorProto = _classes["TensorProto"]

DEVICE_PREFIX = "_tfdbg_device_"
GRAPH_PREFIX = "_tfdbg_graph_"
METADATA_PREFIX = "_tfdbg_core_metadata_"
FETCHES_FILE = "_tfdbg_fetches_info_"
FEEDS_FILE = "_tfdbg_feed_keys_info_"


def text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _plain(kind: str, value: Any) -> Any:
    if kind == "list":
        return [_plain(field.name, item) for field, items in value.ListFields() for item in items]
    if kind == "shape":
        return None if value.unknown_rank else [dim.size for dim in value.dim]
    if kind == "tensor":
        return f"{dtypes.name_of(value.dtype)}{list(tensor_proto.shape_of(value))}"
    if kind in ("s", "func"):
        return text(value if kind == "s" else value.name)[:200]
    return str(dtypes.name_of(value)) if kind == "type" else value


def attrs_of(node: Any) -> dict[str, Any]:
    return {text(a.key): _plain(field.name, value) for a in node.attr for field, value in a.value.ListFields()}


def attr_value(value: Any) -> dict[str, Any]:
    """The fields of an AttrValue for one of our plain attrs."""
    if isinstance(value, bool | float) or (isinstance(value, int) and abs(value) < 2**63):
        return {{bool: "b", float: "f", int: "i"}[type(value)]: value}
    if isinstance(value, list) and all(type(item) is int and abs(item) < 2**63 for item in value):
        return {"list": {"i": value}}
    if isinstance(value, str) and dtypes.number_of(value):
        return {"type": dtypes.number_of(value)}
    return {"s": str(value).encode(errors="backslashreplace")}
