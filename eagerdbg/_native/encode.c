/* Measures an op's tensors and gives the same record and the same notes as OpRecord does. */

#include "ops.h"

#include <math.h>
#include <string.h>
#include <time.h>

#define EACH(tensor, first, end) for (Tensor *tensor = first; tensor < end; tensor++)

/* `same` is the note of a tensor with the same values, or NULL. */
static bool measure_tensor(Tensor *tensor, PyObject *same) {
    long dtype = as_number(ITEM(tensor->slot, SLOT_DTYPE));
    if (dtype == 0) {
        return true;
    }
    Block *block = &tensor->block;
    size_t size = as_number(ITEM(tensor->slot, SLOT_BYTES));
    bool is_known = same != NULL && PyBytes_GET_SIZE(ITEM(same, NOTE_BLOCK)) == sizeof *block;
    tensor->count = size / item_size(dtype);
    if (!is_known || as_number(ITEM(tensor->slot, SLOT_TAIL)) == TAIL_VALUES) {
        NEED(find_values(tensor->value, &tensor->values));
    }
    if (is_known) {
        memcpy(block, PyBytes_AS_STRING(ITEM(same, NOTE_BLOCK)), sizeof *block);
        tensor->order = NAN;
    } else {
        tensor->order = measure(dtype, tensor->values, tensor->count, block);
    }
    block->slot = tensor->link.slot;
    tensor->is_measured = true;
    tensor->flags = block->nan ? HAS_NAN : 0;
    tensor->flags |= block->neg_inf || block->pos_inf ? HAS_INF : 0;
    tensor->flags |= block->zeros == tensor->count ? ALL_ZERO : 0;
    return true;
}

/* A varint of a fixed width, as encoding.tensor_id gives. */
static void encode_id(Tensor *tensor) {
    uint64_t id = id_of(tensor->holder);
    for (int n = 0; n < ID_BYTES - 2; n++) {
        tensor->id[n] = 0x80 | (id >> 7 * n & 0x7F);
    }
    tensor->id[ID_BYTES - 2] = 0x80;
}

/* Whether its values may explain a non-finite one, and the site has room for them. */
static bool is_evidence(Op *op, int input_flags) {
    int flags = op->header.flags;
    NEED(flags & NON_FINITE);
    Tensor *last = &op->tensors[op->count - 1];
    bool made = flags & ~input_flags & HAS_NAN || !(input_flags & NON_FINITE);
    bool chose = ITEM(op->plan, PLAN_SELECTS) == Py_True && 0 < last->block.nan && last->block.nan < last->count;
    NEED(made || chose || flags & BAD_INPUT);
    return as_number(GET(ITEM(op->plan, PLAN_SITE), evidence_count)) < as_number(ITEM(op->plan, PLAN_MAX_EVIDENCE));
}

bool measure_tensors(Op *op) {
    PyObject *inputs = ITEM(op->plan, PLAN_INPUTS), *outputs = ITEM(op->plan, PLAN_OUTPUTS);
    NEED(PyTuple_GET_SIZE(inputs) == op->input_count && PyTuple_GET_SIZE(outputs) == op->count - op->input_count);
    PyObject *same = ITEM(op->plan, PLAN_SAME_VALUES) == Py_True ? op->tensors[0].origin : NULL;
    int input_flags = 0;
    for (Py_ssize_t n = 0; n < op->input_count; n++) {
        Tensor *input = &op->tensors[n];
        if (input->origin != NULL) {
            memcpy(&input->link, PyBytes_AS_STRING(ITEM(input->origin, NOTE_LINK)), sizeof(Link));
            memcpy(input->id, PyBytes_AS_STRING(ITEM(input->origin, NOTE_ID)), ID_BYTES);
            input_flags |= as_number(ITEM(input->origin, NOTE_FLAGS));
            continue;
        }
        input->slot = ITEM(inputs, n);
        input->link = (Link){op->header.serial, -1 - n};
        encode_id(input);
        NEED(measure_tensor(input, NULL));
        input_flags |= input->flags;
        op->header.flags |= input->flags & NON_FINITE ? BAD_INPUT : 0;
    }
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(outputs); n++) {
        Tensor *output = &op->tensors[op->input_count + n];
        output->slot = ITEM(outputs, n);
        output->link = (Link){op->header.serial, n};
        encode_id(output);
        NEED(measure_tensor(output, same));
        op->header.flags |= output->flags;
    }
    return !is_evidence(op, input_flags) && !PyErr_Occurred();
}

static void put_bytes(Record *record, PyObject *bytes) {
    put(record, PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes));
}

static void put_entry(Record *record, const Tensor *tensor) {
    if (tensor->origin != NULL) {
        return;
    }
    put_bytes(record, ITEM(tensor->slot, SLOT_ENTRY));
    int64_t tail = as_number(ITEM(tensor->slot, SLOT_TAIL));
    if (tail == TAIL_VALUES) {
        put_values(record, tensor->values, as_number(ITEM(tensor->slot, SLOT_BYTES)));
    } else if (tail == TAIL_COUNTS) {
        Block block = tensor->block;
        int64_t positives = tensor->count - block.nan - block.neg_inf - block.pos_inf - block.zeros - block.negatives;
        double counts[] = {block.neg_inf, block.pos_inf, block.nan, block.negatives, block.zeros, positives};
        put(record, counts, sizeof counts);
    }
}

static size_t room_for(Op *op) {
    /* The time and two varints take less than 32. */
    size_t room = 32 + sizeof(Header);
    for (int field = PLAN_START; field <= PLAN_ORDER_TAG; field++) {
        room += PyBytes_GET_SIZE(ITEM(op->plan, field));
    }
    EACH(tensor, op->tensors, op->tensors + op->count) {
        room += ID_BYTES + sizeof(Link) + sizeof(Block) + sizeof(double);
        if (tensor->origin == NULL) {
            room += PyBytes_GET_SIZE(ITEM(tensor->slot, SLOT_ENTRY));
            room += as_number(ITEM(tensor->slot, SLOT_TAIL)) == TAIL_VALUES ? SMALL_VALUES : 6 * sizeof(double);
        }
    }
    return room;
}

static void put_time(Record *record) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct PACKED { uint8_t tag; double seconds; } field = {1 << 3 | 1, now.tv_sec + now.tv_nsec * 1e-9};
    put(record, &field, sizeof field);
}

bool encode(Op *op, Record *record) {
    Tensor *inputs = op->tensors, *outputs = inputs + op->input_count;
    Tensor *updated = outputs + op->output_count, *end = inputs + op->count;
    NEED(begin_record(record, room_for(op)));
    put_time(record);

    /* tfdbg's Execution. */
    put_bytes(record, ITEM(op->plan, PLAN_START));
    EACH(tensor, inputs, outputs) put(record, tensor->id, ID_BYTES);
    put_bytes(record, ITEM(op->plan, PLAN_BEFORE_OUTPUTS));
    EACH(tensor, outputs, updated) put(record, tensor->id, ID_BYTES);
    EACH(tensor, outputs, updated) put_entry(record, tensor);

    /* Our own fields. */
    size_t measured = 0;
    EACH(tensor, inputs, end) measured += tensor->is_measured;
    put_bytes(record, ITEM(op->plan, PLAN_OP_TAG));
    put_varint(record, sizeof(Header) + op->input_count * sizeof(Link) + measured * sizeof(Block));
    put(record, &op->header, sizeof(Header));
    EACH(tensor, inputs, outputs) put(record, &tensor->link, sizeof(Link));
    EACH(tensor, inputs, end) put(record, &tensor->block, tensor->is_measured * sizeof(Block));
    put_bytes(record, ITEM(op->plan, PLAN_ORDER_TAG));
    put_varint(record, measured * sizeof(double));
    EACH(tensor, inputs, end) put(record, &tensor->order, tensor->is_measured * sizeof(double));

    /* The values that tfdbg has no place for. */
    EACH(tensor, updated, end) put_entry(record, tensor);
    EACH(tensor, inputs, outputs) put_entry(record, tensor);
    return true;
}

static bool leave_note(Op *op, const Tensor *tensor) {
    PyObject *note;
    NEED(note = own(op, PyTuple_New(NOTE_LENGTH)));
    NEED(set_item(note, NOTE_EPOCH, Py_NewRef(op->epoch)));
    NEED(set_item(note, NOTE_LINK, PyBytes_FromStringAndSize((const char *)&tensor->link, sizeof(Link))));
    NEED(set_item(note, NOTE_ID, PyBytes_FromStringAndSize((const char *)tensor->id, ID_BYTES)));
    NEED(set_item(note, NOTE_KIND, Py_NewRef(ITEM(tensor->slot, SLOT_KIND))));
    NEED(set_item(note, NOTE_FLAGS, PyLong_FromLong(tensor->flags)));
    size_t size = tensor->is_measured * sizeof(Block);
    NEED(set_item(note, NOTE_BLOCK, PyBytes_FromStringAndSize((const char *)&tensor->block, size)));
    return PyDict_SetItem(tensor->notes, op->key, note) == 0;
}

bool leave_notes(Op *op) {
    EACH(tensor, op->tensors, op->tensors + op->count) {
        /* A handle's note says which op last updated its variable. */
        NEED(tensor->origin != NULL || tensor->is_handle || leave_note(op, tensor));
    }
    return true;
}
