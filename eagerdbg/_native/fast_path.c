/* Stands around TensorFlow's fast path as op_hook's `run_fast` does, but with no frame for each op to make. */

#include "ops.h"

/* The positions in a FastPath of _tf/ops/op_hook.py, and in the arguments of a call. */
enum { PATH_EXECUTE, PATH_THREAD, PATH_ATTACH, PATH_CLOCK, PATH_ERRORS, PATH_FAILED, PATH_LENGTH };
enum { PATH, CONTEXT, TYPE, NAME, FIRST_ARGUMENT };

/* Gives what is to be the thread's `call`. */
static PyObject *begin_call(Op *op, PyObject *path, PyObject *const *given, Py_ssize_t count) {
    PyObject *arguments, *started;
    NEED_OR_NULL(arguments = own(op, PyTuple_New(count)));
    for (Py_ssize_t n = 0; n < count; n++) {
        PyTuple_SET_ITEM(arguments, n, Py_NewRef(given[n]));
    }
    NEED_OR_NULL(started = result_of(op, ITEM(path, PATH_CLOCK)));
    return own(op, PyTuple_Pack(2, started, arguments));
}

/* The error goes on, unless telling of it raises another. */
static void tell_of_error(Op *op, PyObject *path, PyObject *op_type, PyObject *arguments) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (own(op, PyObject_CallFunctionObjArgs(ITEM(path, PATH_FAILED), op_type, arguments, error, NULL))) {
        PyErr_Restore(type, error, traceback);
    } else {
        own(op, type);
        own(op, error);
        own(op, traceback);
    }
}

static PyObject *execute(Op *op, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *path = arguments[PATH], *thread = ITEM(path, PATH_THREAD), *attached, *outer, *call;
    NEED_OR_NULL(attached = GET(thread, attached));
    NEED_OR_NULL(attached == Py_True || result_of(op, ITEM(path, PATH_ATTACH)));
    NEED_OR_NULL(outer = GET(thread, call));
    NEED_OR_NULL(call = begin_call(op, path, arguments + FIRST_ARGUMENT, count - FIRST_ARGUMENT));
    NEED_OR_NULL(PyObject_SetAttr(thread, names.call, call) == 0);
    PyObject *result = PyObject_Vectorcall(ITEM(path, PATH_EXECUTE), arguments + CONTEXT, count - CONTEXT, NULL);
    if (result == NULL && PyErr_ExceptionMatches(ITEM(path, PATH_ERRORS))) {
        tell_of_error(op, path, arguments[TYPE], ITEM(call, 1));
    }
    put_back(thread, names.call, outer);
    return result;
}

PyObject *run_fast(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count < FIRST_ARGUMENT || !PyTuple_Check(arguments[PATH]) || PyTuple_GET_SIZE(arguments[PATH]) != PATH_LENGTH) {
        return PyErr_Format(PyExc_TypeError, "run_fast takes a FastPath, a context, an op's type and its name");
    }
    Op op;
    begin_op(&op);
    PyObject *result = execute(&op, arguments, count);
    end_op(&op);
    return result;
}
