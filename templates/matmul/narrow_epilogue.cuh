/* The epilogues of gemm_persistent.cu that work in registers, and write narrower results than
 * wide_epilogue.cuh does: the activations of gate and up, in BF16 or FP8, and BF16 products. */
#pragma once

#include "templates/matmul/jobs.cuh"
#include "templates/quantise/quantiser.cuh"

/* The width of a wide job is rounded up to a multiple of this many groups of tokens. */
constexpr int FINE_GRAIN = 2;

struct alignas(16) GrainActivations {
    bf16 rows[GRAIN_TOKENS][WIDE_STRIPS][Epilogue::HALF];
};

/* One warp's accumulators, with what turns them into results. */
template <int GROUPS = JOB_GROUPS>
struct JobResults {
    const Job &job;
    /* This is job.count, in a form of which the compiler knows that all lanes agree. */
    int count;
    const RowTerms (&terms)[WIDE_STRIPS];
    const float (&sums)[WIDE_STRIPS][GROUPS][4];

    static DEVICE int token_of(int index)
    {
        return index / 2 * GROUP_TOKENS + lane_index() % 4 * 2 + index % 2;
    }

    /* Calls `take` for each of the lane's tokens, with its rows of each strip. The scales of
     * several tokens are read first. The compiler may not move a read past a write in `take`, so it
     * would otherwise handle one token at a time. */
    template <int BATCH, class Take>
    DEVICE void for_each_token_from(int first, Take take) const
    {
        float scales[2 * BATCH];
#pragma unroll
        for (int i = 0; i < 2 * BATCH && first + i / 2 < GROUPS; i++)
            scales[i] = job.scale(token_of(2 * first + i));
#pragma unroll
        for (int i = 0; i < 2 * BATCH && first + i / 2 < GROUPS; i++) {
            RowPair y[WIDE_STRIPS];
#pragma unroll
            for (int strip = 0; strip < WIDE_STRIPS; strip++) {
                const float(&four)[4] = sums[strip][first + i / 2];
                y[strip] = terms[strip].scaled({four[i % 2], four[2 + i % 2]}, scales[i]);
            }
            take(token_of(2 * first + i), y);
        }
    }

    template <class Take>
    DEVICE void for_each_token(Take take) const
    {
#pragma unroll
        for (int first = 0; first < GROUPS && first * GROUP_TOKENS < count; first += FINE_GRAIN)
            for_each_token_from<FINE_GRAIN>(first, take);
    }

    /* A gate and its up lie in one lane, so only their activations pass through shared memory, a
     * grain of tokens at a time. Two lanes then write a token's. */
    DEVICE void write_activations(const EpilogueData &output, int own_strip,
                                  GrainActivations &passing) const
    {
        bf16 *columns =
            output.rounded + (job.first_strip + own_strip + lane_index() % 2) * Epilogue::HALF;
#pragma unroll
        for (int first = 0;
             first < GROUPS && ((GROUPED && !QUANTISED) || first * GROUP_TOKENS < count);
             first += GRAIN) {
            sync_warp();
            for_each_token_from<GRAIN>(first, [&](int token, const RowPair(&y)[WIDE_STRIPS]) {
#pragma unroll
                for (int strip = 0; strip < WIDE_STRIPS; strip++)
                    passing.rows[token - first * GROUP_TOKENS][strip][lane_index() / 4] =
                        round_to_bf16(Epilogue::activate(output, y[strip].upper, y[strip].lower));
            });
            sync_warp();
#pragma unroll
            for (int pass = 0; pass < GRAIN_TOKENS; pass += WARP / WIDE_STRIPS) {
                int within = pass + lane_index() / WIDE_STRIPS;
                int token = first * GROUP_TOKENS + within;
                if (first + pass / GROUP_TOKENS < GROUPS && token < count)
                    *reinterpret_cast<Words *>(columns + u64{job.outputs[token].row} * WIDTH) =
                        reinterpret_cast<const Words &>(passing.rows[within][lane_index() % 2]);
            }
        }
    }

    /* EPILOGUE_ROUNDED writes bf16 [rows, WIDTH], with each 32 columns in the order 0, 8, 16, 24,
     * 1, 9 and so on. A lane's four results then lie together, and need no shuffle. */
    DEVICE void write_rounded(const EpilogueData &output, int own_strip) const
    {
        bf16 *columns =
            output.rounded + (job.first_strip + own_strip) * STRIP_ROWS + lane_index() / 4 * 4;
        for_each_token([&](int token, const RowPair(&y)[WIDE_STRIPS]) {
            /* A job of finer grain may not have copied the input of its last group. */
            if (WIDTH_GRAIN < FINE_GRAIN && token >= count)
                return;
            store_rounded(columns + u64{job.outputs[token].row} * WIDTH,
                          {{y[0].upper, y[0].lower, y[1].upper, y[1].lower}});
        });
    }
};

/* The activations of gate and up, which are quantised before they leave shared memory. A job makes
 * exactly one block of 128 columns for each token. The padding spreads tokens over the banks. */
struct JobActivations {
    using Row = QuantisedRow<REQUANTISES, WIDTH / TILE_COLUMNS>;
    static constexpr int PASS_TOKENS = Block::COMPUTING_WARPS * WARP / BLOCK_PIECES;
    alignas(16) bf16 rows[JOB_TOKENS][BLOCK_COLUMNS + COPY_ELEMENTS];

    DEVICE void put(const EpilogueData &output, const JobResults<> &results, int own_strip)
    {
        results.for_each_token([&](int token, const RowPair(&y)[WIDE_STRIPS]) {
#pragma unroll
            for (int strip = 0; strip < WIDE_STRIPS; strip++)
                rows[token][(own_strip + strip) * Epilogue::HALF + lane_index() / 4] =
                    round_to_bf16(Epilogue::activate(output, y[strip].upper, y[strip].lower));
        });
    }

    /* All computing warps call this, once each has put its activations. Threads past the last token
     * repeat it, which keeps the loop free of branches. */
    DEVICE void write(const JobData &data, const EpilogueData &output, const Job &job,
                      int count) const
    {
        int index = thread_index() % BLOCK_PIECES;
#pragma unroll
        for (int first = 0; first < JOB_TOKENS; first += PASS_TOKENS) {
            int token = min(first + thread_index() / BLOCK_PIECES, count - 1);
            Piece piece = reinterpret_cast<const Piece *>(rows[token])[index];
            u32 largest = REQUANTISES == QUANTISE_FP8_BY_BLOCK ? piece.largest_in_block() : 0;
            u64 row = job.outputs[token].row;
            Row out = {reinterpret_cast<u8 *>(output.rounded) + row * Row::BYTES, 1,
                       data.given_scale};
            out.store(job.first_strip / JOB_STRIPS * BLOCK_PIECES + index, piece, largest);
        }
    }
};

static_assert(!REQUANTISES || LAST_STRIPS * Epilogue::HALF == BLOCK_COLUMNS,
              "every job makes a whole block");
