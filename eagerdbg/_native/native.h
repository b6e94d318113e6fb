/* The parts of the native core that know nothing of the recorder: statistics, framing, and access to tensors. */

#ifndef EAGERDBG_NATIVE_H
#define EAGERDBG_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Records are copied from memory as they are, so it has to be little-endian."
#endif

/* A function is compiled for any CPU of its kind, WIDE, and perhaps WIDEST. The flags pick one at run time. */
#ifdef __x86_64__
#define HAS_WIDE 1
#define WIDE __attribute__((target("avx2,sse4.2")))
#define WIDEST __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#else
#define HAS_WIDE 0
#define WIDE
#define WIDEST
#endif
#define INLINE static inline __attribute__((always_inline))
#define PACKED __attribute__((packed))

#define ITEM PyTuple_GET_ITEM
#define NEED(condition) do { if (!(condition)) return false; } while (0)
#define NEED_OR_NULL(condition) do { if (!(condition)) return NULL; } while (0)

extern bool use_wide, use_widest;

/* These agree with trace/layout.py. */
enum { INTEGER = 1, MIN_NEGATIVE = 4, MAX_NEGATIVE = 8 };

typedef union PACKED {
    double real;
    uint64_t magnitude;
} Extreme;

typedef struct PACKED {
    int32_t slot;
    uint8_t flags;
    int64_t nan, neg_inf, pos_inf, zeros, negatives;
    Extreme low, high;
    double mean;
} Block;

/* The size of one value of a TensorFlow dtype, or 0 if `measure` does not take that dtype. */
size_t item_size(long dtype);
void prepare_weights(void);
/* Fills the block, and gives the weighted mean of trace/order.py. */
double measure(long dtype, const void *values, size_t count, Block *block);

void prepare_crc32c(void);
uint32_t extend_crc32c(uint32_t crc, const void *data, size_t size);

/* One TFRecord on its way to a file. Small parts are copied into `bytes`; large ones stay where they are. */
enum { MAX_TENSORS = 64 };

typedef struct {
    char *bytes;
    size_t used, length;
    int large_count;
    struct {
        size_t after;
        const void *data;
        size_t size;
    } large[MAX_TENSORS];
    /* Most records fit in here. */
    char at_hand[2048];
} Record;

/* `room` is for all that `put` is given, and `put_values` of at most SMALL_VALUES bytes. */
enum { SMALL_VALUES = 4096 };
bool begin_record(Record *record, size_t room);
void put(Record *record, const void *data, size_t size);
void put_varint(Record *record, uint64_t number);
void put_values(Record *record, const void *data, size_t size);
size_t framed_size(const Record *record);
/* False, with an OSError set, if the file did not take it all. */
bool write_record(Record *record, PyObject *queue);
void free_record(Record *record);

/* queue.c. False if the record has to be written, for which the file is then ready; or with an OSError set. */
bool append_queued(PyObject *queue, const struct iovec *pieces, int count, size_t size);
int descriptor_of(PyObject *queue);
extern PyTypeObject queue_type;

/* bus_errors.c. The first gives false if the program handles them itself, and the last if a page was lost. */
bool hold_bus_errors(void);
void release_bus_errors(void);
void begin_guarded_copy(char *mapping, size_t size);
bool end_guarded_copy(void);

INLINE uint64_t mix(uint64_t digest, uint64_t part) {
    digest = (digest ^ part) * 0x9E3779B97F4A7C15u;
    return digest ^ digest >> 32;
}

/* These read an EagerTensor through TensorFlow's C API, once `bind_tensorflow` has been given its functions. */
PyObject *bind_tensorflow(PyObject *module, PyObject *arguments);
bool is_eager_tensor(PyObject *object);
int64_t id_of(PyObject *tensor);
int dtype_of(PyObject *tensor);
/* False if TensorFlow does not know. */
bool mix_shape(uint64_t *digest, PyObject *tensor);
bool mix_device(uint64_t *digest, PyObject *tensor);
bool is_scalar(PyObject *tensor);
bool have_same_shape(PyObject *first, PyObject *second);
const char *device_of(PyObject *tensor);
/* False unless they are in the host's memory. */
bool find_values(PyObject *tensor, const void **values);
/* The same memory as a new object. NULL unless it is a CPU's. */
PyObject *alias_of(PyObject *tensor);

/* kernels.c. Takes a list or a tuple of eager tensors, and gives a list. NULL, with no exception, if it fails. */
PyObject *run_kernel(PyObject *context, PyObject *kernel, const char *device, PyObject *inputs);

#endif
