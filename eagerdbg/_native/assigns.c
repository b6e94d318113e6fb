/* Finds the new value of the variable that an eager op has assigned to, as executed_op.updated_variables does. */

#include "ops.h"

bool set_updated(Op *op, PyObject *handle, PyObject *value) {
    PyObject *pair;
    NEED(pair = own(op, PyTuple_Pack(2, handle, value)));
    return (op->updated = own(op, PyTuple_Pack(1, pair))) != NULL;
}

static PyObject *read_variable(Op *op, PyObject *shortcut, PyObject *handle, int dtype) {
    PyObject *readers, *number, *kernel, *context, *inputs, *outputs;
    NEED_OR_NULL((readers = GET(shortcut, readers)) && (number = own(op, PyLong_FromLong(dtype))));
    NEED_OR_NULL((kernel = look_up(op, readers, number)) && (context = result_of(op, GET(shortcut, runtime))));
    NEED_OR_NULL(inputs = own(op, PyTuple_Pack(1, handle)));
    NEED_OR_NULL(outputs = own(op, run_kernel(context, kernel, device_of(handle), inputs)));
    return PyList_GET_ITEM(outputs, 0);
}

bool find_assigned(Op *op, PyObject *shortcut) {
    PyObject *assigns, *gives_value;
    NEED(PyUnicode_CheckExact(op->type));
    NEED((assigns = GET(shortcut, assigns)) && (gives_value = look_up(op, assigns, op->type)));
    NEED(is_sequence(op->inputs) && PySequence_Fast_GET_SIZE(op->inputs) == 2);
    PyObject *handle = PySequence_Fast_GET_ITEM(op->inputs, 0), *value = PySequence_Fast_GET_ITEM(op->inputs, 1);
    NEED(is_eager_tensor(handle) && is_eager_tensor(value));
    NEED(gives_value == Py_True || (value = read_variable(op, shortcut, handle, dtype_of(value))));
    return set_updated(op, handle, value);
}
