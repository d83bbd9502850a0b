/* For row kernels that need a sum over each run of columns, such as a head, before they can write
 * that run. A warp takes a short run, and a whole block a long one. */
#pragma once

#include "templates/rows/row_operation.cuh"

constexpr int RUN_LOADS = 8; /* So many of a thread's loads are in flight together. */
constexpr int LONGEST_WARP_RUN = 512;

struct RunSums {
    float of_warp[ROW_THREADS / WARP];
};

/* The threads that work on one run. */
struct RunTeam {
    int size;
    bool is_block = size > LONGEST_WARP_RUN;
    int threads = is_block ? ROW_THREADS : WARP;
    int member = thread_index() % threads;

    /* Hands `use` each of this thread's columns of the run, with value_at of it. */
    template <class Value, class Use>
    DEVICE void visit(Value value_at, Use use) const
    {
        for (int first = member; first < size; first += RUN_LOADS * threads) {
            float values[RUN_LOADS];
#pragma unroll
            for (int i = 0; i < RUN_LOADS; i++)
                values[i] = first + i * threads < size ? value_at(first + i * threads) : 0;
#pragma unroll
            for (int i = 0; i < RUN_LOADS; i++)
                if (first + i * threads < size)
                    use(first + i * threads, values[i]);
        }
    }

    template <class Term>
    DEVICE float sum(Term term) const
    {
        float total = 0;
        visit(term, [&](int, float value) { total += value; });
        total = sum_lanes<1, WARP>(total);
        if (!is_block)
            return total;
        RunSums &sums = shared_as<RunSums>();
        sums.of_warp[warp_index()] = total;
        sync_block();
        total = 0;
        for (float part : sums.of_warp)
            total += part;
        sync_block();
        return total;
    }
};

/* For each run that starts at a column `first`, sums term(first, i) over its columns, and stores
 * result(first, i, the sum). The kernel's shared memory must be a RunSums. */
template <class Term, class Result>
DEVICE void write_runs(const Row &row, int size, Term term, Result result)
{
    if (!row.is_live)
        return;
    RunTeam team = {size};
    int teams = ROW_THREADS / team.threads;
    int stride = static_cast<int>(gridDim.y) * teams * size;
    for (int first = (static_cast<int>(blockIdx.y) * teams + thread_index() / team.threads) * size;
         first < row.width; first += stride) {
        float sum = team.sum([&](int i) { return term(first, i); });
        team.visit([&](int i) { return result(first, i, sum); },
                   [&](int i, float value) { row.store(first + i, value); });
    }
    row.store_padding();
}
