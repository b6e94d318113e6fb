/* The parts of the native core that record an op.
 *
 * They read the recorder's own Python objects by name, so there is one state whichever code records an op. A function
 * that gives false without an exception declines the op, and the recorder's Python then takes it.
 */

#ifndef EAGERDBG_OPS_H
#define EAGERDBG_OPS_H

#include "native.h"

/* The positions in the tuples of recording/plans.py and origins.py. */
enum {
    PLAN_SITE, PLAN_ATTRS, PLAN_STEM, PLAN_UPDATES, PLAN_SITE_ID, PLAN_START, PLAN_BEFORE_OUTPUTS, PLAN_OP_TAG,
    PLAN_ORDER_TAG, PLAN_INPUTS, PLAN_OUTPUTS, PLAN_SAME_VALUES, PLAN_SPOT_CHECKED, PLAN_LOOKED_AT, PLAN_SELECTS,
    PLAN_MAX_EVIDENCE, PLAN_QUEUE, PLAN_LIMIT,
};
enum { SLOT_DTYPE, SLOT_BYTES, SLOT_KIND, SLOT_ENTRY, SLOT_TAIL };
enum { TAIL_NOTHING, TAIL_COUNTS, TAIL_VALUES };
enum { NOTE_EPOCH, NOTE_LINK, NOTE_ID, NOTE_KIND, NOTE_FLAGS, NOTE_BLOCK, NOTE_LENGTH };
enum { KIND_VARIABLE = 2 };

/* These agree with trace/layout.py. */
enum { ABSENT = -1, ID_BYTES = 8 };
enum { HAS_NAN = 1, HAS_INF = 2, ALL_ZERO = 4, BAD_INPUT = 16, NON_FINITE = HAS_NAN | HAS_INF };

typedef struct PACKED {
    int64_t serial, step, element, forward;
    uint32_t site;
    int32_t number;
    float duration;
    uint16_t input_count;
    uint8_t flags;
} Header;

typedef struct PACKED {
    int64_t serial;
    int32_t slot;
} Link;

/* An input, an output or an updated variable. */
typedef struct {
    /* A variable's note goes on its handle; any other tensor holds its own, in its `__dict__`. */
    PyObject *value, *holder, *notes;
    /* The note that it came with. If it has none, the plan of its slot. */
    PyObject *origin, *slot;
    bool is_handle, is_measured;
    const void *values;
    int64_t count;
    Block block;
    double order;
    int flags;
    Link link;
    uint8_t id[ID_BYTES];
} Tensor;

enum { MAX_OWNED = 128 + 6 * MAX_TENSORS };

typedef struct {
    /* The fields of an ExecutedOp. `updated` and `tracked` are NULL where none was made. */
    PyObject *type, *inputs, *attrs, *outputs, *updated, *location, *stage_call, *forward, *tracked, *arguments;
    double duration;
    /* NULL where it has not been looked up. */
    PyObject *requested_device;
    /* Whether it came by Recorder.on_op, which then takes a look at it. */
    bool is_from_stream;

    PyObject *recorder, *repeater, *tracker, *origins, *key, *epoch, *op_filter;
    /* The TrackedOp of the forward op, or NULL. */
    PyObject *tracked_forward;
    PyObject *plan;
    Header header;
    Py_ssize_t input_count, output_count, count;
    Tensor tensors[MAX_TENSORS];

    /* Every reference that was taken for this op, to be given up by `end_op`. */
    int owned_count;
    PyObject *owned[MAX_OWNED];
} Op;

#define NAMES(X)                                                                                                      \
    X(__dict__) X(_name) X(acquire) X(arguments) X(assign) X(assigns) X(asynchrony) X(attached) X(attrs) X(backward)  \
    X(call) X(clock) X(constant) X(copies) X(counted_step) X(counts) X(declare_element) X(device_name)                \
    X(differentiating) X(disk_failed) X(duration) X(eager_state) X(entries) X(epoch) X(error) X(evidence_count)       \
    X(forward) X(forward_op) X(found) X(gradients) X(id) X(inputs) X(is_possible) X(is_replica) X(key) X(known)       \
    X(last_non_finite) X(limit) X(listening) X(live) X(location) X(locator) X(lock) X(name) X(no_tape_is_recording)   \
    X(number) X(op_count) X(op_filter) X(origins) X(ours) X(outputs) X(pause) X(paused) X(place) X(plans) X(readers)  \
    X(recorder) X(release) X(repeater) X(requested_device) X(runs) X(runtime) X(scope) X(scope_name) X(seen)          \
    X(serial) X(site) X(size) X(stage_call) X(stand_in) X(step) X(steps) X(taped_ops) X(tensor_type) X(this_thread)   \
    X(thread) X(tracked) X(tracked_type) X(tracker) X(type) X(unnoted) X(updated) X(updates) X(value)                 \
    X(variable_type) X(writer) X(written)

#define DECLARE(name) PyObject *name;
typedef struct { NAMES(DECLARE) } Names;
extern Names names;

/* These pass a NULL on, so that they can be nested. */
INLINE PyObject *own(Op *op, PyObject *object) {
    if (object != NULL) {
        op->owned[op->owned_count++] = object;
    }
    return object;
}

#define GET(object, name) get(op, object, names.name)
INLINE PyObject *get(Op *op, PyObject *object, PyObject *name) {
    return object == NULL ? NULL : own(op, PyObject_GetAttr(object, name));
}

INLINE PyObject *result_of(Op *op, PyObject *function) {
    return function == NULL ? NULL : own(op, PyObject_CallNoArgs(function));
}

INLINE PyObject *look_up(Op *op, PyObject *dict, PyObject *key) {
    return own(op, Py_XNewRef(PyDict_GetItemWithError(dict, key)));
}

INLINE int64_t as_number(PyObject *number) {
    return number == NULL ? -1 : PyLong_AsLongLong(number);
}

INLINE bool is_sequence(PyObject *object) {
    return PyTuple_CheckExact(object) || PyList_CheckExact(object);
}

INLINE bool set_item(PyObject *tuple, int position, PyObject *item) {
    PyTuple_SET_ITEM(tuple, position, item);
    return item != NULL;
}

INLINE bool set_number(Op *op, PyObject *object, PyObject *name, int64_t number) {
    PyObject *value = own(op, PyLong_FromLongLong(number));
    return value != NULL && PyObject_SetAttr(object, name, value) == 0;
}

/* For an attribute that is there, so that it cannot fail. An exception on its way goes on. */
INLINE void put_back(PyObject *object, PyObject *name, PyObject *value) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject_SetAttr(object, name, value);
    PyErr_Restore(type, error, traceback);
}

/* An Op is too large to be cleared whole each time. */
INLINE void begin_op(Op *op) {
    op->count = op->owned_count = 0;
    op->updated = op->tracked = op->requested_device = NULL;
    op->is_from_stream = false;
}

INLINE void end_op(Op *op) {
    while (op->owned_count > 0) {
        Py_DECREF(op->owned[--op->owned_count]);
    }
}

/* sites.c */
bool read_executed_op(Op *op, PyObject *repeater, PyObject *executed);
bool find_plan(Op *op);
PyObject *site_digest(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* encode.c */
bool measure_tensors(Op *op);
bool encode(Op *op, Record *record);
bool leave_notes(Op *op);

/* repeat.c */
/* False unless a recorder is the one listener of the stream. */
bool find_repeater(Op *op, PyObject *shortcut);
bool record_op(Op *op);
PyObject *repeat(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* assigns.c */
bool set_updated(Op *op, PyObject *handle, PyObject *value);
bool find_assigned(Op *op, PyObject *shortcut);

/* gradients.c */
PyObject *link_gradients(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *differentiate(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* fast_path.c */
PyObject *run_fast(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* walk.c */
PyObject *walk_nodes(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* callback.c */
PyObject *digest_of_stack(PyObject *ours, PyFrameObject *innermost);
PyObject *op_callback(PyObject *module, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords);

#endif
