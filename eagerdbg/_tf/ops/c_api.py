"""Finds the functions of TensorFlow's C API with which the native core reads a tensor."""

import ctypes

from tensorflow.python import _pywrap_tfe

# In the order of _native/tensors.c. The first two are C++ functions of pywrap_tensor.h, under their mangled names.
_FUNCTIONS = """
    _Z18EagerTensor_HandlePK7_object _Z16PyEagerTensor_IDPK7_object TFE_TensorHandleDataType TFE_TensorHandleNumDims
    TFE_TensorHandleDim TFE_TensorHandleDeviceName TFE_TensorHandleBackingDeviceName
    TFE_TensorHandleDevicePointer TF_NewStatus TF_GetCode TF_SetStatus
""".split()


def addresses() -> bytes | None:
    """None if this build of TensorFlow does not export them all."""
    library = ctypes.CDLL(_pywrap_tfe.__file__)
    if not all(hasattr(library, name) for name in _FUNCTIONS):
        return None
    return b"".join(bytes(getattr(library, name)) for name in _FUNCTIONS)
