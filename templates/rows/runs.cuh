/* For row kernels that need a sum over each run of columns, such as a head, before they can write
 * that run. A warp takes a short run, and a whole block a long one. */
#pragma once

#include "templates/rows/row_operation.cuh"

constexpr int RUN_LOADS = 8; /* So many of a thread's loads are in flight together. */
constexpr int LONGEST_WARP_RUN = 512;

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
        visit_columns<RUN_LOADS>(member, size, threads, value_at, use);
    }

    template <class Term>
    DEVICE float sum(Term term) const
    {
        float total = 0;
        visit(term, [&](int, float value) { total += value; });
        if (!is_block)
            return sum_lanes<1, WARP>(total);
        total = shared_as<BlockSum>().of(total);
        sync_block();
        return total;
    }
};

/* For each run that starts at a column `first`, sums term(first, i) over its columns, and stores
 * result(first, i, the sum). The kernel's shared memory must be a BlockSum. */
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
