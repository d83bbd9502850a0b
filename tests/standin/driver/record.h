/* The last access to one four-byte word. Packed by hand, because stores to bit fields stall the
 * loads that follow them, and every access of a kernel makes one of these. */
#ifndef MOEC_STANDIN_RECORD_H
#define MOEC_STANDIN_RECORD_H

#include <stdint.h>

#include "tests/standin/twins/machine.h"

typedef uint64_t word_record;

/* Flags on a read: who else read the word, with nothing to order them before it. */
enum {
    RECORD_OTHER_LANES = 1 << 17,
    RECORD_OTHER_WARPS = 1 << 18,
};

/* `bytes` is a mask of those that were touched. */
static inline word_record record_make(uint64_t time, unsigned thread, standin_access kind,
                                      unsigned bytes)
{
    return time << 20 | thread << 7 | kind << 4 | bytes;
}

static inline uint64_t record_time(word_record record)
{
    return record >> 20;
}

static inline unsigned record_thread(word_record record)
{
    return record >> 7 & 1023;
}

static inline standin_access record_kind(word_record record)
{
    return record >> 4 & 7;
}

static inline unsigned record_bytes(word_record record)
{
    return record & 15;
}

#endif
