/* Attention in which the heads, and not the tokens, fill the rows of an mma.
 *
 * A block takes TILES tiles of 16 queries, and walks its keys through a ring. A warp has no
 * registers for a whole query or result, so LATENT_PARTS warps share a tile: each multiplies its
 * part of the columns, they add up their scores through shared memory, and each sums its part of
 * the values. */
#pragma once

#include "templates/latent/latent_splits.cuh"
#include "templates/ptx/matrix.cuh"

CONSTANT(KEY_SIZE, 576);
CONSTANT(VALUE_START, 0); /* With 0 a value is the start of its key, and otherwise it follows it. */
CONSTANT(TILES, 2);
CONSTANT(STAGES, 4);

constexpr int THREADS = TILES * LATENT_PARTS * WARP;
constexpr int QUERIES = TILES * QUERY_TILE;
constexpr bool HIDES_FIRST = SKIPS_FIRST && CHOSEN == 0;
constexpr int PART_KEY_COLUMNS = KEY_SIZE / LATENT_PARTS;
constexpr int PART_VALUE_COLUMNS = VALUE_SIZE / LATENT_PARTS;
constexpr int KEY_GROUPS = LATENT_KEYS / 8;
constexpr int PIECE = sizeof(Words) / sizeof(bf16);
constexpr int ROW_LANES = 8; /* So many threads copy a key. */

static_assert(STAGES >= 2, "one stage is filled while another is read");

struct LatentResults {
    bf16 *output; /* [queries, VALUE_SIZE]. With splits, the other two take its place. */
    float *sums;
    TwoFloats *statistics;
};

/* The padding spreads rows over the banks. */
using Stage = bf16[LATENT_KEYS][VALUE_START + KEY_SIZE + PIECE];
using Scores = float[KEY_GROUPS][4];

struct TileMemory {
    alignas(16) Stage ring[STAGES];
    FourFloats scores[TILES][LATENT_PARTS][KEY_GROUPS][WARP];
};

/* The query that a lane has on this side, among its block's. */
DEVICE int query_in_block(int side)
{
    return warp_index() / LATENT_PARTS * QUERY_TILE + side * 8 + lane_index() / 4;
}

/* A key that does not exist becomes zeros, as a NaN there would survive a weight of 0. */
DEVICE void request_vector(bf16 *staged, const bf16 *source, bool exists)
{
    int first_column = thread_index() % ROW_LANES * PIECE;
#pragma unroll
    for (int column = 0; column < KEY_SIZE; column += ROW_LANES * PIECE)
        copy_async_or_zero(staged + first_column + column, source + first_column + column, exists);
}

/* The steps of one split, for queries whose last is at this position. */
struct SplitSteps {
    int split = SPLITS > 1 ? static_cast<int>(blockIdx.y) : 0;
    int splits;
    int first;
    int end;

    explicit DEVICE SplitSteps(int position)
        : splits(SPLITS > 1 ? splits_through(position) : 1),
          first(split * steps_through(position) / max(splits, 1)),
          end((split + 1) * steps_through(position) / max(splits, 1))
    {
    }

    DEVICE Stage &stage_of(TileMemory &shared, int step) const
    {
        return shared.ring[(step - first) % STAGES];
    }
};

/* One warp's part of a tile's online softmax. A lane holds queries g and g + 8, its sides. */
struct TilePart {
    int tile = warp_index() / LATENT_PARTS;
    int part = warp_index() % LATENT_PARTS;
    Words queries[PART_KEY_COLUMNS / 16] = {};
    float sums[PART_VALUE_COLUMNS / 8][4] = {};
    float highest[2] = {NO_SCORE, NO_SCORE};
    float totals[2] = {}; /* Each lane's own part. */

    DEVICE void load_query(int side, const bf16 *query)
    {
        const auto *pairs =
            reinterpret_cast<const bf16_pair *>(query + part * PART_KEY_COLUMNS) + lane_index() % 4;
#pragma unroll
        for (int step = 0; step < PART_KEY_COLUMNS / 16; step++) {
            queries[step].word[side] = pairs[step * 8];
            queries[step].word[side + 2] = pairs[step * 8 + 4];
        }
    }

    DEVICE void score_own_columns(const Stage &rows, TileMemory &shared) const
    {
        int lane = lane_index();
        FourFloats scores[KEY_GROUPS] = {};
#pragma unroll
        for (int i = 0; i < PART_KEY_COLUMNS / 16 * KEY_GROUPS / 2; i++) {
            int step = i / (KEY_GROUPS / 2);
            int chunk = i % (KEY_GROUPS / 2);
            Words keys =
                load_matrices(&rows[chunk * KEY_CHUNK + lane / 16 * 8 + lane % 8]
                                   [part * PART_KEY_COLUMNS + step * 16 + lane / 8 % 2 * 8]);
            multiply_add(scores[2 * chunk].value, queries[step], keys.word[0], keys.word[1]);
            multiply_add(scores[2 * chunk + 1].value, queries[step], keys.word[2], keys.word[3]);
        }
#pragma unroll
        for (int group = 0; group < KEY_GROUPS; group++)
            shared.scores[tile][part][group][lane] = scores[group];
    }

    /* Every warp of the tile adds in the same order, so all get the same weights. */
    DEVICE void gather_scores(const TileMemory &shared, Scores &out_scores) const
    {
#pragma unroll
        for (int group = 0; group < KEY_GROUPS; group++) {
            FourFloats sum = load_shared_four(shared.scores[tile][0][group][lane_index()].value);
#pragma unroll
            for (int other = 1; other < LATENT_PARTS; other++)
                sum += load_shared_four(shared.scores[tile][other][group][lane_index()].value);
#pragma unroll
            for (int i = 0; i < 4; i++)
                out_scores[group][i] = sum.value[i];
        }
    }

    static DEVICE void hide(Scores &scores, int side, int first_key, int last_key)
    {
#pragma unroll
        for (int i = 0; i < 2 * KEY_GROUPS; i++) {
            int key = first_key + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
            if (key > last_key || (HIDES_FIRST && key == 0 && last_key > 0))
                scores[i / 2][2 * side + i % 2] = negative_infinity();
        }
    }

    /* Turns one side's scores into weights, and brings its sums to the same highest score. */
    DEVICE void exponentiate(Scores &scores, int side, float scale)
    {
        float top = negative_infinity();
#pragma unroll
        for (const float(&group)[4] : scores)
            top = fmaxf(top, fmaxf(group[2 * side], group[2 * side + 1]));
        top = fmaxf(top, shuffle_xor(top, 1));
        top = fmaxf(top, shuffle_xor(top, 2));
        top = fmaxf(top * scale, highest[side]);
        float decay = fast_exp2(highest[side] - top);
        highest[side] = top;
        totals[side] *= decay;
#pragma unroll
        for (int i = 0; i < 2 * KEY_GROUPS; i++) {
            float &score = scores[i / 2][2 * side + i % 2];
            score = fast_exp2(score * scale - top);
            totals[side] += score;
        }
#pragma unroll
        for (float(&group)[4] : sums) {
            group[2 * side] *= decay;
            group[2 * side + 1] *= decay;
        }
    }

    DEVICE void add_values(const Stage &rows, const Scores &weights)
    {
#pragma unroll
        for (int chunk = 0; chunk < KEY_GROUPS / 2; chunk++) {
            Words packed;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float(&group)[4] = weights[2 * chunk + i / 2];
                packed.word[i] = pack_bf16(group[i % 2 * 2], group[i % 2 * 2 + 1]);
            }
            const bf16 *row = rows[chunk * KEY_CHUNK + lane_index() % 16] + VALUE_START +
                              part * PART_VALUE_COLUMNS + lane_index() / 16 * 8;
#pragma unroll
            for (int step = 0; step < PART_VALUE_COLUMNS / 16; step++) {
                Words values = load_matrices_transposed(row + step * 16);
                multiply_add(sums[2 * step], packed, values.word[0], values.word[1]);
                multiply_add(sums[2 * step + 1], packed, values.word[2], values.word[3]);
            }
        }
    }

    /* A sink is a key with a fixed score and no value. */
    DEVICE void start_with_sink(int side, float sink)
    {
        highest[side] = sink * LOG2_E;
        totals[side] = lane_index() % 4 == 0 ? 1 : 0;
    }

    /* `query` counts those of all rows. All 32 lanes must call it. */
    DEVICE void write(const LatentResults &results, int side, bool is_live, u64 query,
                      int split) const
    {
        float total = sum_lanes<1, 4>(totals[side]);
        if (!is_live)
            return;
        u64 vector = query * SPLITS + split;
        u64 start = vector * VALUE_SIZE + part * PART_VALUE_COLUMNS + lane_index() % 4 * 2;
        if (SPLITS > 1 && part == 0 && lane_index() % 4 == 0)
            results.statistics[vector] = {highest[side], total};
        float factor = 1 / total;
#pragma unroll
        for (int group = 0; group < PART_VALUE_COLUMNS / 8; group++) {
            TwoFloats pair = {sums[group][2 * side], sums[group][2 * side + 1]};
            if constexpr (SPLITS > 1)
                *reinterpret_cast<TwoFloats *>(results.sums + start + group * 8) = pair;
            else
                *reinterpret_cast<bf16_pair *>(results.output + start + group * 8) =
                    pack_bf16(pair.first * factor, pair.second * factor);
        }
    }
};

/* The block has its `steps`, and has requested the first STAGES of them. It says which is the last
 * key of the lane's query on a side, and which is the last that all of its queries see. */
template <class Block>
DEVICE void attend(const Block &block, TileMemory &shared, float scale, TilePart &own)
{
    const SplitSteps &steps = block.steps;
    for (int step = steps.first; step < steps.end; step++) {
        wait_for_copies<STAGES - 2>();
        sync_block();
        if (step > steps.first)
            block.request(step + STAGES - 1);
        own.score_own_columns(steps.stage_of(shared, step), shared);
        sync_block();
        Scores scores;
        own.gather_scores(shared, scores);
        int key = step * LATENT_KEYS;
        bool sees_all =
            key + LATENT_KEYS - 1 <= block.last_common_key() && (key > 0 || !HIDES_FIRST);
#pragma unroll
        for (int side = 0; side < 2; side++) {
            if (!sees_all)
                TilePart::hide(scores, side, key, block.last_own_key(side));
            own.exponentiate(scores, side, scale * LOG2_E);
        }
        own.add_values(steps.stage_of(shared, step), scores);
    }
}
