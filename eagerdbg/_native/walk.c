/* Runs the ordinary nodes of a traced function, and records them, as Runner.values does.
 *
 * A node is declined before it has changed anything. Its kernel may have run by then, as none here has an effect.
 */

#include "ops.h"

#include <string.h>
#include <time.h>

/* The positions in the tuples of functions/walking.py. */
enum {
    NODE_ACTION, NODE_PLANNED, NODE_NAME, NODE_TYPE, NODE_ATTRS, NODE_DEVICE, NODE_INPUTS, NODE_FIRST_OUTPUT,
    NODE_KERNEL, NODE_DTYPE, NODE_FORWARD, NODE_FREED, NODE_EMPTIED,
};
enum {
    WALK_NODES, WALK_VALUES, WALK_CALL, WALK_OPS, WALK_LOCATIONS, WALK_DEVICE, WALK_REQUESTED_DEVICE, WALK_RUNTIME,
    WALK_SHORTCUT, WALK_STAGE_CALL, WALK_SCALARS, WALK_VARIABLES, WALK_EMPTY, WALK_SHOW, WALK_WRITTEN, WALK_LENGTH,
};
enum { DECLINE, SKIP, CONSTANT, PASS_ON, COMPUTE, ARITHMETIC, READ, ASSIGN };
/* This agrees with functions/scalars.py. */
enum { MAX_SCALARS = 1000 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static PyObject *either(PyObject *text, PyObject *otherwise) {
    return PyUnicode_GET_LENGTH(text) > 0 ? text : otherwise;
}

static bool store(PyObject *walk, Py_ssize_t slot, PyObject *value) {
    return PyList_SetItem(ITEM(walk, WALK_VALUES), slot, Py_NewRef(value)) == 0;
}

static bool gather_inputs(Op *op, PyObject *walk, PyObject *slots) {
    NEED(op->inputs = own(op, PyList_New(PyTuple_GET_SIZE(slots))));
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(slots); n++) {
        PyObject *value = PyList_GetItem(ITEM(walk, WALK_VALUES), as_number(ITEM(slots, n)));
        NEED(value != NULL && is_eager_tensor(value));
        PyList_SET_ITEM(op->inputs, n, Py_NewRef(value));
    }
    return true;
}

static bool give_alias(Op *op, PyObject *tensor) {
    PyObject *output;
    NEED((output = own(op, alias_of(tensor))) && (op->outputs = own(op, PyList_New(0))));
    return PyList_Append(op->outputs, output) == 0;
}

static bool compute(Op *op, PyObject *walk, PyObject *node) {
    NEED(GET(ITEM(node, NODE_PLANNED), stand_in) == Py_None);
    PyObject *device = either(ITEM(node, NODE_DEVICE), ITEM(walk, WALK_DEVICE));
    const char *name = PyUnicode_AsUTF8(either(device, ITEM(walk, WALK_REQUESTED_DEVICE)));
    op->outputs = own(op, run_kernel(ITEM(walk, WALK_RUNTIME), ITEM(node, NODE_KERNEL), name, op->inputs));
    return op->outputs != NULL;
}

/* As scalars.Results.of, to which it is left to drop old results. */
static bool compute_arithmetic(Op *op, PyObject *walk, PyObject *node) {
    Py_ssize_t count = PyList_GET_SIZE(op->inputs);
    for (Py_ssize_t n = 0; n < count; n++) {
        if (!is_scalar(PyList_GET_ITEM(op->inputs, n))) {
            return compute(op, walk, node);
        }
    }
    PyObject *results = ITEM(walk, WALK_SCALARS), *key, *known;
    NEED(key = own(op, PyTuple_New(3 + count)));
    PyTuple_SET_ITEM(key, 0, Py_NewRef(op->type));
    PyTuple_SET_ITEM(key, 1, Py_NewRef(op->attrs));
    PyTuple_SET_ITEM(key, 2, Py_NewRef(either(ITEM(node, NODE_DEVICE), ITEM(walk, WALK_DEVICE))));
    for (Py_ssize_t n = 0; n < count; n++) {
        PyObject *input = PyList_GET_ITEM(op->inputs, n);
        const void *value;
        NEED(find_values(input, &value));
        NEED(set_item(key, 3 + n, PyBytes_FromStringAndSize(value, item_size(dtype_of(input)))));
    }
    if ((known = look_up(op, results, key))) {
        return give_alias(op, known);
    }
    NEED(!PyErr_Occurred() && PyDict_GET_SIZE(results) < MAX_SCALARS && compute(op, walk, node));
    return PyDict_SetItem(results, key, PyList_GET_ITEM(op->outputs, 0)) == 0;
}

/* As CopiedVariables.read, for a value that is at hand. */
static PyObject *copied_value(Op *op, PyObject *walk, PyObject *node) {
    PyObject *variables = ITEM(walk, WALK_VARIABLES), *key, *copies, *copy, *seen, *value;
    NEED_OR_NULL(variables != Py_None && (key = own(op, PyLong_FromVoidPtr(PyList_GET_ITEM(op->inputs, 0)))));
    NEED_OR_NULL(copies = GET(variables, copies));
    if ((copy = look_up(op, copies, key))) {
        NEED_OR_NULL(value = GET(copy, value));
    } else {
        NEED_OR_NULL((seen = GET(variables, seen)) && (copy = look_up(op, seen, key)));
        value = ITEM(copy, 1);
    }
    return is_eager_tensor(value) && dtype_of(value) == as_number(ITEM(node, NODE_DTYPE)) ? value : NULL;
}

/* As Runner._assign_to_copy. */
static bool assign_to_copy(Op *op, PyObject *walk, PyObject *node) {
    PyObject *handle = PyList_GET_ITEM(op->inputs, 0), *value = PyList_GET_ITEM(op->inputs, 1), *before, *operands;
    NEED((before = copied_value(op, walk, node)) && have_same_shape(before, value));
    const char *device = device_of(value), *handles_device = device_of(handle);
    NEED(device != NULL && handles_device != NULL && strcmp(device, handles_device) == 0);
    if (ITEM(node, NODE_KERNEL) != Py_None) {
        PyObject *results;
        NEED(operands = own(op, PyTuple_Pack(2, before, value)));
        NEED(results = own(op, run_kernel(ITEM(walk, WALK_RUNTIME), ITEM(node, NODE_KERNEL), device, operands)));
        value = PyList_GET_ITEM(results, 0);
    }
    NEED((op->outputs = own(op, PyList_New(0))) && set_updated(op, handle, value));
    return own(op, PyObject_CallMethodObjArgs(ITEM(walk, WALK_VARIABLES), names.assign, handle, before, value, NULL));
}

static bool find_forward(Op *op, PyObject *walk, PyObject *node) {
    PyObject *name = ITEM(node, NODE_FORWARD);
    if (name == Py_Ellipsis) {
        PyObject *planned = ITEM(node, NODE_PLANNED);
        return (op->forward = own(op, PyObject_CallMethodOneArg(ITEM(walk, WALK_CALL), names.forward_op, planned)));
    }
    PyObject *forward = name == Py_None ? NULL : look_up(op, ITEM(walk, WALK_OPS), name);
    op->forward = forward == NULL ? Py_None : forward;
    return true;
}

static bool record_node(Op *op, PyObject *walk, PyObject *node) {
    NEED(find_repeater(op, ITEM(walk, WALK_SHORTCUT)) && find_forward(op, walk, node));
    NEED(op->location = own(op, PyObject_GetItem(ITEM(walk, WALK_LOCATIONS), ITEM(node, NODE_PLANNED))));
    op->stage_call = ITEM(walk, WALK_STAGE_CALL);
    op->requested_device = ITEM(walk, WALK_REQUESTED_DEVICE);
    op->arguments = Py_None;
    NEED((op->tracked = own(op, PyDict_New())) && record_op(op));
    return PyDict_SetItem(ITEM(walk, WALK_OPS), ITEM(node, NODE_NAME), op->tracked) == 0;
}

/* From here on the node cannot be declined, so one that is not recorded by a plan is handed to the stream. */
static bool show(Op *op, PyObject *walk, PyObject *node) {
    if (record_node(op, walk, node)) {
        return true;
    }
    NEED(!PyErr_Occurred());
    PyObject *planned = ITEM(node, NODE_PLANNED), *updated = op->updated == NULL ? Py_None : op->updated;
    return own(op, PyObject_CallFunction(
        ITEM(walk, WALK_SHOW), "OOOdO", planned, op->inputs, op->outputs, op->duration, updated));
}

static bool run_and_show(Op *op, PyObject *walk, PyObject *node, int action) {
    PyObject *value;
    double started = now();
    op->type = ITEM(node, NODE_TYPE);
    op->attrs = ITEM(node, NODE_ATTRS);
    switch (action) {
    case COMPUTE:    NEED(compute(op, walk, node)); break;
    case ARITHMETIC: NEED(compute_arithmetic(op, walk, node)); break;
    case READ:       NEED((value = copied_value(op, walk, node)) && give_alias(op, value)); break;
    default:         NEED(assign_to_copy(op, walk, node));
    }
    op->duration = now() - started;
    NEED(show(op, walk, node));
    return action != ASSIGN || own(op, PyObject_CallOneArg(ITEM(walk, WALK_WRITTEN), PyList_GET_ITEM(op->inputs, 0)));
}

/* A backward pass will report the origins of some, which stay without their values. */
static bool free_slots(PyObject *walk, PyObject *freed, PyObject *emptied) {
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(freed); n++) {
        NEED(store(walk, as_number(ITEM(freed, n)), Py_None));
    }
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(emptied); n++) {
        Py_ssize_t slot = as_number(ITEM(emptied, n));
        PyObject *value = PyList_GetItem(ITEM(walk, WALK_VALUES), slot);
        if (value != Py_None) {
            NEED(value != NULL && (value = PyObject_CallOneArg(ITEM(walk, WALK_EMPTY), value)));
            NEED(PyList_SetItem(ITEM(walk, WALK_VALUES), slot, value) == 0);
        }
    }
    return true;
}

static bool take_node(Op *op, PyObject *walk, PyObject *node) {
    int action = as_number(ITEM(node, NODE_ACTION));
    Py_ssize_t first = as_number(ITEM(node, NODE_FIRST_OUTPUT));
    NEED(action != DECLINE);
    if (action == CONSTANT) {
        PyObject *constant = GET(ITEM(node, NODE_PLANNED), constant);
        return constant != NULL && constant != Py_None && store(walk, first, constant);
    }
    if (action != SKIP) {
        NEED(gather_inputs(op, walk, ITEM(node, NODE_INPUTS)));
        op->outputs = op->inputs;
        NEED(action == PASS_ON || run_and_show(op, walk, node, action));
        for (Py_ssize_t n = 0; n < PyList_GET_SIZE(op->outputs); n++) {
            NEED(store(walk, first + n, PyList_GET_ITEM(op->outputs, n)));
        }
    }
    return free_slots(walk, ITEM(node, NODE_FREED), ITEM(node, NODE_EMPTIED));
}

PyObject *walk_nodes(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 2 || !PyTuple_Check(arguments[0]) || PyTuple_GET_SIZE(arguments[0]) != WALK_LENGTH) {
        return PyErr_Format(PyExc_TypeError, "walk takes a Walk and a position");
    }
    PyObject *walk = arguments[0], *nodes = ITEM(walk, WALK_NODES);
    Py_ssize_t position = as_number(arguments[1]);
    bool goes_on = position >= 0;
    while (goes_on && position < PyTuple_GET_SIZE(nodes) && PyErr_CheckSignals() == 0) {
        Op op;
        begin_op(&op);
        goes_on = take_node(&op, walk, ITEM(nodes, position));
        position += goes_on;
        end_op(&op);
    }
    return PyErr_Occurred() ? NULL : PyLong_FromSsize_t(position);
}
