/* Links the gradients of a backward pass to their forward ops, while a recorder is the stream's only listener. */

#include "ops.h"

/* As GradientLinks.add. A traced function gives objects that have only the notes of the tensors that it has freed. */
static bool note_gradients(Op *op, PyObject *serial, PyObject *gradients) {
    PyObject *tensor_type, *noted, *found;
    NEED(is_sequence(gradients) && PySequence_Fast_GET_SIZE(gradients) <= MAX_TENSORS);
    NEED((tensor_type = GET(op->repeater, tensor_type)) && (noted = own(op, PyList_New(0))));
    for (Py_ssize_t slot = 0; slot < PySequence_Fast_GET_SIZE(gradients); slot++) {
        PyObject *gradient = PySequence_Fast_GET_ITEM(gradients, slot), *notes, *entry;
        if (gradient == Py_None) {
            continue;
        }
        NEED(is_eager_tensor(gradient) || !PyObject_TypeCheck(gradient, (PyTypeObject *)tensor_type));
        /* What has no notes fails in Python, where that costs only a warning. */
        if ((notes = GET(gradient, __dict__)) == NULL && PyErr_ExceptionMatches(PyExc_AttributeError)) {
            PyErr_Clear();
        }
        NEED(notes != NULL && (entry = own(op, Py_BuildValue("OnO", serial, slot, notes))));
        NEED(PyList_Append(noted, entry) == 0);
    }
    NEED(found = GET(GET(op->recorder, gradients), found));
    return PyList_SetSlice(found, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, noted) == 0;
}

/* As stream.output_gradients. */
static bool link_to_forward(Op *op, PyObject *shortcut, PyObject *forward, PyObject *gradients) {
    PyObject *tracker, *tracked, *serial;
    NEED(find_repeater(op, shortcut) && GET(GET(shortcut, pause), paused) == Py_False);
    NEED((op->recorder = GET(op->repeater, recorder)) && (tracker = GET(op->recorder, tracker)));
    NEED(PyDict_Check(forward) && (tracked = look_up(op, forward, tracker)) && (serial = GET(tracked, serial)));
    return as_number(serial) == ABSENT || note_gradients(op, serial, gradients);
}

PyObject *link_gradients(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3) {
        return PyErr_Format(PyExc_TypeError, "link_gradients takes a shortcut, a forward op and its gradients");
    }
    Op op;
    begin_op(&op);
    bool is_done = link_to_forward(&op, arguments[0], arguments[1], arguments[2]);
    end_op(&op);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_done);
}

/* After the first three come the arguments of TensorFlow's function for the gradient of one op. */
enum { SHORTCUT, IN_PYTHON, ORIGINAL, TYPE, ATTRS, GRADIENTS = TYPE + 5 };

/* As TapedOps.find. */
static PyObject *find_forward(Op *op, PyObject *shortcut, PyObject *attrs) {
    PyObject *entries, *key, *entry;
    NEED_OR_NULL((entries = GET(GET(shortcut, taped_ops), entries)) && (key = own(op, PyLong_FromVoidPtr(attrs))));
    return (entry = look_up(op, entries, key)) ? ITEM(entry, 1) : NULL;
}

static PyObject *run_gradient_function(Op *op, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *shortcut = arguments[SHORTCUT], *forward = find_forward(op, shortcut, arguments[ATTRS]), *thread, *outer;
    if (forward == NULL || !link_to_forward(op, shortcut, forward, arguments[GRADIENTS])) {
        NEED_OR_NULL(!PyErr_Occurred());
        return PyObject_Vectorcall(arguments[IN_PYTHON], arguments + ORIGINAL, count - ORIGINAL, NULL);
    }
    NEED_OR_NULL((thread = GET(shortcut, this_thread)) && (outer = GET(thread, differentiating)));
    NEED_OR_NULL(PyObject_SetAttr(thread, names.differentiating, forward) == 0);
    PyObject *result = PyObject_Vectorcall(arguments[ORIGINAL], arguments + TYPE, count - TYPE, NULL);
    put_back(thread, names.differentiating, outer);
    return result;
}

PyObject *differentiate(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count <= GRADIENTS) {
        return PyErr_Format(PyExc_TypeError, "differentiate takes a shortcut, two functions and the last's arguments");
    }
    Op op;
    begin_op(&op);
    PyObject *result = run_gradient_function(&op, arguments, count);
    end_op(&op);
    return result;
}
