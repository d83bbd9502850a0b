/* One block lists the places of the highest scores, which are ordered bits in groups of four. It
 * finds the lowest score that is kept by a radix select, and then lists the places thread by
 * thread, so their order is always the same. */
#pragma once

#include "templates/common/kernel.cuh"

constexpr int WARPS = 32;
constexpr int THREADS = WARPS * WARP;
constexpr int DIGIT_BITS = 11;
constexpr int BINS = 1 << DIGIT_BITS;

static_assert(BINS == 2 * THREADS, "a thread takes two bins");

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
    int kept;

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
        int next_equal = kept - cut.ties + sum_before(equal);
        each_score([&](u32 score, int key) {
            /* Only among NaNs could a block beyond the row's last be kept. */
            if (score > cut.score)
                out_chosen[next_higher++] = static_cast<float>(key);
            else if (score == cut.score && next_equal < kept)
                out_chosen[next_equal++] = static_cast<float>(min(key, last));
        });
    }

    DEVICE void choose(int last, float *out_chosen) const
    {
        Cut cut = {0, kept};
        for (int known = 32; known > 0; known -= DIGIT_BITS)
            cut = refine(cut, known, max(known - DIGIT_BITS, 0));
        list(cut, last, out_chosen);
    }
};
