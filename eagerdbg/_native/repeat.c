/* Records an op at a site that has a plan, and leaves the recorder as Recorder.record would.
 *
 * While it holds the recorder's lock it runs no Python code and makes no object that could start a garbage collection.
 * So no signal handler and no finalizer comes in between.
 */

#include "ops.h"

static bool is_left_out(Op *op) {
    return ITEM(op->plan, PLAN_SITE_ID) == Py_None;
}

/* The first op of a stage's call has its element written down. That runs Python, and so comes before the lock. */
static bool declare_element(Op *op) {
    if (op->stage_call == Py_None || is_left_out(op)) {
        return true;
    }
    PyObject *written;
    NEED(written = GET(op->stage_call, written));
    return PySequence_Contains(written, op->recorder) == 1
        || own(op, PyObject_CallMethodOneArg(op->recorder, names.declare_element, op->stage_call)) == Py_True;
}

static bool fill_header(Op *op) {
    Header *header = &op->header;
    header->element = op->stage_call == Py_None ? ABSENT : as_number(GET(op->stage_call, id));
    header->serial = as_number(GET(op->recorder, op_count));
    header->forward = op->tracked_forward == NULL ? ABSENT : as_number(GET(op->tracked_forward, serial));
    header->site = as_number(ITEM(op->plan, PLAN_SITE_ID));
    header->duration = op->duration;
    header->input_count = op->input_count;
    return !PyErr_Occurred();
}

/* Counted first, as the recorder does: a failure then leaves a gap rather than two ops with one number. */
static bool append(Op *op, Record *record, int64_t runs) {
    PyObject *writer = GET(op->recorder, writer);
    int64_t size = as_number(GET(writer, size)) + framed_size(record);
    NEED(!PyErr_Occurred() && size <= PyFloat_AsDouble(ITEM(op->plan, PLAN_LIMIT)));
    NEED(runs == 0 || set_number(op, ITEM(op->plan, PLAN_SITE), names.runs, runs));
    NEED(!(op->header.flags & NON_FINITE) || set_number(op, op->recorder, names.last_non_finite, op->header.serial));
    NEED(set_number(op, op->recorder, names.op_count, op->header.serial + 1));
    NEED(set_number(op, writer, names.size, size));
    return write_record(record, ITEM(op->plan, PLAN_QUEUE));
}

static bool write_down(Op *op) {
    int64_t runs = 0;
    if (ITEM(op->plan, PLAN_SPOT_CHECKED) == Py_True) {
        runs = as_number(GET(ITEM(op->plan, PLAN_SITE), runs)) + 1;
        NEED(runs & (runs - 1));
    }
    Record record;
    NEED(fill_header(op) && measure_tensors(op));
    NEED(op->is_from_stream || op->updated == NULL || !(op->header.flags & NON_FINITE));
    NEED(encode(op, &record));
    bool is_written = append(op, &record, runs);
    free_record(&record);
    return is_written;
}

static bool with_lock(Op *op) {
    /* Another thread may have gone on to the next step since the plan was found. */
    NEED(GET(op->recorder, listening) == Py_True);
    NEED(GET(op->recorder, op_filter) == op->op_filter && GET(op->origins, epoch) == op->epoch);
    op->header = (Header){.serial = ABSENT, .step = as_number(GET(GET(op->recorder, steps), step))};

    PyObject *stem = ITEM(op->plan, PLAN_STEM), *counts, *next;
    NEED(!PyErr_Occurred() && (counts = GET(op->tracker, counts)));
    /* As OpTracker.track would, if the op is declined after this. */
    if (op->header.step != as_number(GET(op->tracker, counted_step))) {
        NEED(!PyErr_Occurred() && set_number(op, op->tracker, names.counted_step, op->header.step));
        PyDict_Clear(counts);
    }
    PyObject *number = look_up(op, counts, stem);
    op->header.number = number == NULL ? 0 : as_number(number);
    NEED(is_left_out(op) || write_down(op));
    NEED(next = own(op, PyLong_FromLong(op->header.number + 1)));
    return PyDict_SetItem(counts, stem, next) == 0;
}

/* The recorder has to stop before another thread appends to a record that may have been cut. */
static bool tell_of_disk(Op *op) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    own(op, type);
    own(op, traceback);
    return own(op, PyObject_CallMethodOneArg(op->recorder, names.disk_failed, own(op, error))) != NULL;
}

static void release(Op *op, PyObject *lock) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    own(op, PyObject_CallMethodNoArgs(lock, names.release));
    PyErr_Restore(type, error, traceback);
}

static bool leave_tracked_op(Op *op) {
    PyTypeObject *type = (PyTypeObject *)GET(op->repeater, tracked_type);
    PyObject *tracked;
    NEED(type != NULL && (tracked = own(op, type->tp_alloc(type, 0))));
    NEED(set_number(op, tracked, names.step, op->header.step));
    NEED(set_number(op, tracked, names.number, op->header.number));
    NEED(set_number(op, tracked, names.serial, op->header.serial));
    NEED(PyObject_SetAttr(tracked, names.site, ITEM(op->plan, PLAN_SITE)) == 0);
    NEED(PyObject_SetAttr(tracked, names.forward, op->tracked_forward ? op->tracked_forward : Py_None) == 0);
    NEED(PyObject_SetAttr(tracked, names.live, Py_None) == 0);
    return PyDict_SetItem(op->tracked, op->tracker, tracked) == 0;
}

bool find_repeater(Op *op, PyObject *shortcut) {
    NEED((op->repeater = GET(shortcut, repeater)) && op->repeater != Py_None);
    return GET(GET(op->repeater, recorder), listening) == Py_True;
}

bool record_op(Op *op) {
    PyObject *lock;
    NEED(find_plan(op) && (op->is_from_stream || ITEM(op->plan, PLAN_LOOKED_AT) == Py_False));
    NEED(declare_element(op) && (lock = GET(op->recorder, lock)));
    /* To wait for the lock would run signal handlers. */
    NEED(own(op, PyObject_CallMethodOneArg(lock, names.acquire, Py_False)) == Py_True);
    bool is_done = with_lock(op);
    bool has_stopped = !is_done && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_OSError) && tell_of_disk(op);
    release(op, lock);
    if (!is_done) {
        return has_stopped;
    }
    return (is_left_out(op) || leave_notes(op)) && (op->tracked == NULL || leave_tracked_op(op));
}

PyObject *repeat(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 2) {
        return PyErr_Format(PyExc_TypeError, "repeat takes a repeater and an op");
    }
    Op op;
    begin_op(&op);
    bool is_done = read_executed_op(&op, arguments[0], arguments[1]) && record_op(&op);
    end_op(&op);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_done);
}
