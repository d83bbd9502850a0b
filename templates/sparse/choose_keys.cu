/* Keeps each row's best blocks.
 *
 * Computes  the numbers of the CHOSEN highest scores, as floats. A row that sees no more than
 *           that gets all of them, and then -1.
 * Layout    See key_scores.cuh. The grid is (row of the batch, list). It finds the lowest score
 *           that is kept by a radix select, and then lists the blocks thread by thread, so their
 *           order is always the same.
 * Bound by  Five passes of one multiprocessor over the scores, which lie in L2. */
#include "templates/sparse/key_scores.cuh"
#include "templates/weights/strip_layout.h"

constexpr int WARPS = 32;
constexpr int THREADS = WARPS * WARP;
constexpr int DIGIT_BITS = 11;
constexpr int BINS = 1 << DIGIT_BITS;
constexpr int PITCH = (LISTS * CHOSEN + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;

static_assert(BINS == 2 * THREADS, "a thread takes two bins");

struct Arguments {
    u64 *clock;
    const step_header *step;
    const u32 *scores;
    float *chosen; /* [rows, PITCH] */
    int first_row;
};

/* The lowest score that is kept, and how many that equal it are. */
struct Cut {
    u32 score;
    int ties;
};

struct Shared {
    u32 bins[BINS];
    int warp_sums[WARPS];
    Cut cut;
};

struct Block {
    Shared &shared;
    const Words *scores;
    int fours;

    template <class Visit>
    DEVICE void each_score(Visit visit) const
    {
        constexpr int LOADS = 4; /* They are in flight together. */
        for (int first = thread_index(); first < fours; first += LOADS * THREADS) {
            Words loaded[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                loaded[i] = scores[min(first + i * THREADS, fours - 1)];
#pragma unroll
            for (int i = 0; i < 4 * LOADS; i++)
                if (first + i / 4 * THREADS < fours)
                    visit(loaded[i / 4].word[i % 4], (first + i / 4 * THREADS) * 4 + i % 4);
        }
    }

    /* The sum over the threads before this one. */
    DEVICE int sum_before(int own) const
    {
        int through = sum_through_lane(own);
        sync_block();
        if (lane_index() == WARP - 1)
            shared.warp_sums[warp_index()] = through;
        sync_block();
        int warps =
            sum_through_lane(shared.warp_sums[lane_index()]) - shared.warp_sums[lane_index()];
        return shuffle(warps, warp_index()) + through - own;
    }

    /* Adds the digit that ends at bit `shift` to a cut whose bits from `known` up are found. */
    DEVICE Cut refine(Cut cut, int known, int shift) const
    {
        shared.bins[thread_index()] = shared.bins[THREADS + thread_index()] = 0;
        sync_block();
        each_score([&](u32 score, int) {
            if (static_cast<u64>(score ^ cut.score) >> known == 0)
                atomic_add(&shared.bins[(score - cut.score) >> shift], 1);
        });
        sync_block();
        int higher = BINS - 1 - 2 * thread_index();
        const int counts[2] = {static_cast<int>(shared.bins[higher]),
                               static_cast<int>(shared.bins[higher - 1])};
        int above = sum_before(counts[0] + counts[1]);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            if (above < cut.ties && above + counts[i] >= cut.ties)
                shared.cut = {cut.score | static_cast<u32>(higher - i) << shift, cut.ties - above};
            above += counts[i];
        }
        sync_block();
        return shared.cut;
    }

    DEVICE void list(Cut cut, int last, float *out_chosen) const
    {
        int higher = 0;
        int equal = 0;
        each_score([&](u32 score, int) {
            higher += score > cut.score;
            equal += score == cut.score;
        });
        int next_higher = sum_before(higher);
        int next_equal = CHOSEN - cut.ties + sum_before(equal);
        each_score([&](u32 score, int key) {
            /* Only among NaNs could a block beyond the row's last be kept. */
            if (score > cut.score)
                out_chosen[next_higher++] = static_cast<float>(key);
            else if (score == cut.score && next_equal < CHOSEN)
                out_chosen[next_equal++] = static_cast<float>(min(key, last));
        });
    }
};

KERNEL(choose_keys, THREADS, 64, sizeof(Shared))
{
    int row = arguments.first_row + static_cast<int>(blockIdx.x);
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (row >= arguments.step->row_count)
        return;
    int position = rows_of(arguments.step)[row].position;
    int list = static_cast<int>(blockIdx.y);
    int last = end_block_of(position) - 1;
    float *chosen = arguments.chosen + static_cast<u64>(row) * PITCH + list * CHOSEN;
    for (int i = thread_index(); i < (list + 1 < LISTS ? CHOSEN : PITCH - list * CHOSEN);
         i += THREADS) {
        int candidate = first_block_of(position) + i;
        if (i >= CHOSEN)
            chosen[i] = 0;
        else if (keeps_all(position))
            chosen[i] = candidate <= last ? static_cast<float>(candidate) : -1;
    }
    if (keeps_all(position))
        return;
    const u32 *scores = scores_of_list(arguments.scores, list);
    Block block = {shared_as<Shared>(), reinterpret_cast<const Words *>(scores), last / 4 + 1};
    Cut cut = {0, CHOSEN};
    for (int known = 32; known > 0; known -= DIGIT_BITS)
        cut = block.refine(cut, known, max(known - DIGIT_BITS, 0));
    block.list(cut, last, chosen);
}
