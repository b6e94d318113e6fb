/* Takes all the statistics of a tensor in one pass, as trace/health.py does in several. */

#include "native.h"

#include <math.h>
#include <string.h>

/* TensorFlow's numbers for its dtypes. */
enum {
    FLOAT32 = 1, FLOAT64 = 2, INT32 = 3, UINT8 = 4, INT16 = 5, INT8 = 6, INT64 = 9, BOOL = 10, QINT8 = 11, QUINT8 = 12,
    QINT32 = 13, BFLOAT16 = 14, QINT16 = 15, QUINT16 = 16, UINT16 = 17, FLOAT16 = 19, UINT32 = 22, UINT64 = 23,
};

/* Values are taken in stretches, so that 32-bit counts do, and a rare bad value costs a second look at few others. */
enum { STRETCH = 4096 };
/* A power of two, by which no sum of finite doubles overflows. */
#define SHRINK 0x1p-64

#define PRAGMA(text) _Pragma(#text)
#define IN_ONE_PASS PRAGMA(omp simd reduction(min : low) reduction(max : high) reduction(+ : sum, zeros, negatives))

size_t item_size(long dtype) {
    switch (dtype) {
    case UINT8: case INT8: case BOOL: case QINT8: case QUINT8:
        return 1;
    case INT16: case UINT16: case QINT16: case QUINT16: case FLOAT16: case BFLOAT16:
        return 2;
    case FLOAT32: case INT32: case UINT32: case QINT32:
        return 4;
    case FLOAT64: case INT64: case UINT64:
        return 8;
    default:
        return 0;
    }
}

typedef struct {
    int64_t nan, neg_inf, pos_inf, zeros, negatives;
    double low, high;
    /* The sum of the finite values is `sum + shrunk / SHRINK`. */
    double sum, shrunk;
} Totals;

static void add_one(Totals *totals, double value) {
    if (isnan(value)) {
        totals->nan++;
    } else if (isinf(value)) {
        totals->neg_inf += value < 0;
        totals->pos_inf += value > 0;
    } else {
        totals->zeros += value == 0;
        totals->negatives += value < 0;
        totals->low = value < totals->low ? value : totals->low;
        totals->high = value > totals->high ? value : totals->high;
        if (fabs(value) < 1) {
            totals->sum += value;
        } else {
            totals->shrunk += value * SHRINK;
        }
    }
}

/* The sum tells whether the quick way was right: a NaN, an infinity or a huge double spoils it. */
#define ADD_FLOATS(name, Value, Count)                                          \
    INLINE void name(Totals *totals, const Value *values, size_t count) {       \
        Value low = INFINITY, high = -INFINITY;                                 \
        double sum = 0;                                                         \
        Count zeros = 0, negatives = 0;                                         \
        IN_ONE_PASS                                                             \
        for (size_t i = 0; i < count; i++) {                                    \
            Value value = values[i];                                            \
            low = value < low ? value : low;                                    \
            high = value > high ? value : high;                                 \
            sum += value;                                                       \
            zeros += value == 0;                                                \
            negatives += value < 0;                                             \
        }                                                                       \
        if (!(fabs(sum) < 1e200)) {                                             \
            for (size_t i = 0; i < count; i++) {                                \
                add_one(totals, values[i]);                                     \
            }                                                                   \
            return;                                                             \
        }                                                                       \
        totals->zeros += zeros;                                                 \
        totals->negatives += negatives;                                         \
        totals->low = low < totals->low ? low : totals->low;                    \
        totals->high = high > totals->high ? high : totals->high;               \
        totals->sum += sum;                                                     \
    }

ADD_FLOATS(add_floats, float, int32_t)
ADD_FLOATS(add_doubles, double, int64_t)

INLINE float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE float from_float16(uint32_t half) {
    uint32_t size = half & 0x7FFF, bits;
    float subnormal = (float)(int32_t)size * 0x1p-24f;
    memcpy(&bits, &subnormal, sizeof bits);
    /* The exponent's bias goes from 15 to 127, and its highest value from 31 to 255. */
    uint32_t normal = (size << 13) + (size >= 0x7C00 ? 224u << 23 : 112u << 23);
    uint32_t is_subnormal = -(uint32_t)(size < 0x400);
    return from_bits((half & 0x8000) << 16 | (bits & is_subnormal) | (normal & ~is_subnormal));
}

INLINE void add_halves(Totals *totals, long dtype, const uint16_t *halves, size_t count) {
    float values[STRETCH];
    if (dtype == BFLOAT16) {
        for (size_t i = 0; i < count; i++) {
            values[i] = from_bits((uint32_t)halves[i] << 16);
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            values[i] = from_float16(halves[i]);
        }
    }
    add_floats(totals, values, count);
}

INLINE void measure_floats(long dtype, const void *values, size_t count, Block *block) {
    Totals totals = {.low = INFINITY, .high = -INFINITY};
    for (size_t start = 0; start < count; start += STRETCH) {
        size_t part = count - start < STRETCH ? count - start : STRETCH;
        if (dtype == FLOAT32) {
            add_floats(&totals, (const float *)values + start, part);
        } else if (dtype == FLOAT64) {
            add_doubles(&totals, (const double *)values + start, part);
        } else {
            add_halves(&totals, dtype, (const uint16_t *)values + start, part);
        }
    }
    block->nan = totals.nan;
    block->neg_inf = totals.neg_inf;
    block->pos_inf = totals.pos_inf;
    block->zeros = totals.zeros;
    block->negatives = totals.negatives;
    int64_t finite = (int64_t)count - totals.nan - totals.neg_inf - totals.pos_inf;
    if (finite == 0) {
        block->low.real = block->high.real = block->mean = NAN;
        return;
    }
    double mean = totals.sum / finite + totals.shrunk / finite / SHRINK;
    block->low.real = totals.low;
    block->high.real = totals.high;
    block->mean = mean < totals.low ? totals.low : mean > totals.high ? totals.high : mean;
}

/* `Sum` is exact for one stretch, except that of 64-bit values. */
#define MEASURE_INTEGERS(name, Value, Sum)                                      \
    INLINE void name(const Value *values, size_t count, Block *block) {         \
        Value low = count ? values[0] : 0, high = low;                          \
        double total = 0;                                                       \
        for (size_t start = 0; start < count; start += STRETCH) {               \
            size_t end = count - start < STRETCH ? count : start + STRETCH;     \
            Sum sum = 0;                                                        \
            int32_t zeros = 0, negatives = 0;                                   \
            IN_ONE_PASS                                                         \
            for (size_t i = start; i < end; i++) {                              \
                Value value = values[i];                                        \
                low = value < low ? value : low;                                \
                high = value > high ? value : high;                             \
                sum += value;                                                   \
                zeros += value == 0;                                            \
                negatives += value < 0;                                         \
            }                                                                   \
            total += sum;                                                       \
            block->zeros += zeros;                                              \
            block->negatives += negatives;                                      \
        }                                                                       \
        block->flags = INTEGER | (low < 0 ? MIN_NEGATIVE : 0) | (high < 0 ? MAX_NEGATIVE : 0); \
        block->low.magnitude = low < 0 ? -(uint64_t)low : (uint64_t)low;        \
        block->high.magnitude = high < 0 ? -(uint64_t)high : (uint64_t)high;    \
        block->mean = count ? total / count : NAN;                              \
    }

MEASURE_INTEGERS(measure_int8, int8_t, int32_t)
MEASURE_INTEGERS(measure_uint8, uint8_t, int32_t)
MEASURE_INTEGERS(measure_int16, int16_t, int32_t)
MEASURE_INTEGERS(measure_uint16, uint16_t, int32_t)
MEASURE_INTEGERS(measure_int32, int32_t, int64_t)
MEASURE_INTEGERS(measure_uint32, uint32_t, int64_t)
MEASURE_INTEGERS(measure_int64, int64_t, double)
MEASURE_INTEGERS(measure_uint64, uint64_t, double)

INLINE void measure_any(long dtype, const void *values, size_t count, Block *block) {
    switch (dtype) {
    case INT8: case QINT8:              measure_int8(values, count, block); break;
    case UINT8: case QUINT8: case BOOL: measure_uint8(values, count, block); break;
    case INT16: case QINT16:            measure_int16(values, count, block); break;
    case UINT16: case QUINT16:          measure_uint16(values, count, block); break;
    case INT32: case QINT32:            measure_int32(values, count, block); break;
    case UINT32:                        measure_uint32(values, count, block); break;
    case INT64:                         measure_int64(values, count, block); break;
    case UINT64:                        measure_uint64(values, count, block); break;
    default:                            measure_floats(dtype, values, count, block);
    }
}

WIDE static void measure_wide(long dtype, const void *values, size_t count, Block *block) {
    measure_any(dtype, values, count, block);
}

void measure(long dtype, const void *values, size_t count, Block *block) {
    memset(block, 0, sizeof *block);
    if (HAS_WIDE && use_wide) {
        measure_wide(dtype, values, count, block);
    } else {
        measure_any(dtype, values, count, block);
    }
}
