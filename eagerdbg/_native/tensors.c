/* Reads eager tensors through TensorFlow's C API, which takes a fraction of the time that their methods do. */

#include "native.h"

#include <string.h>

/* In the order of _tf/ops/c_api.py. */
static struct {
    void *(*handle)(PyObject *tensor);
    int64_t (*id)(PyObject *tensor);
    int (*dtype)(void *handle);
    int (*rank)(void *handle, void *status);
    int64_t (*dimension)(void *handle, int axis, void *status);
    const char *(*device)(void *handle, void *status);
    const char *(*backing_device)(void *handle, void *status);
    void *(*values)(void *handle, void *status);
    void *(*new_status)(void);
    int (*code)(void *status);
    void (*set_status)(void *status, int code, const char *message);
} api;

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

bool mix_device(uint64_t *digest, PyObject *tensor) {
    const char *name = api.device(api.handle(tensor), status);
    if (!succeeded()) {
        return false;
    }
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
