/* Finds the plan of an op's site, by all that OpTracker tells sites apart by. */

#include "ops.h"

enum { RESOURCE = 20 };

bool read_executed_op(Op *op, PyObject *repeater, PyObject *executed) {
    PyObject *duration;
    op->repeater = repeater;
    op->is_from_stream = true;
    NEED(GET(executed, error) == Py_None);
#define READ(field) NEED(op->field = GET(executed, field))
    READ(type); READ(inputs); READ(attrs); READ(outputs); READ(updated);
    READ(location); READ(stage_call); READ(forward); READ(tracked); READ(arguments);
    NEED(duration = GET(executed, duration));
    op->duration = PyFloat_AsDouble(duration);
    return !PyErr_Occurred();
}

static bool add_tensor(Op *op, PyObject *value, PyObject *holder) {
    NEED(op->count < MAX_TENSORS && is_eager_tensor(value) && is_eager_tensor(holder));
    Tensor *tensor = &op->tensors[op->count++];
    *tensor = (Tensor){.value = own(op, Py_NewRef(value)), .holder = holder};
    NEED(tensor->notes = GET(holder, __dict__));
    return PyDict_Check(tensor->notes);
}

static bool add_tensors(Op *op, PyObject *tensors) {
    NEED(is_sequence(tensors));
    for (Py_ssize_t n = 0; n < PySequence_Fast_GET_SIZE(tensors); n++) {
        NEED(add_tensor(op, PySequence_Fast_GET_ITEM(tensors, n), PySequence_Fast_GET_ITEM(tensors, n)));
    }
    return true;
}

static bool gather_tensors(Op *op) {
    NEED(add_tensors(op, op->inputs));
    op->input_count = op->count;
    NEED(add_tensors(op, op->outputs));
    op->output_count = op->count - op->input_count;
    NEED(op->updated == NULL || is_sequence(op->updated));
    for (Py_ssize_t n = 0; op->updated != NULL && n < PySequence_Fast_GET_SIZE(op->updated); n++) {
        PyObject *pair = PySequence_Fast_GET_ITEM(op->updated, n);
        NEED(PyTuple_Check(pair) && PyTuple_GET_SIZE(pair) == 2);
        NEED(add_tensor(op, ITEM(pair, 1), ITEM(pair, 0)));
    }
    return true;
}

static bool mix_text(uint64_t *digest, PyObject *text) {
    NEED(text != NULL && (text == Py_None || PyUnicode_CheckExact(text) || PyBytes_CheckExact(text)));
    *digest = mix(*digest, PyObject_Hash(text));
    return true;
}

/* As Origins.of_inputs does, finds an input's origin, and the variable that it is the handle or the value of. */
static bool mix_input(Op *op, uint64_t *digest, Py_ssize_t position) {
    Tensor *input = &op->tensors[position];
    PyObject *note = look_up(op, input->notes, op->key);
    if (note != NULL && ITEM(note, NOTE_EPOCH) == op->epoch) {
        input->origin = note;
        return mix_text(digest, ITEM(ITEM(note, NOTE_KIND), KIND_VARIABLE));
    }
    input->is_handle = dtype_of(input->value) == RESOURCE;
    if (input->is_handle) {
        PyObject *name = look_up(op, input->notes, names._name);
        return mix_text(digest, name == NULL ? Py_None : name);
    }
    bool has_argument = is_sequence(op->arguments) && position < PySequence_Fast_GET_SIZE(op->arguments);
    PyObject *argument = has_argument ? PySequence_Fast_GET_ITEM(op->arguments, position) : input->value;
    if (is_eager_tensor(argument) || (PyObject *)Py_TYPE(argument) != GET(op->repeater, variable_type)) {
        return !PyErr_Occurred() && mix_text(digest, Py_None);
    }
    PyObject *pair = own(op, PyObject_CallMethodObjArgs(op->origins, names.unnoted, input->value, argument, NULL));
    NEED(pair != NULL);
    input->origin = ITEM(pair, 0) == Py_None ? NULL : ITEM(pair, 0);
    return mix_text(digest, ITEM(ITEM(pair, 1), KIND_VARIABLE));
}

static bool find_recorder(Op *op) {
    NEED(op->recorder = GET(op->repeater, recorder));
    NEED(op->op_filter = GET(op->recorder, op_filter));
    NEED(op->tracker = GET(op->recorder, tracker));
    NEED(op->origins = GET(op->tracker, origins));
    NEED(op->key = GET(op->origins, key));
    NEED(op->epoch = GET(op->origins, epoch));
    op->tracked_forward = PyDict_Check(op->forward) ? look_up(op, op->forward, op->tracker) : NULL;
    return true;
}

/* Addresses can stand for objects here, because a plan's site keeps them alive. */
static bool digest_site(Op *op, uint64_t *digest) {
    NEED(find_recorder(op) && gather_tensors(op));
    PyObject *forward = op->tracked_forward == NULL ? Py_None : GET(op->tracked_forward, site);
    NEED(forward != NULL);
    *digest = mix(mix(mix(0, (uintptr_t)op->location), (uintptr_t)forward), (uintptr_t)op->op_filter);
    *digest = mix(*digest, op->input_count << 16 | op->output_count);
    NEED(mix_text(digest, op->type));
    if (op->output_count > 0) {
        NEED(mix_device(digest, op->tensors[op->input_count].value));
    } else {
        PyObject *device = op->requested_device;
        NEED(mix_text(digest, device != NULL ? device : result_of(op, GET(op->repeater, requested_device))));
    }
    for (Py_ssize_t n = 0; n < op->count; n++) {
        *digest = mix(*digest, dtype_of(op->tensors[n].value));
        NEED(mix_shape(digest, op->tensors[n].value));
        NEED(n >= op->input_count || mix_input(op, digest, n));
    }
    return true;
}

/* False also where it would take Python code to tell. */
static bool are_equal(PyObject *ours, PyObject *theirs) {
    if (ours == theirs) {
        return true;
    }
    NEED(Py_TYPE(ours) == Py_TYPE(theirs));
    if (is_sequence(ours)) {
        NEED(PySequence_Fast_GET_SIZE(ours) == PySequence_Fast_GET_SIZE(theirs));
        for (Py_ssize_t n = 0; n < PySequence_Fast_GET_SIZE(ours); n++) {
            NEED(are_equal(PySequence_Fast_GET_ITEM(ours, n), PySequence_Fast_GET_ITEM(theirs, n)));
        }
        return true;
    }
    NEED(PyLong_CheckExact(ours) || PyUnicode_CheckExact(ours) || PyBytes_CheckExact(ours) || PyFloat_CheckExact(ours));
    return PyObject_RichCompareBool(ours, theirs, Py_EQ) == 1;
}

bool find_plan(Op *op) {
    uint64_t digest;
    PyObject *key, *plans, *variants;
    NEED(digest_site(op, &digest));
    NEED(key = own(op, PyLong_FromUnsignedLongLong(digest)));
    NEED(plans = GET(op->repeater, plans));
    NEED(variants = look_up(op, plans, key));
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(variants); n++) {
        op->plan = ITEM(variants, n);
        if (are_equal(ITEM(op->plan, PLAN_ATTRS), op->attrs)) {
            /* Of an op that comes straight from TensorFlow, only the variable of a plain assign is known. */
            return op->updated != NULL || ITEM(op->plan, PLAN_UPDATES) == Py_False;
        }
    }
    return false;
}

PyObject *site_digest(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 2) {
        return PyErr_Format(PyExc_TypeError, "site_digest takes a repeater and an op");
    }
    Op op;
    uint64_t digest;
    begin_op(&op);
    bool has_digest = read_executed_op(&op, arguments[0], arguments[1]) && digest_site(&op, &digest);
    end_op(&op);
    if (PyErr_Occurred()) {
        return NULL;
    }
    return has_digest ? PyLong_FromUnsignedLongLong(digest) : Py_NewRef(Py_None);
}
