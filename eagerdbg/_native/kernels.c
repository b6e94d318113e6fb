/* Runs one kernel through TensorFlow's C API. Its Python bindings would take a copy of the stack for each. */

#include "c_api.h"

/* The positions in a Kernel of _tf/ops/c_api.py. */
enum { KERNEL_TYPE, KERNEL_ATTRS, KERNEL_OUTPUT_COUNT };

static bool prepare(void *op, PyObject *attrs, const char *device, PyObject *inputs, void *status) {
    api.set_device(op, device, status);
    for (Py_ssize_t n = 0; api.code(status) == 0 && n < PySequence_Fast_GET_SIZE(inputs); n++) {
        api.add_input(op, api.handle(PySequence_Fast_GET_ITEM(inputs, n)), status);
    }
    for (Py_ssize_t n = 0; api.code(status) == 0 && n < PyTuple_GET_SIZE(attrs); n += 2) {
        PyObject *name = ITEM(attrs, n), *proto = ITEM(attrs, n + 1);
        api.set_attr(op, PyBytes_AS_STRING(name), PyBytes_AS_STRING(proto), PyBytes_GET_SIZE(proto), status);
    }
    return api.code(status) == 0;
}

/* The tensors take the handles over. */
static PyObject *as_tensors(void **handles, int count) {
    PyObject *tensors = PyList_New(count);
    for (int n = 0; n < count; n++) {
        if (tensors == NULL) {
            api.delete_handle(handles[n]);
            continue;
        }
        PyList_SET_ITEM(tensors, n, api.new_tensor(handles[n], false));
        if (PyList_GET_ITEM(tensors, n) == NULL) {
            Py_CLEAR(tensors);
        }
    }
    return tensors;
}

PyObject *run_kernel(PyObject *context, PyObject *kernel, const char *device, PyObject *inputs) {
    void *runtime = PyCapsule_GetPointer(context, PyCapsule_GetName(context)), *outputs[MAX_TENSORS];
    int count = PyLong_AsLong(ITEM(kernel, KERNEL_OUTPUT_COUNT));
    NEED_OR_NULL(runtime != NULL && device != NULL && count <= MAX_TENSORS);
    /* A status of its own, as other threads run meanwhile. */
    void *status = api.new_status();
    void *op = api.new_op(runtime, PyBytes_AS_STRING(ITEM(kernel, KERNEL_TYPE)), status);
    if (api.code(status) == 0 && prepare(op, ITEM(kernel, KERNEL_ATTRS), device, inputs, status)) {
        Py_BEGIN_ALLOW_THREADS
        api.execute(op, outputs, &count, status);
        Py_END_ALLOW_THREADS
    }
    bool has_run = api.code(status) == 0;
    api.delete_op(op);
    api.delete_status(status);
    return has_run ? as_tensors(outputs, count) : NULL;
}
