/* The indexer's selection alone, for test_best_scores.c.
 *
 * Computes  the places of the highest scores, as floats.
 * Layout    words: `variant` scores, zeros up to a multiple of four, how many to keep, the result.
 */
#include "templates/sparse/best_scores.cuh"

struct Arguments {
    u32 *words;
    u32 variant;
    u32 launch;
};

KERNEL(best_scores, THREADS, 64, sizeof(Shared))
{
    int last = static_cast<int>(arguments.variant) - 1;
    int fours = last / 4 + 1;
    u32 *after_scores = arguments.words + 4 * fours;
    Block block = {shared_as<Shared>(), reinterpret_cast<const Words *>(arguments.words), fours,
                   static_cast<int>(after_scores[0])};
    block.choose(last, reinterpret_cast<float *>(after_scores + 1));
}
