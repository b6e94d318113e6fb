/* Frames one TFRecord and hands it to the operating system at once. */

#include "native.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Before the data: its length, and that length's checksum. After it: its own checksum. */
enum { HEAD = 12, FOOT = 4 };

bool begin_record(Record *record, size_t room) {
    room += HEAD + FOOT;
    record->bytes = room <= sizeof record->at_hand ? record->at_hand : PyMem_Malloc(room);
    record->used = HEAD;
    record->length = 0;
    record->large_count = 0;
    if (record->bytes == NULL) {
        PyErr_NoMemory();
    }
    return record->bytes != NULL;
}

void free_record(Record *record) {
    if (record->bytes != record->at_hand) {
        PyMem_Free(record->bytes);
    }
}

void put(Record *record, const void *data, size_t size) {
    if (size > 0) {
        memcpy(record->bytes + record->used, data, size);
    }
    record->used += size;
    record->length += size;
}

void put_varint(Record *record, uint64_t number) {
    do {
        uint8_t byte = (number & 0x7F) | (number > 0x7F ? 0x80 : 0);
        put(record, &byte, 1);
    } while (number >>= 7);
}

void put_values(Record *record, const void *data, size_t size) {
    if (size <= SMALL_VALUES) {
        put(record, data, size);
        return;
    }
    int n = record->large_count++;
    record->large[n].after = record->used;
    record->large[n].data = data;
    record->large[n].size = size;
    record->length += size;
}

size_t framed_size(const Record *record) {
    return HEAD + record->length + FOOT;
}

static void store_masked(char *where, uint32_t crc) {
    uint32_t masked = (crc >> 15 | crc << 17) + 0xA282EAD8u;
    memcpy(where, &masked, sizeof masked);
}

/* Gives how many pieces the framed record is in. */
static int frame(Record *record, struct iovec *pieces) {
    uint64_t length = record->length;
    memcpy(record->bytes, &length, sizeof length);
    store_masked(record->bytes + sizeof length, extend_crc32c(0, &length, sizeof length));

    int count = 0;
    size_t start = HEAD;
    for (int n = 0; n < record->large_count; n++) {
        pieces[count++] = (struct iovec){record->bytes + start, record->large[n].after - start};
        pieces[count++] = (struct iovec){(void *)record->large[n].data, record->large[n].size};
        start = record->large[n].after;
    }
    pieces[count++] = (struct iovec){record->bytes + start, record->used - start};

    uint32_t crc = 0;
    for (int n = 0; n < count; n++) {
        crc = extend_crc32c(crc, pieces[n].iov_base, pieces[n].iov_len);
    }
    store_masked(record->bytes + record->used, crc);
    pieces[0] = (struct iovec){record->bytes, HEAD + pieces[0].iov_len};
    pieces[count - 1].iov_len += FOOT;
    return count;
}

/* Gives errno, or 0. A signal's Python handler has to wait in any case, so an interrupted call is just made again. */
static int write_all(int file, struct iovec *pieces, int count) {
    while (count > 0) {
        ssize_t written = count == 1 ? write(file, pieces->iov_base, pieces->iov_len) : writev(file, pieces, count);
        if (written < 0 && errno != EINTR) {
            return errno;
        }
        size_t done = written < 0 ? 0 : (size_t)written;
        for (; count > 0 && done >= pieces->iov_len; pieces++, count--) {
            done -= pieces->iov_len;
        }
        if (count > 0) {
            *pieces = (struct iovec){(char *)pieces->iov_base + done, pieces->iov_len - done};
        }
    }
    return 0;
}

bool write_record(Record *record, PyObject *queue) {
    struct iovec pieces[2 * MAX_TENSORS + 1];
    int count = frame(record, pieces);
    if (append_queued(queue, pieces, count, framed_size(record))) {
        return true;
    }
    NEED(!PyErr_Occurred());
    /* To let other threads run costs more than a small write does. */
    PyThreadState *state = record->large_count > 0 ? PyEval_SaveThread() : NULL;
    int failure = write_all(descriptor_of(queue), pieces, count);
    if (state != NULL) {
        PyEval_RestoreThread(state);
    }
    if (failure) {
        errno = failure;
        PyErr_SetFromErrno(PyExc_OSError);
    }
    return !failure;
}
