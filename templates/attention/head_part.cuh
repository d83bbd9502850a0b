/* Finishes queries, keys and values where the matrix kernel that makes them cannot, because a
 * head's strips lie in several of its blocks.
 *
 * Computes  For each head of q and k its RMS norm if NORMED, and the rotation of its first
 *           TURNED_PAIRS. With VALUES_NORMED, v's norm too. With a TEMPER_PERIOD, q times
 *           1 + factor * ln(1 + floor((position + 1) / period)). With HADAMARD, q and k then go
 *           through rows/hadamard.cu's transform, in the order in which they are written.
 * Layout    products f32 [rows, HEADS, HEAD_SIZE], in the order of the strips: 8 elements, then
 *           those HEAD_SIZE / 2 further on. Pair j of q and k, whichever elements it has, is
 *           written to j and j + HEAD_SIZE / 2, which changes no score. */
#pragma once

#include "templates/attention/attention.cuh"
#include "templates/common/normed.cuh"
#include "templates/weights/strip_layout.h"

CONSTANT(NORMED, 1);
CONSTANT(VALUES_NORMED, 0);
CONSTANT(TURNED_PAIRS, 32);
CONSTANT(ADJACENT, 0);
CONSTANT(TEMPER_PERIOD, 0);
CONSTANT(HADAMARD, 0);
CONSTANT(PRODUCT_PITCH, 5120);
CONSTANT(PRODUCT_SPLITS, 1); /* A token has so many rows of products, which are added in order. */

constexpr int PAIRS = HEAD_SIZE / 2;
constexpr int QUERY_HEADS = KV_HEADS * GROUP;
constexpr int HEADS = QUERY_HEADS + 2 * KV_HEADS;
constexpr int PART_LANES = PAIRS > 4 * HEAD_LANES ? WARP : HEAD_LANES;
/* A lane has so many runs of four elements. Runs 2i and 2i + 1 hold four pairs between them. */
constexpr int RUNS = 2 * ((PAIRS + 4 * PART_LANES - 1) / (4 * PART_LANES));

struct HeadsData {
    const float *products;
    const float *query_norm;
    const float *key_norm;
    const float *value_norm;
    EARLY const TwoFloats *angles; /* [rows, TURNED_PAIRS]: cosine and sine. */
    CacheElement *cache;
    float epsilon;
    float temper_factor;
    float key_factor; /* These two turn keys and values into FP8 codes. */
    float value_factor;
};

/* A lane's share of a head, in steps so that loads can be in flight together. PART_LANES
 * neighbouring lanes have the same head, and all 32 must call `finish`. */
struct HeadPart {
    int row;
    int head; /* Of HEADS: queries, then keys, then values. Past them, nothing is done. */
    FourFloats x[RUNS];
    FourFloats weights[RUNS];
    FourFloats angles[RUNS];

    static DEVICE int first_pair(int run = 0)
    {
        return (run / 2 * PART_LANES + thread_index() % PART_LANES) * 4;
    }

    DEVICE bool exists() const
    {
        return head < HEADS && first_pair() < PAIRS;
    }

    DEVICE bool is_query() const
    {
        return head < QUERY_HEADS;
    }

    DEVICE bool is_value() const
    {
        return head >= QUERY_HEADS + KV_HEADS;
    }

    static DEVICE bool turns(int run)
    {
        return TURNED_PAIRS == PAIRS || first_pair(run) < TURNED_PAIRS;
    }

    /* The elements that do not turn are paired in any way that takes each of them once. */
    DEVICE int first_element(int run) const
    {
        int pair = first_pair(run);
        if (is_value() || TURNED_PAIRS == 0 || (TURNED_PAIRS == PAIRS && !ADJACENT))
            return pair + run % 2 * PAIRS;
        if (ADJACENT)
            return 2 * pair + 4 * (run % 2);
        if (turns(run))
            return pair + run % 2 * TURNED_PAIRS;
        return pair + (run % 2 == 0 ? TURNED_PAIRS : PAIRS);
    }

    /* The angles are marked EARLY, so this may come before the wait. */
    DEVICE void start(const HeadsData &data, int own_row, int own_head)
    {
        *this = {own_row, own_head};
        fetch_terms(data);
    }

    DEVICE void fetch_terms(const HeadsData &data)
    {
        bool changes = exists() && !is_value();
        bool is_weighted = NORMED && (VALUES_NORMED ? exists() : changes);
        const float *own_weights = is_query()                    ? data.query_norm
                                   : VALUES_NORMED && is_value() ? data.value_norm
                                                                 : data.key_norm;
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            weights[run] =
                is_weighted ? four_at(own_weights + first_element(run)) : FourFloats{{1, 1, 1, 1}};
            angles[run] =
                TURNED_PAIRS > 0 && changes && turns(run)
                    ? four_at(data.angles + row * TURNED_PAIRS + first_pair(run) + run % 2 * 2)
                    : FourFloats{{1, 0, 1, 0}};
        }
    }

    /* From products as EPILOGUE_ROUNDED leaves them, where elements j and j + PAIRS share a word. A
     * share that does not exist reads another's, since a branch would hold up later loads. */
    DEVICE void fetch_rounded(const HeadsData &data)
    {
        const auto *words = reinterpret_cast<const bf16_pair *>(data.products) +
                            static_cast<u64>(row) * (HEADS * PAIRS);
        u32 kept = first_pair() < PAIRS ? 0xffff0000U : 0;
#pragma unroll
        for (int run = 0; run < 2; run++) {
            u32 element = ADJACENT ? first_element(run) : first_pair();
            u32 first = min(head, HEADS - 1) * PAIRS + element % PAIRS;
            bool is_second = ADJACENT ? element >= PAIRS : run == 1;
            const bf16_pair *own = words + first / 16 * 16 + first % 8 * 2 + first / 8 % 2;
#pragma unroll
            for (int i = 0; i < 4; i++)
                x[run].value[i] =
                    float_from_bits((is_second ? own[2 * i] : own[2 * i] << 16) & kept);
        }
    }

    DEVICE void fetch(const HeadsData &data)
    {
        constexpr int HALF = STRIP_ROWS / 2;
        const float *own = data.products +
                           static_cast<u64>(row) * (PRODUCT_SPLITS * PRODUCT_PITCH) +
                           head * HEAD_SIZE;
#pragma unroll
        for (int run = 0; run < RUNS && exists(); run++) {
            int element = first_element(run);
            const float *first =
                own + element % PAIRS / HALF * STRIP_ROWS + element / PAIRS * HALF + element % HALF;
            x[run] = four_at(first);
#pragma unroll
            for (int split = 1; split < PRODUCT_SPLITS; split++)
                x[run] += four_at(first + split * PRODUCT_PITCH);
        }
    }

    DEVICE float find_scale(const HeadsData &data, int position) const
    {
        float scale = 1;
        if (NORMED) {
            float squares = 0;
#pragma unroll
            for (int i = 0; i < 4 * RUNS; i++)
                squares += x[i / 4].value[i % 4] * x[i / 4].value[i % 4];
            float mean = sum_lanes<1, PART_LANES>(squares) * (1.0F / HEAD_SIZE);
            scale = is_value() && !VALUES_NORMED ? 1 : rsqrtf(mean + data.epsilon);
        }
        if (TEMPER_PERIOD > 0 && is_query()) {
            int periods = (position + 1) / max(TEMPER_PERIOD, 1);
            scale *= 1 + data.temper_factor * logf(static_cast<float>(1 + periods));
        }
        return scale;
    }

    /* Takes this run and the next. */
    DEVICE void scale_and_turn(int run, float scale)
    {
        float scaled[8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            scaled[i] = x[run + i / 4].value[i % 4] * scale * weights[run + i / 4].value[i % 4];
        bool interleaved = ADJACENT && !is_value();
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float first = interleaved ? scaled[2 * i] : scaled[i];
            float second = interleaved ? scaled[2 * i + 1] : scaled[4 + i];
            float cosine = angles[run + i / 2].value[i % 2 * 2];
            float sine = angles[run + i / 2].value[i % 2 * 2 + 1];
            x[run].value[i] = first * cosine - second * sine;
            x[run + 1].value[i] = second * cosine + first * sine;
        }
    }

    /* There is a butterfly for each bit of an element's place: first for those that number a lane's
     * own elements, and then for those that number the lanes. Values only go through the motions,
     * since they share warps with keys. */
    DEVICE void apply_hadamard()
    {
        float mixed[4 * RUNS];
#pragma unroll
        for (int i = 0; i < 4 * RUNS; i++)
            mixed[i] = x[i / 4].value[i % 4] * rsqrtf(static_cast<float>(HEAD_SIZE));
#pragma unroll
        for (int distance = 1; distance < 4 * RUNS; distance *= 2) {
#pragma unroll
            for (int i = 0; i < 4 * RUNS; i++) {
                if (i & distance)
                    continue;
                float first = mixed[i];
                mixed[i] = first + mixed[i + distance];
                mixed[i + distance] = first - mixed[i + distance];
            }
        }
#pragma unroll
        for (int distance = 1; distance < HEAD_SIZE / (4 * RUNS); distance *= 2) {
            float sign = lane_index() & distance ? -1.0F : 1.0F;
#pragma unroll
            for (float &value : mixed)
                value = shuffle_xor(value, distance) + sign * value;
        }
#pragma unroll
        for (int i = 0; i < 4 * RUNS; i++)
            x[i / 4].value[i % 4] = is_value() ? x[i / 4].value[i % 4] : mixed[i];
    }

    DEVICE void finish(const HeadsData &data, int position)
    {
        float scale = find_scale(data, position);
#pragma unroll
        for (int run = 0; run < RUNS; run += 2)
            scale_and_turn(run, scale);
        if constexpr (HADAMARD)
            apply_hadamard();
    }

    /* A query is stored as BF16, and a key or a value as the cache has it. */
    DEVICE void store(const HeadsData &data, void *whole_head) const
    {
#pragma unroll
        for (int run = 0; run < RUNS && exists(); run++) {
            if (FP8_CACHE && !is_query())
                store_codes(whole_head, first_pair(run) + run % 2 * PAIRS, x[run],
                            is_value() ? data.value_factor : data.key_factor);
            else
                store_rounded(static_cast<bf16 *>(whole_head) + first_pair(run) + run % 2 * PAIRS,
                              x[run]);
        }
    }

    /* Where a key or a value belongs. */
    DEVICE void *in_cache(const HeadsData &data, int cache_place) const
    {
        int kv_head = head - QUERY_HEADS - (is_value() ? KV_HEADS : 0);
        return Cache::at_place(data.cache, cache_place, kv_head, is_value());
    }
};
