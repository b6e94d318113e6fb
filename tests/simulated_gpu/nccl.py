"""NcclAllReduce, each of whose nodes waits for the others of its shared name."""

import threading

import numpy as np

from simulated_gpu import c_api

_REDUCTIONS = {"sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max}
_PATIENCE_SECONDS = 30
_arrival = threading.Condition()
#: By shared name, the tensors that have been handed in for the reduction under way.
_under_way = {}


def _all_reduce(node, tensor):
    name = node["shared_name"]
    with _arrival:
        tensors = _under_way.setdefault(name, [])
        tensors.append(tensor.copy())
        if len(tensors) == node["num_devices"]:
            del _under_way[name]
            _arrival.notify_all()
        elif not _arrival.wait_for(lambda: len(tensors) == node["num_devices"], _PATIENCE_SECONDS):
            del _under_way[name]
            raise TimeoutError("the other devices did not come, and NCCL would wait for ever")
    return [_REDUCTIONS[node["reduction"]](tensors, axis=0)]


def register():
    c_api.register("NcclAllReduce", _all_reduce)
