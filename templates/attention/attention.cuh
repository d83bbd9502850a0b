/* One warp's online softmax over keys in shared memory, for decode and prefill alike.
 *
 * The queries of a KV head are numbered token * GROUP + head, so the heads that share keys fill the
 * rows of one mma. Scores are kept in units of log2.
 *
 * A warp sums VALUE_SIZE columns of the values. A head that is wider has several parts, each of
 * which works out the same scores again. */
#pragma once

#include "templates/attention/fp8_cache.cuh"
#include "templates/common/activation.cuh"
#include "templates/common/paged_cache.cuh"
#include "templates/ptx/matrix.cuh"

CONSTANT(HEAD_SIZE, 64);
CONSTANT(VALUE_SIZE, 64);
CONSTANT(KV_HEADS, 8);
CONSTANT(GROUP, 8);       /* Query heads for each KV head. */
CONSTANT(WINDOW, 128);    /* Keys that a query sees, its own included; 0 for all. */
CONSTANT(CHUNKED, 0);     /* Whether the window starts at a multiple of its size. */
CONSTANT(SKIPS_FIRST, 0); /* Whether only position 0 sees its key. */
CONSTANT(CACHE_KIND, 0);
CONSTANT(FP8_CACHE, 0);
CONSTANT(GATE_PITCH, 0); /* Unless it is 0, the result is multiplied by the gates' sigmoids. */
CONSTANT(SKIPS_CACHE_ONLY, 0); /* Whether prefill leaves out blocks of only such rows. */

constexpr int VALUE_PARTS = HEAD_SIZE / VALUE_SIZE;

static_assert(HEAD_SIZE % 16 == 0, "a head is whole mma steps");

/* Finite, so that a query which has seen no key yet subtracts it from itself without a NaN. */
constexpr float NO_SCORE = -1e30F;

using Cache = PagedCache<KV_HEADS, HEAD_SIZE>;
using CacheElement = CacheFormat<FP8_CACHE != 0>::Element;
constexpr int PIECE_ELEMENTS = sizeof(Words) / sizeof(CacheElement);

struct AttentionData {
    const step_header *step;
    const int *page_tables;
    const CacheElement *cache; /* attend_decode.cu reads keys of earlier steps before its wait. */
    const bf16 *queries;       /* [rows, KV_HEADS * GROUP, HEAD_SIZE] */
    const float *sinks;        /* One more logit per head, without a value. May be null. */
    const float *gates;        /* [rows, GATE_PITCH] */
    bf16 *output;              /* As the queries. */
    float scale;               /* It includes the scale of FP8 keys. */
    float value_scale;         /* Of FP8 values. */
};

DEVICE int first_visible_key(int position)
{
    if constexpr (CHUNKED)
        return position - position % max(WINDOW, 1);
    if constexpr (SKIPS_FIRST)
        return min(position, 1);
    return WINDOW == 0 ? 0 : max(0, position - WINDOW + 1);
}

DEVICE u64 head_start(int row, int head)
{
    return (static_cast<u64>(row) * KV_HEADS * GROUP + head) * HEAD_SIZE;
}

/* The factors for two neighbouring columns of a head's result. */
DEVICE TwoFloats gate_factors(const AttentionData &data, int row, int head, int column)
{
    if constexpr (GATE_PITCH == 0)
        return {1, 1};
    const float *own = data.gates + static_cast<u64>(row) * GATE_PITCH + head * HEAD_SIZE + column;
    TwoFloats logits = *reinterpret_cast<const TwoFloats *>(own);
    return {sigmoid(logits.first), sigmoid(logits.second)};
}

DEVICE float sink_score(const AttentionData &data, int head)
{
    return data.sinks ? data.sinks[head] * LOG2_E : negative_infinity();
}

/* What turns weighted values into the result, given their softmax's highest score and total. */
DEVICE float normaliser(const AttentionData &data, float highest, float total, float sink)
{
    return (FP8_CACHE ? data.value_scale : 1) / (total + fast_exp2(sink - highest));
}

template <bool READ_ONCE>
DEVICE void copy_piece(CacheElement *shared, const CacheElement *cached, bool live)
{
    if constexpr (READ_ONCE)
        copy_async_or_zero(shared, cached, live, read_once_policy());
    else
        copy_async_or_zero(shared, cached, live);
}

/* KEYS consecutive keys with their values. The padding spreads rows over the banks. */
template <int KEYS>
struct alignas(16) KeyTile {
    CacheElement keys[KEYS][HEAD_SIZE + PIECE_ELEMENTS];
    CacheElement values[KEYS][VALUE_SIZE + PIECE_ELEMENTS];

    /* Rows from `end_key` on become zeros, as a NaN there would survive a probability of 0. */
    template <int THREADS, bool READ_ONCE = false>
    DEVICE void request(const CacheElement *cache, int page, int kv_head, int first_value,
                        int first_key, int end_key)
    {
        static_assert(PAGE_TOKENS % KEYS == 0, "the tile lies in one page");
        constexpr int ROW_COPIES = HEAD_SIZE / PIECE_ELEMENTS;
        const CacheElement *source = Cache::at(cache, page, kv_head, 0, first_key % PAGE_TOKENS);
#pragma unroll
        for (int first = 0; first < KEYS * ROW_COPIES; first += THREADS) {
            int copy = first + thread_index() % THREADS;
            if (KEYS * ROW_COPIES % THREADS != 0 && copy >= KEYS * ROW_COPIES)
                break;
            int row = copy / ROW_COPIES;
            int column = copy % ROW_COPIES * PIECE_ELEMENTS;
            bool live = first_key + row < end_key;
            copy_piece<READ_ONCE>(&keys[row][column], source + copy * PIECE_ELEMENTS, live);
            if constexpr (VALUE_PARTS == 1)
                copy_piece<READ_ONCE>(&values[row][column],
                                      source + Cache::KEY_TO_VALUE + copy * PIECE_ELEMENTS, live);
        }
        constexpr int PART_COPIES = VALUE_SIZE / PIECE_ELEMENTS;
#pragma unroll
        for (int first = 0; VALUE_PARTS > 1 && first < KEYS * PART_COPIES; first += THREADS) {
            int row = (first + thread_index() % THREADS) / PART_COPIES;
            int column = thread_index() % PART_COPIES * PIECE_ELEMENTS;
            copy_piece<READ_ONCE>(&values[row][column],
                                  source + Cache::KEY_TO_VALUE + row * HEAD_SIZE + first_value +
                                      column,
                                  first_key + row < end_key);
        }
    }

    /* The B operands for 16 columns of the chunk from `first_row` on: two words for each eight
     * keys. */
    DEVICE Words key_operands(int first_row, int step) const
    {
        int lane = lane_index();
        if constexpr (!FP8_CACHE)
            return load_matrices(
                &keys[first_row + lane / 16 * 8 + lane % 8][step * 16 + lane / 8 % 2 * 8]);
        Words codes = load_matrices(&keys[first_row + lane % 16][step * 16]);
        return {{widen_codes(codes.word[0], 0), widen_codes(codes.word[0], 1),
                 widen_codes(codes.word[1], 0), widen_codes(codes.word[1], 1)}};
    }

    /* The same for its values: two words for each eight columns. */
    DEVICE Words value_operands(int first_row, int step) const
    {
        int lane = lane_index();
        const CacheElement *row = values[first_row + lane % 16];
        if constexpr (!FP8_CACHE)
            return load_matrices_transposed(row + (step * 16 + lane / 16 * 8));
        Words codes = load_matrices_transposed(row + step * 16);
        return {{widen_codes(codes.word[0], 0), widen_codes(codes.word[1], 0),
                 widen_codes(codes.word[0], 1), widen_codes(codes.word[1], 1)}};
    }
};

/* TILES tiles of 16 queries. A lane holds queries g and g + 8 of each, called its sides. */
template <int TILES, bool STAGED = false>
struct Softmax {
    static constexpr int STEPS = HEAD_SIZE / 16;
    Words queries[TILES][STEPS];
    /* With STAGED, this is the lane's address for loading them from shared memory instead. */
    const bf16 *staged_queries;
    float sums[TILES][VALUE_SIZE / 8][4];
    float highest[TILES][2];
    float totals[TILES][2]; /* Each lane's own part, until gather_totals. */

    /* `head` is null for a query that does not exist. */
    DEVICE void start(int tile, int side, const bf16 *head)
    {
        const auto *pairs = reinterpret_cast<const bf16_pair *>(head);
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            queries[tile][step].word[side] = head ? pairs[step * 8 + lane_index() % 4] : 0;
            queries[tile][step].word[side + 2] = head ? pairs[step * 8 + lane_index() % 4 + 4] : 0;
        }
#pragma unroll
        for (float(&part)[4] : sums[tile])
            part[2 * side] = part[2 * side + 1] = 0;
        highest[tile][side] = NO_SCORE;
        totals[tile][side] = 0;
    }

    /* This and add_values take KEYS of the source's keys, from `first_row` on. */
    template <int KEYS, class Source>
    DEVICE void score(const Source &source, int first_row,
                      float (&scores)[TILES][KEYS / 8][4]) const
    {
#pragma unroll
        for (int i = 0; i < STEPS * KEYS / KEY_CHUNK; i++) {
            int step = i / (KEYS / KEY_CHUNK);
            int chunk = i % (KEYS / KEY_CHUNK);
            Words b = source.key_operands(first_row + chunk * KEY_CHUNK, step);
#pragma unroll
            for (int tile = 0; tile < TILES; tile++) {
                Words a = STAGED ? load_matrices(staged_queries + step * 16) : queries[tile][step];
                multiply_add(scores[tile][2 * chunk], a, b.word[0], b.word[1]);
                multiply_add(scores[tile][2 * chunk + 1], a, b.word[2], b.word[3]);
            }
        }
    }

    template <int PARTS>
    static DEVICE void hide(float (*scores)[4], int side, int first_key, int position)
    {
#pragma unroll
        for (int i = 0; i < 2 * PARTS; i++) {
            int key = first_key + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
            if (key > position || key < first_visible_key(position))
                scores[i / 2][2 * side + i % 2] = negative_infinity();
        }
    }

    /* Turns one query's scores into probabilities. Returns the factor for its sums so far. */
    template <int PARTS>
    DEVICE float exponentiate(float (&scores)[PARTS][4], int tile, int side, float scale)
    {
        float top = negative_infinity();
#pragma unroll
        for (const float(&part)[4] : scores)
            top = fmaxf(top, fmaxf(part[2 * side], part[2 * side + 1]));
        top = fmaxf(top, shuffle_xor(top, 1));
        top = fmaxf(top, shuffle_xor(top, 2));
        top = fmaxf(top * scale, highest[tile][side]);
        float decay = fast_exp2(highest[tile][side] - top);
        highest[tile][side] = top;
        totals[tile][side] *= decay;
#pragma unroll
        for (int i = 0; i < 2 * PARTS; i++) {
            float &score = scores[i / 2][2 * side + i % 2];
            score = fast_exp2(score * scale - top);
            totals[tile][side] += score;
        }
        return decay;
    }

    DEVICE void rescale(int tile, int side, float decay)
    {
#pragma unroll
        for (float(&part)[4] : sums[tile]) {
            part[2 * side] *= decay;
            part[2 * side + 1] *= decay;
        }
    }

    template <int KEYS, class Source>
    DEVICE void add_values(const Source &source, int first_row,
                           const float (&weights)[TILES][KEYS / 8][4])
    {
#pragma unroll
        for (int chunk = 0; chunk < KEYS / KEY_CHUNK; chunk++) {
            Words a[TILES];
#pragma unroll
            for (int i = 0; i < 4 * TILES; i++) {
                const float(&part)[4] = weights[i / 4][2 * chunk + i % 4 / 2];
                a[i / 4].word[i % 4] = pack_bf16(part[i % 2 * 2], part[i % 2 * 2 + 1]);
            }
#pragma unroll
            for (int step = 0; step < VALUE_SIZE / 16; step++) {
                Words b = source.value_operands(first_row + chunk * KEY_CHUNK, step);
#pragma unroll
                for (int tile = 0; tile < TILES; tile++) {
                    multiply_add(sums[tile][2 * step], a[tile], b.word[0], b.word[1]);
                    multiply_add(sums[tile][2 * step + 1], a[tile], b.word[2], b.word[3]);
                }
            }
        }
    }

    /* `all_visible` says that every query of the warp sees every key of the tile. */
    template <int KEYS>
    DEVICE void attend(const KeyTile<KEYS> &source, int first_key, const int (&positions)[TILES][2],
                       bool all_visible, float scale)
    {
        float scores[TILES][KEYS / 8][4] = {};
        score<KEYS>(source, 0, scores);
        if (!all_visible) {
#pragma unroll
            for (int i = 0; i < 2 * TILES; i++)
                hide<KEYS / 8>(scores[i / 2], i % 2, first_key, positions[i / 2][i % 2]);
        }
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++)
            rescale(i / 2, i % 2, exponentiate(scores[i / 2], i / 2, i % 2, scale * LOG2_E));
        add_values<KEYS>(source, 0, scores);
    }

    DEVICE void gather_totals()
    {
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++)
            totals[i / 2][i % 2] = sum_lanes<1, 4>(totals[i / 2][i % 2]);
    }
};
