/* The op callback. While a recorder is the stream's only listener, an ordinary op gets to it past all Python code. */

#include "ops.h"

/* `ours` is the folder of this package. Its innermost frames do not count, as Python and C look from different ones. */
PyObject *digest_of_stack(PyObject *ours, PyFrameObject *innermost) {
    uint64_t digest = 0;
    bool is_leading = true;
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(innermost);
    while (frame != NULL) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        is_leading = is_leading && PyUnicode_Tailmatch(code->co_filename, ours, 0, PY_SSIZE_T_MAX, -1) == 1;
        if (!is_leading) {
            digest = mix(mix(digest, (uintptr_t)code), PyFrame_GetLasti(frame));
        }
        Py_DECREF(code);
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLongLong(digest);
}

/* By the same key as Locator.here, which has to have been there before. */
static bool find_location(Op *op, PyObject *shortcut, PyObject *hook, PyObject *this_thread) {
    PyObject *locator, *thread, *stack, *scope, *name_scope, *name, *backward, *place = Py_None, *key, *digest, *known;
    NEED(locator = GET(shortcut, locator));
    NEED(thread = GET(locator, thread));
    NEED(GET(thread, is_replica) == Py_False);
    if (op->stage_call == Py_None) {
        NEED(scope = GET(GET(shortcut, scope), name));
    } else {
        NEED((scope = GET(op->stage_call, scope)) && (place = GET(op->stage_call, place)));
    }
    NEED(name_scope = GET(GET(hook, eager_state), scope_name));
    NEED((name = GET(thread, name)) && (backward = GET(this_thread, backward)));
    NEED((key = GET(shortcut, ours)) && (stack = own(op, digest_of_stack(key, PyEval_GetFrame()))));
    NEED(key = own(op, PyTuple_Pack(6, stack, scope, name_scope, name, backward, place)));
    NEED(digest = own(op, PyLong_FromSsize_t(PyObject_Hash(key))));
    NEED(!PyErr_Occurred() && (known = GET(locator, known)));
    return (op->location = look_up(op, known, digest)) != NULL;
}

static bool find_duration(Op *op, PyObject *shortcut, PyObject *hook) {
    PyObject *call, *now;
    NEED((call = GET(hook, call)) && (now = result_of(op, GET(shortcut, clock))));
    op->duration = PyFloat_AsDouble(now) - PyFloat_AsDouble(ITEM(call, 0));
    op->arguments = ITEM(call, 1);
    return !PyErr_Occurred();
}

/* As TapedOps.remember does. It is left to that to drop old entries. */
static bool record_on_tape(Op *op, PyObject *taped_ops) {
    PyObject *entries, *key, *entry;
    NEED(entries = GET(taped_ops, entries));
    NEED(PyDict_GET_SIZE(entries) < as_number(GET(taped_ops, limit)));
    NEED((op->tracked = own(op, PyDict_New())) && record_op(op));
    NEED(key = own(op, PyLong_FromVoidPtr(op->attrs)));
    NEED(entry = own(op, PyTuple_Pack(2, op->attrs, op->tracked)));
    NEED(entries = GET(taped_ops, entries));
    return PyDict_SetItem(entries, key, entry) == 0;
}

static bool record_eager_op(Op *op, PyObject *shortcut) {
    PyObject *no_tape, *taped_ops;
    NEED(no_tape = result_of(op, GET(shortcut, no_tape_is_recording)));
    if (no_tape == Py_True || !PyTuple_Check(op->attrs) || PyTuple_GET_SIZE(op->attrs) == 0) {
        return record_op(op);
    }
    return (taped_ops = GET(shortcut, taped_ops)) && record_on_tape(op, taped_ops);
}

/* An op without outputs changes state, which the thread counts. No tape differentiates one. */
static bool record_assign(Op *op, PyObject *shortcut, PyObject *hook, PyObject *this_thread) {
    NEED((op->outputs = own(op, PyTuple_New(0))) && find_assigned(op, shortcut));
    NEED((op->requested_device = GET(GET(hook, eager_state), device_name)) && record_op(op));
    int64_t updates = as_number(GET(this_thread, updates));
    return !PyErr_Occurred() && set_number(op, this_thread, names.updates, updates + 1);
}

static bool take_shortcut(Op *op, PyObject *shortcut, PyObject *hook) {
    PyObject *this_thread;
    NEED(find_repeater(op, shortcut));
    NEED(GET(GET(shortcut, pause), paused) == Py_False);
    NEED(GET(GET(hook, asynchrony), is_possible) == Py_False);
    NEED(find_duration(op, shortcut, hook));
    NEED(this_thread = GET(shortcut, this_thread));
    NEED((op->stage_call = GET(this_thread, stage_call)) && (op->forward = GET(this_thread, differentiating)));
    NEED(find_location(op, shortcut, hook, this_thread));
    if (op->outputs == Py_None || (is_sequence(op->outputs) && PySequence_Fast_GET_SIZE(op->outputs) == 0)) {
        return record_assign(op, shortcut, hook, this_thread);
    }
    return PyList_CheckExact(op->outputs) && record_eager_op(op, shortcut);
}

enum { SHORTCUT, HOOK, PYTHON_CALLBACK, TYPE, INPUTS, ATTRS, OUTPUTS, NAME, ARGUMENT_COUNT };

PyObject *op_callback(PyObject *module, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    if (count < TYPE) {
        return PyErr_Format(PyExc_TypeError, "op_callback takes a shortcut, a hook and a callback, then an op");
    }
    /* TensorFlow gives an op of a graph with keywords. */
    if (count == ARGUMENT_COUNT && keywords == NULL) {
        Op op;
        begin_op(&op);
        op.type = arguments[TYPE];
        op.inputs = arguments[INPUTS];
        op.attrs = arguments[ATTRS];
        op.outputs = arguments[OUTPUTS];
        bool is_done = take_shortcut(&op, arguments[SHORTCUT], arguments[HOOK]);
        end_op(&op);
        if (PyErr_Occurred()) {
            return NULL;
        }
        if (is_done) {
            Py_RETURN_NONE;
        }
    }
    return PyObject_Vectorcall(arguments[PYTHON_CALLBACK], arguments + TYPE, count - TYPE, keywords);
}
