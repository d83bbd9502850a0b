/* Each head of each row times that head's own small matrix.
 *
 * Computes  output[t, h] = matrix[h] input[t, h], and after it the head's rotated end, turned.
 * Layout    Each head's matrix is BF16 strips. The grid is (TOKENS tokens, WARPS strips, head). A
 *           warp keeps its strip in registers as the B operand, so that a lane's results are
 *           neighbours.
 * Bound by  Latency for a few rows, so the weights are fetched before the input exists; L2 for
 *           many. */
#include "templates/common/normed.cuh"
#include "templates/latent/rotated_end.cuh"
#include "templates/weights/strip.cuh"

CONSTANT(HEADS, 20);
CONSTANT(ROWS, 512);
CONSTANT(TILES, 3);
CONSTANT(INPUT_PITCH, 5120);
CONSTANT(FLOAT_INPUT, 1); /* Otherwise it is BF16. */
CONSTANT(WARPS, 4);
CONSTANT(TOKENS, 16);

using Matrix = Strip<FORMAT_BF16, TILES>;

constexpr int THREADS = WARPS * WARP;
constexpr int COLUMNS = Matrix::WIDTH;
constexpr int STEPS = COLUMNS / 16;
constexpr int STRIPS = ROWS / STRIP_ROWS;

struct Arguments {
    u64 *clock;
    const step_header *step;
    const u8 *weights;
    const void *input;
    const TwoFloats *angles;
    bf16 *output; /* [rows, HEADS, ROWS + ROTATED] */
};

struct Shared {
    /* The padding spreads rows over the banks. */
    alignas(16) bf16 tokens[TOKENS][COLUMNS + COPY_ELEMENTS];
};

DEVICE void stage_piece(bf16 *staged, const float *source)
{
    FourFloats low = four_at(source);
    FourFloats high = four_at(source + 4);
    store_rounded(staged, low);
    store_rounded(staged + 4, high);
}

DEVICE void stage_piece(bf16 *staged, const bf16 *source)
{
    copy_async(staged, source);
}

struct Block {
    const Arguments &arguments;
    Shared &shared;
    int first_token = static_cast<int>(blockIdx.x) * TOKENS;
    int live_tokens = min(TOKENS, arguments.step->row_count - first_token);
    int strip = static_cast<int>(blockIdx.y) * WARPS + warp_index();
    int head = static_cast<int>(blockIdx.z);

    DEVICE bf16 *output_of(int token) const
    {
        return arguments.output +
               (static_cast<u64>(first_token + token) * HEADS + head) * (ROWS + ROTATED);
    }

    DEVICE void fetch(Words (&out_weights)[STEPS]) const
    {
        const auto *words = reinterpret_cast<const Words *>(
            Matrix::at(arguments.weights, head * STRIPS + min(strip, STRIPS - 1)));
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            out_weights[step] = words[step * WARP + lane_index()];
    }

    /* The rows of tokens that are not live stay as they are, since they reach no other's result. */
    template <class Element>
    DEVICE void take_input(const Element *input) const
    {
        constexpr int PIECES = COLUMNS / COPY_ELEMENTS;
        input += static_cast<u64>(first_token) * INPUT_PITCH + head * (COLUMNS + ROTATED);
#pragma unroll 4
        for (int piece = thread_index(); piece < live_tokens * PIECES; piece += THREADS) {
            int column = piece % PIECES * COPY_ELEMENTS;
            stage_piece(&shared.tokens[piece / PIECES][column],
                        input + piece / PIECES * INPUT_PITCH + column);
        }
        commit_copies();
        /* The last warps take the pairs, because the first have the pieces of a few tokens. */
        for (int at = THREADS - 1 - thread_index();
             blockIdx.y == 0 && at < live_tokens * ROTATED_PAIRS; at += THREADS) {
            int token = at / max(ROTATED_PAIRS, 1);
            turn_pair(input + token * INPUT_PITCH + COLUMNS, arguments.angles, first_token + token,
                      at - token * ROTATED_PAIRS, output_of(token) + ROWS);
        }
        wait_for_copies<0>();
        sync_block();
    }

    DEVICE void multiply(const Words (&weights)[STEPS], int first) const
    {
        /* Even and odd steps have sums of their own, which halves the chain of dependent products.
         */
        float sums[2][2][4] = {};
        const bf16 *row = shared.tokens[first + lane_index() % 16] + lane_index() / 16 * 8;
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            Words tokens = load_matrices(row + step * 16);
#pragma unroll
            for (int half = 0; half < 2; half++)
                multiply_add(sums[step % 2][half], tokens, weights[step].word[half],
                             weights[step].word[half + 2]);
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int half = i % 2;
            int at = i / 2 * 2;
            int token = first + i / 2 * 8 + lane_index() / 4;
            if (token < live_tokens)
                *reinterpret_cast<bf16_pair *>(output_of(token) + strip * STRIP_ROWS + half * 8 +
                                               lane_index() % 4 * 2) =
                    pack_bf16(sums[0][half][at] + sums[1][half][at],
                              sums[0][half][at + 1] + sums[1][half][at + 1]);
        }
    }
};

KERNEL(head_linear, THREADS, (REGISTER_SHARE<THREADS, 1>), sizeof(Shared))
{
    Block block = {arguments, shared_as<Shared>()};
    if (block.live_tokens <= 0) {
        wait_for_inputs(arguments.clock);
        return;
    }
    Words weights[STEPS];
    block.fetch(weights);
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if constexpr (FLOAT_INPUT)
        block.take_input(static_cast<const float *>(arguments.input));
    else
        block.take_input(static_cast<const bf16 *>(arguments.input));
    for (int first = 0; block.strip < STRIPS && first < block.live_tokens; first += QUERY_TILE)
        block.multiply(weights, first);
}
