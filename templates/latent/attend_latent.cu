/* Causal attention in which one cached latent is every head's key and value.
 *
 * Computes  softmax(scale * q latent) latent[:LATENT_SIZE], or with SPLITS the partial results of
 *           latent_splits.cuh. With CHOSEN, it reads only the latents that the row has listed.
 * Layout    Queries are numbered row * HEADS + head, so heads fill the rows of an mma. The grid is
 *           (TILES tiles of 16 queries, split), and a block walks its latents through a ring. A
 *           warp has no registers for a whole query or result, so LATENT_PARTS warps share a tile:
 *           each multiplies its part of the columns, they add up their scores through shared
 *           memory, and each sums its part of the values.
 * Bound by  DRAM in decode with up to 32 heads. Otherwise by reading shared memory. */
#include "templates/attention/block_numbering.cuh"
#include "templates/latent/latent_splits.cuh"
#include "templates/ptx/matrix.cuh"
#include "templates/weights/strip_layout.h"

CONSTANT(KEY_SIZE, 576);
CONSTANT(CACHE_KIND, 0);
CONSTANT(DECODES, 1);
CONSTANT(TILES, 2);
CONSTANT(STAGES, 4);

constexpr int THREADS = TILES * LATENT_PARTS * WARP;
constexpr int QUERIES = TILES * QUERY_TILE;
constexpr bool TAKES_ONE_ROW = DECODES || CHOSEN > 0;
constexpr bool HIDES_FIRST = SKIPS_FIRST && CHOSEN == 0;
constexpr int CHOSEN_PITCH = (CHOSEN + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;
constexpr int ROW_BLOCKS = (HEADS + QUERIES - 1) / QUERIES;
constexpr int PART_KEY_COLUMNS = KEY_SIZE / LATENT_PARTS;
constexpr int PART_VALUE_COLUMNS = LATENT_SIZE / LATENT_PARTS;
constexpr int KEY_GROUPS = LATENT_KEYS / 8;
constexpr int PIECE = sizeof(Words) / sizeof(bf16);

static_assert(DECODES || SPLITS == 1, "merge_latent.cu takes one row for each sequence");
static_assert(STAGES >= 2, "one stage is filled while another is read");

struct Arguments {
    u64 *clock;
    const step_header *step;
    const int *page_tables;
    EARLY const bf16 *cache;   /* [pages, PAGE_TOKENS, KEY_SIZE] */
    EARLY const float *chosen; /* [rows, CHOSEN_PITCH] */
    const bf16 *queries;       /* [queries, KEY_SIZE] */
    bf16 *output;              /* [queries, LATENT_SIZE] */
    float *sums;
    TwoFloats *statistics;
    float scale;
};

/* The padding spreads rows over the banks. */
using Stage = bf16[LATENT_KEYS][KEY_SIZE + PIECE];
using Scores = float[KEY_GROUPS][4];

struct Shared {
    alignas(16) Stage ring[STAGES];
    FourFloats scores[TILES][LATENT_PARTS][KEY_GROUPS][WARP];
    int places[CHOSEN > 0 ? CHOSEN : 1]; /* Of the listed keys, in the cache. */
};

/* One warp's part of a tile's online softmax. A lane holds queries g and g + 8, called its sides.
 */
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

    DEVICE void score_own_columns(const Stage &latents, Shared &shared) const
    {
        int lane = lane_index();
        FourFloats scores[KEY_GROUPS] = {};
#pragma unroll
        for (int i = 0; i < PART_KEY_COLUMNS / 16 * KEY_GROUPS / 2; i++) {
            int step = i / (KEY_GROUPS / 2);
            int chunk = i % (KEY_GROUPS / 2);
            Words keys =
                load_matrices(&latents[chunk * KEY_CHUNK + lane / 16 * 8 + lane % 8]
                                      [part * PART_KEY_COLUMNS + step * 16 + lane / 8 % 2 * 8]);
            multiply_add(scores[2 * chunk].value, queries[step], keys.word[0], keys.word[1]);
            multiply_add(scores[2 * chunk + 1].value, queries[step], keys.word[2], keys.word[3]);
        }
#pragma unroll
        for (int group = 0; group < KEY_GROUPS; group++)
            shared.scores[tile][part][group][lane] = scores[group];
    }

    /* Every warp of the tile adds in the same order, so all get the same weights. */
    DEVICE void gather_scores(const Shared &shared, Scores &out_scores) const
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

    DEVICE void add_values(const Stage &latents, const Scores &weights)
    {
#pragma unroll
        for (int chunk = 0; chunk < KEY_GROUPS / 2; chunk++) {
            Words packed;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float(&group)[4] = weights[2 * chunk + i / 2];
                packed.word[i] = pack_bf16(group[i % 2 * 2], group[i % 2 * 2 + 1]);
            }
            const bf16 *row = latents[chunk * KEY_CHUNK + lane_index() % 16] +
                              part * PART_VALUE_COLUMNS + lane_index() / 16 * 8;
#pragma unroll
            for (int step = 0; step < PART_VALUE_COLUMNS / 16; step++) {
                Words values = load_matrices_transposed(row + step * 16);
                multiply_add(sums[2 * step], packed, values.word[0], values.word[1]);
                multiply_add(sums[2 * step + 1], packed, values.word[2], values.word[3]);
            }
        }
    }
};

struct Block {
    using Numbering = BlockNumbering<HEADS, QUERIES>;

    const Arguments &arguments;
    Shared &shared;
    /* In prefill the last queries see the most latents, so they start first. */
    int index = static_cast<int>(TAKES_ONE_ROW ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    int split = SPLITS > 1 ? static_cast<int>(blockIdx.y) : 0;
    int sequence_index = DECODES         ? index / ROW_BLOCKS
                         : TAKES_ONE_ROW ? sequence_of_row(arguments.step, index / ROW_BLOCKS)
                                         : Numbering::sequence_of(arguments.step, index);
    const step_sequence &sequence = arguments.step->sequences[sequence_index];
    int first_row = TAKES_ONE_ROW ? index / ROW_BLOCKS : sequence.first_row;
    /* These two count from that row. */
    int first_query = QUERIES * (TAKES_ONE_ROW ? index % ROW_BLOCKS
                                               : index - Numbering::first_block_of(arguments.step,
                                                                                   sequence_index));
    int query_count = TAKES_ONE_ROW ? HEADS : sequence.row_count * HEADS;
    int first_position = sequence.first_position + (DECODES ? 0 : first_row - sequence.first_row);
    int last_position = position_of(first_query + QUERIES - 1);
    int last_key = last_key_of(last_position);
    int splits = SPLITS > 1 ? splits_through(last_position) : 1;
    int first_step = split * steps_through(last_position) / max(splits, 1);
    int end_step = (split + 1) * steps_through(last_position) / max(splits, 1);
    const int *pages = arguments.page_tables + sequence.page_table[CACHE_KIND];

    DEVICE bool is_empty() const
    {
        return first_query >= query_count || split >= splits;
    }

    DEVICE int position_of(int query) const
    {
        return first_position + (TAKES_ONE_ROW ? 0 : min(query, query_count - 1) / HEADS);
    }

    DEVICE int lane_query(int side) const
    {
        return first_query + warp_index() / LATENT_PARTS * QUERY_TILE + side * 8 + lane_index() / 4;
    }

    DEVICE u64 number_in_step(int query) const
    {
        return static_cast<u64>(first_row) * HEADS + query;
    }

    DEVICE Stage &stage_of(int step) const
    {
        return shared.ring[(step - first_step) % STAGES];
    }

    DEVICE int place_of(int position) const
    {
        return pages[position / PAGE_TOKENS] * PAGE_TOKENS + position % PAGE_TOKENS;
    }

    /* All at once, so that no request waits for two loads in a row. */
    DEVICE void find_listed_keys() const
    {
        const float *listed = arguments.chosen + static_cast<u64>(first_row) * CHOSEN_PITCH;
        int end = min(end_step * LATENT_KEYS, last_key + 1);
#pragma unroll 4
        for (int key = first_step * LATENT_KEYS + thread_index(); key < end; key += THREADS)
            shared.places[key] = place_of(static_cast<int>(listed[key]));
        sync_block();
    }

    /* Later rows become zeros, as a NaN there would survive a weight of 0. */
    DEVICE void request(int step) const
    {
        constexpr int ROW_LANES = 8;
        int key = step * LATENT_KEYS;
        if (step < end_step) {
            u64 first_place =
                CHOSEN > 0
                    ? 0
                    : static_cast<u64>(pages[key / PAGE_TOKENS]) * PAGE_TOKENS + key % PAGE_TOKENS;
            int first_column = thread_index() % ROW_LANES * PIECE;
            for (int row = thread_index() / ROW_LANES; row < LATENT_KEYS;
                 row += THREADS / ROW_LANES) {
                u64 place =
                    CHOSEN > 0 ? shared.places[min(key + row, last_key)] : first_place + row;
                const bf16 *source = arguments.cache + place * KEY_SIZE + first_column;
                bf16 *staged = stage_of(step)[row] + first_column;
#pragma unroll
                for (int column = 0; column < KEY_SIZE; column += ROW_LANES * PIECE)
                    copy_async_or_zero(staged + column, source + column, key + row <= last_key);
            }
        }
        commit_copies();
    }

    DEVICE void attend(TilePart &own) const
    {
        for (int step = first_step; step < end_step; step++) {
            wait_for_copies<STAGES - 2>();
            sync_block();
            if (step > first_step)
                request(step + STAGES - 1);
            own.score_own_columns(stage_of(step), shared);
            sync_block();
            Scores scores;
            own.gather_scores(shared, scores);
            int key = step * LATENT_KEYS;
            bool sees_all = key + LATENT_KEYS - 1 <= last_key_of(position_of(first_query)) &&
                            (key > 0 || !HIDES_FIRST);
#pragma unroll
            for (int side = 0; side < 2; side++) {
                if (!sees_all)
                    TilePart::hide(scores, side, key, last_key_of(position_of(lane_query(side))));
                own.exponentiate(scores, side, arguments.scale * LOG2_E);
            }
            own.add_values(stage_of(step), scores);
        }
    }

    DEVICE void write(const TilePart &own, int side) const
    {
        float total = sum_lanes<1, 4>(own.totals[side]);
        if (lane_query(side) >= query_count)
            return;
        u64 vector = number_in_step(lane_query(side)) * SPLITS + split;
        u64 start = vector * LATENT_SIZE + own.part * PART_VALUE_COLUMNS + lane_index() % 4 * 2;
        if (SPLITS > 1 && own.part == 0 && lane_index() % 4 == 0)
            arguments.statistics[vector] = {own.highest[side], total};
        float factor = 1 / total;
#pragma unroll
        for (int group = 0; group < PART_VALUE_COLUMNS / 8; group++) {
            TwoFloats sums = {own.sums[group][2 * side], own.sums[group][2 * side + 1]};
            if constexpr (SPLITS > 1)
                *reinterpret_cast<TwoFloats *>(arguments.sums + start + group * 8) = sums;
            else
                *reinterpret_cast<bf16_pair *>(arguments.output + start + group * 8) =
                    pack_bf16(sums.first * factor, sums.second * factor);
        }
    }
};

KERNEL(attend_latent, THREADS, (REGISTER_SHARE<THREADS, 1>), sizeof(Shared))
{
    if (TAKES_ONE_ROW && static_cast<int>(blockIdx.x) / ROW_BLOCKS >= arguments.step->row_count) {
        wait_for_inputs(arguments.clock);
        return;
    }
    Block block = {arguments, shared_as<Shared>()};
    if (block.is_empty()) {
        wait_for_inputs(arguments.clock);
        return;
    }
    if constexpr (CHOSEN > 0)
        block.find_listed_keys();
    for (int stage = 0; stage < STAGES; stage++)
        block.request(block.first_step + stage);
    wait_for_inputs(arguments.clock);
    if (DECODES)
        let_next_launch_start();
    TilePart own;
#pragma unroll
    for (int side = 0; side < 2; side++)
        if (block.lane_query(side) < block.query_count)
            own.load_query(side, arguments.queries +
                                     block.number_in_step(block.lane_query(side)) * KEY_SIZE);
    block.attend(own);
    if (!DECODES)
        let_next_launch_start();
    block.write(own, 0);
    block.write(own, 1);
}
