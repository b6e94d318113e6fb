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
#define IN_ONE_PASS PRAGMA(omp simd reduction(min : low) reduction(max : high) reduction(+ : sum, weighted, zeros, negatives))

/* The weight of each position in a stretch, divided by STRETCH so that no weighted sum overflows. */
static float weights[STRETCH];

/* Between -1 and 1, with no pattern. It agrees with trace/order.py. */
static float weight(uint32_t position) {
    uint32_t bits = (position + 1) * 0x9E3779B1u;
    bits = (bits ^ bits >> 15) * 0x85EBCA6Bu;
    return (float)((bits ^ bits >> 13) >> 8) * 0x1p-23f - 1;
}

void prepare_weights(void) {
    for (uint32_t position = 0; position < STRETCH; position++) {
        weights[position] = weight(position) / STRETCH;
    }
}

/* What turns the weighted sum of one stretch into its part of the weighted mean of all `count` values. */
static double share_of_stretch(size_t start, size_t count) {
    return (start == 0 ? 1 : weight(STRETCH + start / STRETCH)) * (double)STRETCH / count;
}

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

/* Gives the weighted sum. The plain one tells whether the quick way was right: a NaN or a huge value spoils it. */
#define ADD_FLOATS(name, Value, Count)                                          \
    INLINE double name(Totals *totals, const Value *values, size_t count) {     \
        Value low = INFINITY, high = -INFINITY, weighted = 0;                   \
        double sum = 0;                                                         \
        Count zeros = 0, negatives = 0;                                         \
        IN_ONE_PASS                                                             \
        for (size_t i = 0; i < count; i++) {                                    \
            Value value = values[i];                                            \
            low = value < low ? value : low;                                    \
            high = value > high ? value : high;                                 \
            sum += value;                                                       \
            weighted += value * weights[i];                                     \
            zeros += value == 0;                                                \
            negatives += value < 0;                                             \
        }                                                                       \
        if (!(fabs(sum) < 1e200)) {                                             \
            weighted = 0;                                                       \
            for (size_t i = 0; i < count; i++) {                                \
                add_one(totals, values[i]);                                     \
                weighted += isfinite(values[i]) ? values[i] * weights[i] : 0;   \
            }                                                                   \
            return weighted;                                                    \
        }                                                                       \
        totals->zeros += zeros;                                                 \
        totals->negatives += negatives;                                         \
        totals->low = low < totals->low ? low : totals->low;                    \
        totals->high = high > totals->high ? high : totals->high;               \
        totals->sum += sum;                                                     \
        return weighted;                                                        \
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

INLINE double add_halves(Totals *totals, long dtype, const uint16_t *halves, size_t count) {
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
    return add_floats(totals, values, count);
}

INLINE double measure_floats(long dtype, const void *values, size_t count, Block *block) {
    Totals totals = {.low = INFINITY, .high = -INFINITY};
    double order = 0, weighted;
    for (size_t start = 0; start < count; start += STRETCH) {
        size_t part = count - start < STRETCH ? count - start : STRETCH;
        if (dtype == FLOAT32) {
            weighted = add_floats(&totals, (const float *)values + start, part);
        } else if (dtype == FLOAT64) {
            weighted = add_doubles(&totals, (const double *)values + start, part);
        } else {
            weighted = add_halves(&totals, dtype, (const uint16_t *)values + start, part);
        }
        order += weighted * share_of_stretch(start, count);
    }
    block->nan = totals.nan;
    block->neg_inf = totals.neg_inf;
    block->pos_inf = totals.pos_inf;
    block->zeros = totals.zeros;
    block->negatives = totals.negatives;
    int64_t finite = (int64_t)count - totals.nan - totals.neg_inf - totals.pos_inf;
    if (finite == 0) {
        block->low.real = block->high.real = block->mean = NAN;
        return order;
    }
    double mean = totals.sum / finite + totals.shrunk / finite / SHRINK;
    block->low.real = totals.low;
    block->high.real = totals.high;
    block->mean = mean < totals.low ? totals.low : mean > totals.high ? totals.high : mean;
    return order;
}

/* `Sum` is exact for one stretch, except that of 64-bit values. */
#define MEASURE_INTEGERS(name, Value, Sum)                                      \
    INLINE double name(const Value *values, size_t count, Block *block) {       \
        Value low = count ? values[0] : 0, high = low;                          \
        double total = 0, order = 0;                                            \
        for (size_t start = 0; start < count; start += STRETCH) {               \
            size_t end = count - start < STRETCH ? count : start + STRETCH;     \
            Sum sum = 0;                                                        \
            float weighted = 0;                                                 \
            int32_t zeros = 0, negatives = 0;                                   \
            IN_ONE_PASS                                                         \
            for (size_t i = start; i < end; i++) {                              \
                Value value = values[i];                                        \
                low = value < low ? value : low;                                \
                high = value > high ? value : high;                             \
                sum += value;                                                   \
                weighted += (float)value * weights[i - start];                  \
                zeros += value == 0;                                            \
                negatives += value < 0;                                         \
            }                                                                   \
            total += sum;                                                       \
            order += weighted * share_of_stretch(start, count);                 \
            block->zeros += zeros;                                              \
            block->negatives += negatives;                                      \
        }                                                                       \
        block->flags = INTEGER | (low < 0 ? MIN_NEGATIVE : 0) | (high < 0 ? MAX_NEGATIVE : 0); \
        block->low.magnitude = low < 0 ? -(uint64_t)low : (uint64_t)low;        \
        block->high.magnitude = high < 0 ? -(uint64_t)high : (uint64_t)high;    \
        block->mean = count ? total / count : NAN;                              \
        return order;                                                           \
    }

MEASURE_INTEGERS(measure_int8, int8_t, int32_t)
MEASURE_INTEGERS(measure_uint8, uint8_t, int32_t)
MEASURE_INTEGERS(measure_int16, int16_t, int32_t)
MEASURE_INTEGERS(measure_uint16, uint16_t, int32_t)
MEASURE_INTEGERS(measure_int32, int32_t, int64_t)
MEASURE_INTEGERS(measure_uint32, uint32_t, int64_t)
MEASURE_INTEGERS(measure_int64, int64_t, double)
MEASURE_INTEGERS(measure_uint64, uint64_t, double)

INLINE double measure_any(long dtype, const void *values, size_t count, Block *block) {
    switch (dtype) {
    case INT8: case QINT8:              return measure_int8(values, count, block);
    case UINT8: case QUINT8: case BOOL: return measure_uint8(values, count, block);
    case INT16: case QINT16:            return measure_int16(values, count, block);
    case UINT16: case QUINT16:          return measure_uint16(values, count, block);
    case INT32: case QINT32:            return measure_int32(values, count, block);
    case UINT32:                        return measure_uint32(values, count, block);
    case INT64:                         return measure_int64(values, count, block);
    case UINT64:                        return measure_uint64(values, count, block);
    default:                            return measure_floats(dtype, values, count, block);
    }
}

WIDE static double measure_wide(long dtype, const void *values, size_t count, Block *block) {
    return measure_any(dtype, values, count, block);
}

WIDEST static double measure_widest(const void *values, size_t count, Block *block) {
    return measure_floats(FLOAT32, values, count, block);
}

double measure(long dtype, const void *values, size_t count, Block *block) {
    memset(block, 0, sizeof *block);
    if (HAS_WIDE && use_widest && dtype == FLOAT32 && count > STRETCH) {
        return measure_widest(values, count, block);
    }
    if (HAS_WIDE && use_wide) {
        return measure_wide(dtype, values, count, block);
    }
    return measure_any(dtype, values, count, block);
}
