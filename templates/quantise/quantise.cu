/* Quantises the input of a matrix whose codes the tensor cores multiply as they are.
 *
 * Computes  The rows of quantised_layout.h, in one of its modes. It finishes the norm if NORMED, so
 *           the matrix kernel has none to do. With WEIGHED_PAIRS, the input has a row for each
 *           token, and the result one for each of its pairs, times the pair's weight.
 * Layout    x bf16 [rows, TILES * 64]. A block of threads takes a row.
 * Bound by  L2 or DRAM: at most 3 bytes for each element. */
#include "templates/common/normed.cuh"
#include "templates/quantise/quantiser.cuh"
#include "templates/weights/strip_layout.h"

CONSTANT(MODE, QUANTISE_FP8_BY_BLOCK);
CONSTANT(TILES, 32);
CONSTANT(NORMED, 1);
CONSTANT(TOKEN_ROWS, 1); /* The result has this many rows for each token. */
CONSTANT(WEIGHED_PAIRS, 0);
/* Set to read x before the PDL wait, which suits an x that was written several launches ago. */
CONSTANT(READS_EARLY, 0);

constexpr int WIDTH = TILES * TILE_COLUMNS;
constexpr int PIECES = QUANTISED_BLOCKS(TILES) * BLOCK_PIECES;
/* With 32 registers a thread, a multiprocessor can hold its full number of threads. */
constexpr int REGISTERS = MODE == QUANTISE_FP8_BY_TOKEN && PIECES <= 2 * ROW_THREADS ? 32 : 64;
using Row = QuantisedRow<MODE, TILES>;

struct Arguments {
    u64 *clock;
    const step_header *step;
    EARLY_IF(READS_EARLY) MatrixInput input;
    const float *pair_weights;
    u8 *rows;
    float given_scale;
};

struct Shared {
    u32 largest[ROW_THREADS / WARP];
};

/* The pieces of a row that one thread quantises. In most models a thread has only one, so the first
 * is loaded once and kept in registers. */
struct ThreadPieces {
    const Piece *pieces;
    Piece first = at(thread_index());

    DEVICE Piece at(int index) const
    {
        return index < WIDTH / PIECE_COLUMNS ? pieces[index] : Piece{};
    }

    DEVICE u32 largest_in_row() const
    {
        u32 largest = first.largest();
#pragma unroll 4
        for (int start = ROW_THREADS; start < PIECES; start += ROW_THREADS)
            largest = max(largest, at(start + thread_index()).largest());
        Shared &shared = shared_as<Shared>();
        shared.largest[warp_index()] = warp_max_unsigned(largest);
        sync_block();
        for (u32 part : shared.largest)
            largest = max(largest, part);
        return largest;
    }

    DEVICE void store(const Row &out, u32 largest) const
    {
#pragma unroll 4
        for (int start = 0; start < PIECES; start += ROW_THREADS) {
            int index = start + thread_index();
            Piece piece = start == 0 ? first : at(index);
            if (MODE == QUANTISE_FP8_BY_BLOCK)
                largest = piece.largest_in_block();
            if (index < PIECES)
                out.store(index, piece, largest);
        }
    }
};

DEVICE void follow_previous_launch(const Arguments &arguments)
{
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
}

KERNEL(quantise, ROW_THREADS, REGISTERS, sizeof(Shared))
{
    int row = static_cast<int>(blockIdx.x);
    int input_row = WEIGHED_PAIRS ? row / TOKEN_ROWS : row;
    bool live = row < arguments.step->row_count * TOKEN_ROWS;
    if (!READS_EARLY || !live)
        follow_previous_launch(arguments);
    if (!live)
        return;
    ThreadPieces own = {reinterpret_cast<const Piece *>(arguments.input.rows +
                                                        static_cast<u64>(input_row) * WIDTH)};
    Row out = {arguments.rows + static_cast<u64>(row) * Row::BYTES, 1, arguments.given_scale};
    if (NORMED) {
        InverseRms<WIDTH, WARP> norm;
        norm.fetch(arguments.input, input_row, true);
        out.factor = norm.finish(arguments.input);
    }
    u32 largest = MODE == QUANTISE_FP8_BY_TOKEN ? own.largest_in_row() : 0;
    if (READS_EARLY)
        follow_previous_launch(arguments);
    if (WEIGHED_PAIRS)
        out.factor *= arguments.pair_weights[row];
    own.store(out, largest);
}
