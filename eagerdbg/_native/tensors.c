/* Reads eager tensors through TensorFlow's C API, which takes a fraction of the time that their methods do. */

#include "c_api.h"

#include <string.h>

CApi api;
static PyTypeObject *eager_tensor;
/* One serves all threads, as it is used only with the GIL held. */
static void *status;

PyObject *bind_tensorflow(PyObject *module, PyObject *arguments) {
    PyObject *type;
    const char *addresses;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "O!y#", &PyType_Type, &type, &addresses, &size)) {
        return NULL;
    }
    if (size != sizeof api) {
        return PyErr_Format(PyExc_ValueError, "the native core was built from other sources; install it again");
    }
    if (eager_tensor == NULL) {
        memcpy(&api, addresses, sizeof api);
        status = api.new_status();
        eager_tensor = (PyTypeObject *)Py_NewRef(type);
    }
    Py_RETURN_NONE;
}

static bool succeeded(void) {
    if (api.code(status) == 0) {
        return true;
    }
    api.set_status(status, 0, "");
    return false;
}

bool is_eager_tensor(PyObject *object) {
    return Py_TYPE(object) == eager_tensor;
}

int64_t id_of(PyObject *tensor) {
    return api.id(tensor);
}

int dtype_of(PyObject *tensor) {
    return api.dtype(api.handle(tensor));
}

bool mix_shape(uint64_t *digest, PyObject *tensor) {
    void *handle = api.handle(tensor);
    int rank = api.rank(handle, status);
    bool is_known = succeeded();
    *digest = mix(*digest, rank);
    for (int axis = 0; is_known && axis < rank; axis++) {
        *digest = mix(*digest, api.dimension(handle, axis, status));
        is_known = succeeded();
    }
    return is_known;
}

bool is_scalar(PyObject *tensor) {
    int rank = api.rank(api.handle(tensor), status);
    return succeeded() && rank == 0;
}

bool have_same_shape(PyObject *first, PyObject *second) {
    uint64_t ours = 0, theirs = 0;
    return mix_shape(&ours, first) && mix_shape(&theirs, second) && ours == theirs;
}

const char *device_of(PyObject *tensor) {
    const char *name = api.device(api.handle(tensor), status);
    return succeeded() ? name : NULL;
}

bool mix_device(uint64_t *digest, PyObject *tensor) {
    const char *name = device_of(tensor);
    NEED(name != NULL);
    *digest = mix(*digest, extend_crc32c(0, name, strlen(name)));
    return true;
}

static bool is_cpu(const char *device) {
    const char *end = strrchr(device, ':');
    return end != NULL && end - device >= 4 && memcmp(end - 4, ":CPU", 4) == 0;
}

bool find_values(PyObject *tensor, const void **values) {
    void *handle = api.handle(tensor);
    const char *device = api.backing_device(handle, status);
    if (!succeeded() || !is_cpu(device)) {
        return false;
    }
    *values = api.values(handle, status);
    return succeeded();
}

PyObject *alias_of(PyObject *tensor) {
    const char *device = device_of(tensor);
    const void *values;
    NEED_OR_NULL(device != NULL && is_cpu(device) && find_values(tensor, &values));
    void *handle = api.share_handle(api.handle(tensor), status);
    return succeeded() ? api.new_tensor(handle, false) : NULL;
}
