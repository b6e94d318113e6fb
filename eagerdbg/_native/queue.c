/* Appends records to a file by way of a ring, which spares the program's thread the system call and the disk.
 *
 * The ring is a mapped file beside the other, so a killed process loses nothing: trace/queued.py reads on in it.
 */

#include "ring.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first agrees with trace/queued.py. A short run does without a ring, whose making takes as long as its writes. */
enum { HEAD = 4096, LONG_RUN = 1 << 17 };

typedef struct {
    PyObject_HEAD
    PyObject *path;
    /* The bytes that have come since there was last a try at making the ring. */
    size_t declined;
    Ring ring;
    /* The rest holds only while there is a mapping. That starts with the ring's end, or 0 after a flush. */
    uint64_t *mapping;
    pid_t owner;
    bool is_flushed;
    int failure;
} Queue;

#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>

/* Only on these does reserved room stay reserved, and every reader see a mapped page at once. */
static bool can_reserve(int file) {
    struct statfs about;
    NEED(fstatfs(file, &about) == 0);
    long kind = about.f_type;
    return kind == EXT4_SUPER_MAGIC || kind == XFS_SUPER_MAGIC || kind == TMPFS_MAGIC || kind == OVERLAYFS_SUPER_MAGIC;
}

static bool reserve(int file, off_t size) { return fallocate(file, 0, 0, size) == 0; }
#else
static bool can_reserve(int file) { return false; }
static bool reserve(int file, off_t size) { return false; }
#endif

static void unmap(Queue *self) {
    munmap(self->mapping, HEAD + self->ring.capacity);
    self->mapping = NULL;
    release_bus_errors();
}

static bool map_and_start(Queue *self, int file) {
    size_t size = HEAD + self->ring.capacity;
    NEED(reserve(file, size) && hold_bus_errors());
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapping == MAP_FAILED) {
        release_bus_errors();
        return false;
    }
    self->mapping = mapping;
    self->ring.bytes = (char *)mapping + HEAD;
    self->owner = getpid();
    self->is_flushed = true;
    if (!start_ring(&self->ring)) {
        unmap(self);
    }
    return self->mapping != NULL;
}

static bool make_ring(Queue *self) {
    const char *path = PyBytes_AS_STRING(self->path);
    self->declined = 0;
    NEED(can_reserve(self->ring.file));
    int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    NEED(file >= 0);
    if (!map_and_start(self, file)) {
        unlink(path);
    }
    close(file);
    return self->mapping != NULL;
}

/* After a failure, whatever were appended would follow a gap. */
static bool goes_on(Queue *self, int failure) {
    if (self->failure == 0) {
        self->failure = failure;
    }
    if (self->failure != 0) {
        errno = self->failure;
        PyErr_SetFromErrno(PyExc_OSError);
    }
    return self->failure == 0;
}

/* The end goes last and in one store, so a record is there whole or not at all. Gives errno, or 0. */
static int copy_in(Queue *self, const struct iovec *pieces, int count, uint64_t end) {
    Ring *ring = &self->ring;
    size_t start = ring->end % ring->capacity;
    begin_guarded_copy((char *)self->mapping, HEAD + ring->capacity);
    for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
        size_t first = Py_MIN(piece->iov_len, ring->capacity - start);
        memcpy(ring->bytes + start, piece->iov_base, first);
        memcpy(ring->bytes, (char *)piece->iov_base + first, piece->iov_len - first);
        start = (start + piece->iov_len) % ring->capacity;
    }
    __atomic_store_n(self->mapping, end, __ATOMIC_RELEASE);
    return end_guarded_copy() ? 0 : EIO;
}

/* A forked child has no thread, and leaves the files to its parent. */
static bool has_own_ring(Queue *self) {
    return self->mapping != NULL && self->owner == getpid();
}

static bool flush(Queue *self) {
    if (!has_own_ring(self) || self->is_flushed) {
        return true;
    }
    NEED(goes_on(self, wait_for_room(&self->ring, self->ring.capacity)));
    self->is_flushed = true;
    return goes_on(self, copy_in(self, NULL, 0, 0));
}

bool append_queued(PyObject *queue, const struct iovec *pieces, int count, size_t size) {
    Queue *self = (Queue *)queue;
    Ring *ring = &self->ring;
    if (size > ring->capacity / 2) {
        flush(self);
        return false;
    }
    NEED(self->mapping != NULL || ((self->declined += size) >= LONG_RUN && make_ring(self)));
    if (self->is_flushed) {
        struct stat about;
        NEED(goes_on(self, fstat(ring->file, &about) == 0 ? 0 : errno));
        move_ring(ring, about.st_size);
        self->is_flushed = false;
    }
    NEED(goes_on(self, wait_for_room(ring, size)));
    NEED(goes_on(self, copy_in(self, pieces, count, ring->end + size)));
    hand_over(ring, size);
    return true;
}

int descriptor_of(PyObject *queue) {
    return ((Queue *)queue)->ring.file;
}

static void close_queue(Queue *self) {
    if (has_own_ring(self)) {
        /* If the file does not take all, the rest stays where readers find it. */
        if (wait_for_room(&self->ring, self->ring.capacity) == 0) {
            unlink(PyBytes_AS_STRING(self->path));
        }
        stop_ring(&self->ring);
    }
    if (self->mapping != NULL) {
        unmap(self);
    }
}

static PyObject *append_method(PyObject *self, PyObject *record) {
    char *bytes;
    Py_ssize_t size;
    NEED_OR_NULL(PyBytes_AsStringAndSize(record, &bytes, &size) == 0);
    bool is_taken = append_queued(self, &(struct iovec){bytes, size}, 1, size);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_taken);
}

static PyObject *flush_method(PyObject *self, PyObject *nothing) {
    return flush((Queue *)self) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *close_method(PyObject *self, PyObject *nothing) {
    close_queue((Queue *)self);
    Py_RETURN_NONE;
}

static PyObject *new_queue(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    Queue *self = (Queue *)type->tp_alloc(type, 0);
    NEED_OR_NULL(self != NULL);
    Ring *ring = &self->ring;
    if (!PyArg_ParseTuple(arguments, "iO&n", &ring->file, PyUnicode_FSConverter, &self->path, &ring->capacity)) {
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void dealloc(PyObject *self) {
    close_queue((Queue *)self);
    Py_XDECREF(((Queue *)self)->path);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"append", append_method, METH_O, NULL},
    {"flush", flush_method, METH_NOARGS, NULL},
    {"close", close_method, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject queue_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "eagerdbg._native.core.Queue", .tp_basicsize = sizeof(Queue), .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = new_queue, .tp_dealloc = dealloc, .tp_methods = methods,
};
