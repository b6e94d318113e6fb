/* Appends small records to a file through a mapping of its end, which spares a system call for each.
 *
 * The pages are the file's own, so a killed process loses nothing. While it is mapped, the file ends in reserved zeros,
 * which trace/tfrecord.py knows. Whenever a record is not taken, those are cut off, and `write` appends as usual.
 */

#include "native.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first agrees with trace/tfrecord.py. To map pays only in a long row of small records. */
enum { RESERVED_STEP = 1 << 18, SMALL_RECORD = 1 << 14, LONG_ROW = 256 };

typedef struct {
    PyObject_HEAD
    int file, small_in_a_row;
    /* The rest holds only while there is a mapping, which goes from `start` to the file's `size`. */
    char *mapping;
    off_t start, end, size;
    pid_t owner;
} MappedEnd;

#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>

/* Only a local file system shows a mapped page to every reader at once. */
static bool is_local(int file) {
    struct statfs about;
    NEED(fstatfs(file, &about) == 0);
    long kind = about.f_type;
    return kind == EXT4_SUPER_MAGIC || kind == XFS_SUPER_MAGIC || kind == TMPFS_MAGIC || kind == OVERLAYFS_SUPER_MAGIC;
}

/* The size changes first and in one step, as readers know the reserved end by it. */
static bool reserve(int file, off_t from, off_t to) {
    return ftruncate(file, to) == 0 && fallocate(file, 0, from, to - from) == 0;
}
#else
static bool is_local(int file) { return false; }
static bool reserve(int file, off_t from, off_t to) { return false; }
#endif

static off_t size_of(int file) {
    struct stat about;
    return fstat(file, &about) == 0 && S_ISREG(about.st_mode) ? about.st_size : -1;
}

static void unmap(MappedEnd *self) {
    munmap(self->mapping, self->size - self->start);
    self->mapping = NULL;
    release_bus_errors();
}

/* A forked child leaves its parent's file alone, and nobody makes a file longer again that was cut short. */
static bool cut_reserved(MappedEnd *self) {
    return self->owner != getpid() || size_of(self->file) <= self->end || ftruncate(self->file, self->end) == 0;
}

static bool release(MappedEnd *self) {
    self->small_in_a_row = 0;
    if (self->mapping == NULL) {
        return true;
    }
    unmap(self);
    return cut_reserved(self);
}

/* False, with no exception, if the file cannot be mapped. It then needs `cut_reserved`. */
static bool map_more(MappedEnd *self, size_t room) {
    off_t size = size_of(self->file);
    if (self->mapping == NULL) {
        self->end = self->size = size;
        self->owner = getpid();
    } else {
        unmap(self);
    }
    NEED(size >= 0 && size == self->size && self->owner == getpid() && is_local(self->file));
    self->start = self->end - self->end % sysconf(_SC_PAGESIZE);
    self->size = (self->end + room) / RESERVED_STEP * RESERVED_STEP + RESERVED_STEP;
    NEED(reserve(self->file, size, self->size) && hold_bus_errors());
    void *mapping = mmap(NULL, self->size - self->start, PROT_READ | PROT_WRITE, MAP_SHARED, self->file, self->start);
    if (mapping == MAP_FAILED) {
        release_bus_errors();
        return false;
    }
    self->mapping = mapping;
    return true;
}

/* The length goes last and in one store, so a record is there whole or not at all. */
static bool copy_record(MappedEnd *self, const char *record, size_t size) {
    char *place = self->mapping + (self->end - self->start);
    begin_guarded_copy(self->mapping, self->size - self->start);
    memcpy(place + sizeof(uint64_t), record + sizeof(uint64_t), size - sizeof(uint64_t));
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memcpy(place, record, sizeof(uint64_t));
    NEED(end_guarded_copy());
    self->end += size;
    return true;
}

static bool with_os_error(bool has_worked) {
    if (!has_worked) {
        PyErr_SetFromErrno(PyExc_OSError);
    }
    return has_worked;
}

bool release_mapped_end(PyObject *mapped_end) {
    return with_os_error(release((MappedEnd *)mapped_end));
}

bool append_mapped(PyObject *mapped_end, const char *record, size_t size) {
    MappedEnd *self = (MappedEnd *)mapped_end;
    if (size <= sizeof(uint64_t) || size > SMALL_RECORD) {
        release_mapped_end(mapped_end);
        return false;
    }
    NEED(self->mapping != NULL || ++self->small_in_a_row >= LONG_ROW);
    if ((self->mapping == NULL || self->end + (off_t)size > self->size) && !map_more(self, size)) {
        self->small_in_a_row = 0;
        with_os_error(cut_reserved(self));
        return false;
    }
    if (!copy_record(self, record, size)) {
        release_mapped_end(mapped_end);
        return false;
    }
    return true;
}

int descriptor_of(PyObject *mapped_end) {
    return ((MappedEnd *)mapped_end)->file;
}

static PyObject *append_method(PyObject *self, PyObject *record) {
    char *bytes;
    Py_ssize_t size;
    NEED_OR_NULL(PyBytes_AsStringAndSize(record, &bytes, &size) == 0);
    bool is_taken = append_mapped(self, bytes, size);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_taken);
}

static PyObject *release_method(PyObject *self, PyObject *nothing) {
    return release_mapped_end(self) ? Py_NewRef(Py_None) : NULL;
}

static int init(PyObject *self, PyObject *arguments, PyObject *keywords) {
    return PyArg_ParseTuple(arguments, "i", &((MappedEnd *)self)->file) ? 0 : -1;
}

/* The descriptor may be another file's by now. */
static void dealloc(PyObject *self) {
    if (((MappedEnd *)self)->mapping != NULL) {
        unmap((MappedEnd *)self);
    }
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"append", append_method, METH_O, NULL},
    {"release", release_method, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject mapped_end_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "eagerdbg._native.core.MappedEnd", .tp_basicsize = sizeof(MappedEnd), .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = PyType_GenericNew, .tp_init = init, .tp_dealloc = dealloc, .tp_methods = methods,
};
