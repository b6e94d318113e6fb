/* The checksum of TFRecords: by the CPU's instruction where there is one, else by tables. */

#include "native.h"

#include <string.h>

#if HAS_WIDE
#include <nmmintrin.h>
#endif

#define POLYNOMIAL 0x82F63B78u

/* tables[n][byte] is the checksum of that byte with n zero bytes after it. */
static uint32_t tables[8][256];

void prepare_crc32c(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 64; bit++) {
            crc = crc & 1 ? crc >> 1 ^ POLYNOMIAL : crc >> 1;
            if (bit % 8 == 7) {
                tables[bit / 8][byte] = crc;
            }
        }
    }
}

INLINE uint64_t word_at(const uint8_t *data) {
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

static uint32_t extend_by_words(uint32_t crc, const uint8_t *data, size_t words) {
    for (size_t i = 0; i < words; i++) {
        uint64_t word = word_at(data + 8 * i) ^ crc;
        crc = 0;
        for (int byte = 0; byte < 8; byte++) {
            crc ^= tables[7 - byte][word >> 8 * byte & 0xFF];
        }
    }
    return crc;
}

#if HAS_WIDE
WIDE static uint32_t extend_by_words_wide(uint32_t start, const uint8_t *data, size_t words) {
    uint64_t crc = start;
    for (size_t i = 0; i < words; i++) {
        crc = _mm_crc32_u64(crc, word_at(data + 8 * i));
    }
    return (uint32_t)crc;
}
#else
#define extend_by_words_wide extend_by_words
#endif

uint32_t extend_crc32c(uint32_t crc, const void *data, size_t size) {
    const uint8_t *bytes = data;
    crc = (use_wide ? extend_by_words_wide : extend_by_words)(~crc, bytes, size / 8);
    for (size_t i = size - size % 8; i < size; i++) {
        crc = tables[0][(crc ^ bytes[i]) & 0xFF] ^ crc >> 8;
    }
    return ~crc;
}
