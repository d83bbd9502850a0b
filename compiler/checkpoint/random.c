/* A stream is the SplitMix64 sequence of its seed, as little-endian bytes. A full-range byte is one
 * of those bytes; any other element scales one 16-bit draw. Drawing and scaling are separate loops
 * over a piece that stays in L1, so that the compiler vectorises the scaling. */
#include "compiler/checkpoint/random.h"

#include <math.h>
#include <string.h>

#include "runtime/base/numbers.h"

enum {
    WORD_BYTES = sizeof(uint64_t),
    DRAWS_PER_PIECE = 2048,
    DRAW_VALUES = 1 << 16,
    /* A run is at most this part of the table, so that tokens drawn at random stay unrelated. */
    LEAST_RUNS = 64,
};

/* In a drifting table, a column keeps each element for a run of rows. These are the log2 of the
 * runs' lengths, for column 0, 1 and so on in turn. They were fitted so that consecutive rows share
 * experts a little less than consecutive tokens of real text do in gpt-oss-120b. */
static const uint8_t RUN_BITS[] = {0, 0, 0, 0, 1,  1,  2,  2,  2,  2,
                                   3, 3, 3, 4, 11, 11, 11, 11, 11, 11};

static uint64_t seed_of(const char *name)
{
    uint64_t seed = 0;
    for (const char *at = name; *at; at++)
        seed = mix_bits(seed ^ (unsigned char)*at);
    return seed;
}

/* The nearest BF16 value that is not below `value`. */
static float bf16_ceiling(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bf16_to_float((uint16_t)((signbit(value) ? bits : bits + 0xffffU) >> 16));
}

moec_status random_stream_for(const tensor_request *request, random_stream *out_stream,
                              moec_error *err)
{
    float low = request->random_low;
    float high = request->random_high;
    bool valid = low <= high && isfinite(high - low);
    if (request->packed)
        valid =
            valid && low >= 0 && high <= UINT8_MAX && low == floorf(low) && high == floorf(high);
    if (!valid)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "tensor %s: [%g, %g] is no range of %s",
                         request->name, low, high, request->packed ? "bytes" : "finite numbers");
    *out_stream = (random_stream){seed_of(request->name), low, high};
    if (request->packed)
        return MOEC_OK;
    if (request->random_rows_drift) {
        out_stream->drifting_columns = (uint32_t)request->shape[1];
        while (request->shape[0] >> (out_stream->longest_run_bits + 1) >= LEAST_RUNS)
            out_stream->longest_run_bits++;
    }
    /* Moving the ends inwards keeps rounded elements inside the range. */
    out_stream->low = bf16_ceiling(low);
    out_stream->high = -bf16_ceiling(-high);
    if (out_stream->low > out_stream->high) {
        out_stream->low = bf16_to_float(float_to_bf16(low));
        out_stream->high = out_stream->low;
    }
    return MOEC_OK;
}

static uint64_t word_at(uint64_t seed, uint64_t index)
{
    return mix_bits(seed + index * 0x9e3779b97f4a7c15ULL);
}

static void draw(uint64_t seed, uint64_t offset, size_t size, void *out_data)
{
    uint8_t *out = out_data;
    uint64_t index = offset / WORD_BYTES;
    size_t skipped = offset % WORD_BYTES;
    size_t done = MOEC_MIN(size, WORD_BYTES - skipped);
    uint64_t word = word_at(seed, index++);
    memcpy(out, (const uint8_t *)&word + skipped, done);
    for (; size - done >= WORD_BYTES; done += WORD_BYTES) {
        uint64_t whole = word_at(seed, index++);
        memcpy(out + done, &whole, WORD_BYTES);
    }
    word = word_at(seed, index);
    memcpy(out + done, &word, size - done);
}

void random_bytes(const random_stream *stream, uint64_t first, size_t count, uint8_t *out_bytes)
{
    uint8_t low = (uint8_t)stream->low;
    uint16_t span = (uint16_t)(stream->high - stream->low + 1);
    if (span > UINT8_MAX) {
        draw(stream->seed, first, count, out_bytes);
        return;
    }
    uint16_t draws[DRAWS_PER_PIECE];
    for (size_t done = 0; done < count; done += DRAWS_PER_PIECE) {
        size_t piece = MOEC_MIN(count - done, (size_t)DRAWS_PER_PIECE);
        draw(stream->seed, (first + done) * sizeof *draws, piece * sizeof *draws, draws);
        for (size_t i = 0; i < piece; i++)
            out_bytes[done + i] = (uint8_t)(low + ((uint32_t)draws[i] * span >> 16));
    }
}

void random_e4m3(const random_stream *stream, uint64_t first, size_t count, uint8_t *out_bytes)
{
    random_bytes(stream, first, count, out_bytes);
    if (stream->high - stream->low < UINT8_MAX)
        return;
    /* Four of the sixteen exponents, which leaves out NaN. */
    for (size_t i = 0; i < count; i++)
        out_bytes[i] = (uint8_t)((out_bytes[i] & 0x9f) | 0x40);
}

/* Each column's runs start at other rows, so that all neighbours are equally alike. */
static void draw_drifting(const random_stream *stream, uint64_t first, size_t count,
                          uint16_t *out_draws)
{
    uint64_t row = first / stream->drifting_columns;
    uint64_t column = first % stream->drifting_columns;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = MOEC_MIN(RUN_BITS[column % MOEC_COUNT(RUN_BITS)], stream->longest_run_bits);
        uint64_t shift = (column * 0x9e3779b9U & UINT32_MAX) >> (32 - bits);
        out_draws[i] = (uint16_t)word_at(stream->seed, column << 32 | (row + shift) >> bits);
        column = column + 1 == stream->drifting_columns ? 0 : column + 1;
        row += column == 0;
    }
}

void random_bf16(const random_stream *stream, uint64_t first, size_t count, uint16_t *out_values)
{
    float step = (stream->high - stream->low) / DRAW_VALUES;
    float start = stream->low + step / 2;
    for (size_t done = 0; done < count; done += DRAWS_PER_PIECE) {
        size_t piece = MOEC_MIN(count - done, (size_t)DRAWS_PER_PIECE);
        uint16_t *values = out_values + done;
        if (stream->drifting_columns > 0)
            draw_drifting(stream, first + done, piece, values);
        else
            draw(stream->seed, (first + done) * sizeof *values, piece * sizeof *values, values);
        for (size_t i = 0; i < piece; i++) {
            float value = start + (float)values[i] * step;
            uint32_t bits;
            memcpy(&bits, &value, sizeof bits);
            values[i] = (uint16_t)((bits + 0x8000U) >> 16);
        }
    }
}
