/* Keeps each row's best blocks.
 *
 * Computes  the numbers of the CHOSEN highest scores, as floats. A row that sees no more than
 *           that gets all of them, and then -1.
 * Layout    See key_scores.cuh and best_scores.cuh. The grid is (row of the batch, list).
 * Bound by  Five passes of one multiprocessor over the scores, which lie in L2. */
#include "templates/sparse/best_scores.cuh"
#include "templates/sparse/key_scores.cuh"
#include "templates/weights/strip_layout.h"

constexpr int PITCH = (LISTS * CHOSEN + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;

struct Arguments {
    u64 *clock;
    const step_header *step;
    const u32 *scores;
    float *chosen; /* [rows, PITCH] */
    int first_row;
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
    Block block = {shared_as<Shared>(), reinterpret_cast<const Words *>(scores), last / 4 + 1,
                   CHOSEN};
    block.choose(last, chosen);
}
