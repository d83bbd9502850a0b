/* A matrix times many tokens: a dense layer, or each expert times the tokens routed to it.
 *
 * Computes  y[t] = W x[t] + bias, then what output.cuh makes of it.
 * Layout    W in strips [experts, STRIPS]; x bf16 [rows, TILES * 64].
 *           A warp takes WARP_STRIPS strips and WARP_GROUPS groups of 8 tokens. A block is
 *           ROW_WARPS x TOKEN_WARPS x K_WARPS warps, fed through a ring of STAGES stages of
 *           STAGE_TILES tiles. 4-bit weights are widened in registers.
 *           The grid is (token tile, strips) when dense and (strips, expert tile) otherwise, so
 *           that blocks which share weights run at the same time.
 * Bound by  DRAM while an expert or layer has few tokens, then by mma.sync. */
#include "templates/expert_tile.cuh"
#include "templates/output.cuh"

CONSTANT(FORMAT, FORMAT_MXFP4);
CONSTANT(TILES, 45);
CONSTANT(STRIPS, 360);
CONSTANT(SOURCE, SOURCE_EXPERT_TOKENS);
CONSTANT(NORMED, 1);
CONSTANT(TOP_K, 4);
CONSTANT(ROW_WARPS, 4);
CONSTANT(TOKEN_WARPS, 1);
CONSTANT(K_WARPS, 1);
CONSTANT(WARP_STRIPS, 4);
CONSTANT(WARP_GROUPS, 8);
CONSTANT(STAGE_TILES, 1);
CONSTANT(STAGES, 4);
CONSTANT(BLOCKS, 2);

constexpr bool GROUPED = SOURCE == SOURCE_EXPERT_TOKENS || SOURCE == SOURCE_EXPERT_PAIRS;
constexpr int THREADS = ROW_WARPS * TOKEN_WARPS * K_WARPS * WARP;
constexpr int WARP_TOKENS = WARP_GROUPS * GROUP_TOKENS;
constexpr int BLOCK_TOKENS = TOKEN_WARPS * WARP_TOKENS;
constexpr int WARP_TILES = STAGE_TILES / K_WARPS;
constexpr int ROUNDS = TILES / STAGE_TILES;
/* Eight threads copy a token's row of a tile. */
constexpr int ROW_LANES = TILE_COLUMNS / COPY_ELEMENTS;
constexpr int PASS_TOKENS = THREADS / ROW_LANES;
constexpr int PASSES = (BLOCK_TOKENS + PASS_TOKENS - 1) / PASS_TOKENS;
constexpr int NO_ROW = -1;
static_assert(TILES % STAGE_TILES == 0 && STAGE_TILES % K_WARPS == 0, "stages are whole");
static_assert(STRIPS % WARP_STRIPS == 0, "a warp's strips all exist, or none does");
static_assert(WARP_STRIPS % TOKEN_WARPS == 0, "warps that share strips share their copying");
static_assert(STAGES >= 2, "one stage fills while another is read");

using Weights = Strip<FORMAT, TILES>;
using Run = TileRun<FORMAT, WARP_TILES>;
using Sums = float[WARP_STRIPS][WARP_GROUPS][4];

struct Arguments {
    u64 *clock;
    const step_header *step;
    const u8 *weights;
    const ExpertTile *tiles;
    const int *pairs;
    MatrixInput input;
    MatrixOutput output;
};

struct Stage {
    Run runs[ROW_WARPS][K_WARPS][WARP_STRIPS];
    StagedRow<STAGE_TILES * TILE_COLUMNS> input[BLOCK_TOKENS];
};

struct Shared {
    union {
        Stage stages[STAGES];
        /* Afterwards, the sums of every K warp but the first. */
        FourFloats
            shares[K_WARPS == 1 ? 1 : (THREADS - THREADS / K_WARPS) * WARP_STRIPS * WARP_GROUPS];
    };
    int output_rows[BLOCK_TOKENS];
    float scales[BLOCK_TOKENS];
};

struct Block {
    const Arguments &arguments;
    Shared &shared;
    ExpertTile tile;
    int row_warp = warp_index() % ROW_WARPS;
    int token_warp = warp_index() / ROW_WARPS % TOKEN_WARPS;
    int k_warp = warp_index() / (ROW_WARPS * TOKEN_WARPS);
    int first_strip =
        (static_cast<int>(GROUPED ? blockIdx.x : blockIdx.y) * ROW_WARPS + row_warp) * WARP_STRIPS;
    bool has_strips = STRIPS % (ROW_WARPS * WARP_STRIPS) == 0 || first_strip < STRIPS;
    const u8 *strips = Weights::at(arguments.weights, tile.expert *STRIPS + first_strip);
    int input_rows[PASSES] = {};

    static DEVICE int pass_token(int pass)
    {
        return pass * PASS_TOKENS + thread_index() / ROW_LANES;
    }

    DEVICE void find_rows()
    {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            int token = pass_token(pass);
            input_rows[pass] = NO_ROW;
            if (token >= tile.count)
                continue;
            int row = GROUPED ? arguments.pairs[tile.first + token] : tile.first + token;
            if (thread_index() % ROW_LANES == 0)
                shared.output_rows[token] = row;
            if (SOURCE == SOURCE_HEAD_ROWS)
                row = arguments.step->head_rows[row].row;
            input_rows[pass] = SOURCE == SOURCE_EXPERT_TOKENS ? row / max(TOP_K, 1) : row;
        }
    }

    DEVICE void find_scales() const
    {
#pragma unroll
        for (int pass = 0; NORMED && pass < PASSES; pass++) {
            InverseRms<Weights::WIDTH, ROW_LANES> norm;
            norm.fetch(arguments.input, input_rows[pass], input_rows[pass] != NO_ROW);
            float scale = norm.finish(arguments.input);
            if (input_rows[pass] != NO_ROW && thread_index() % ROW_LANES == 0)
                shared.scales[pass_token(pass)] = scale;
        }
    }

    DEVICE void request_weights(Stage &stage, int round) const
    {
        if (round >= ROUNDS || !has_strips)
            return;
        int run = round * K_WARPS + k_warp;
#pragma unroll
        for (int i = 0; i < WARP_STRIPS / TOKEN_WARPS; i++) {
            int strip = i * TOKEN_WARPS + token_warp;
            const u8 *start = strips + strip * Weights::BYTES;
            stage.runs[row_warp][k_warp][strip].request(
                start + run * Run::CODE_BYTES, start + Weights::SCALES_AT + run * Run::SCALE_BYTES);
        }
    }

    /* Columns without a token keep whatever was there, and their sums are dropped. */
    DEVICE void request_input(Stage &stage, int round) const
    {
        int column = thread_index() % ROW_LANES * COPY_ELEMENTS;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            if (round >= ROUNDS || input_rows[pass] == NO_ROW)
                continue;
            const bf16 *source = arguments.input.rows +
                                 static_cast<u64>(input_rows[pass]) * Weights::WIDTH +
                                 round * STAGE_TILES * TILE_COLUMNS + column;
#pragma unroll
            for (int at = 0; at < STAGE_TILES * TILE_COLUMNS; at += TILE_COLUMNS)
                copy_async(stage.input[pass_token(pass)].values + column + at, source + at);
        }
    }

    template <int GROUPS>
    DEVICE void multiply_tile(const Stage &stage, int index, Sums &sums) const
    {
        Tile<FORMAT> tiles[WARP_STRIPS];
#pragma unroll
        for (int strip = 0; strip < WARP_STRIPS; strip++)
            tiles[strip].load(stage.runs[row_warp][k_warp][strip], index);
        const auto *rows = stage.input + token_warp * WARP_TOKENS + lane_index() % GROUP_TOKENS;
        int column = (k_warp * WARP_TILES + index) * TILE_COLUMNS;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            Words b[GROUPS];
#pragma unroll
            for (int group = 0; group < GROUPS; group++)
                b[group] = load_matrices(rows[group * GROUP_TOKENS].lane_start() + column +
                                         half * TILE_COLUMNS / 2);
#pragma unroll
            for (int i = 0; i < 2 * WARP_STRIPS; i++) {
                int step = i / WARP_STRIPS;
                Words a = tiles[i % WARP_STRIPS].operand(2 * half + step);
#pragma unroll
                for (int group = 0; group < GROUPS; group++)
                    multiply_add(sums[i % WARP_STRIPS][group], a, b[group].word[2 * step],
                                 b[group].word[2 * step + 1]);
            }
        }
    }

    /* An expert's last tile is rarely full, so the loop exists for four widths. */
    template <int GROUPS>
    DEVICE void multiply(const Stage &stage, int live_tokens, Sums &sums) const
    {
        constexpr int NARROWER = GROUPS - (WARP_GROUPS + 3) / 4;
        if constexpr (GROUPED && NARROWER > 0) {
            if (live_tokens <= NARROWER * GROUP_TOKENS) {
                multiply<NARROWER>(stage, live_tokens, sums);
                return;
            }
        }
#pragma unroll
        for (int index = 0; index < WARP_TILES; index++)
            multiply_tile<GROUPS>(stage, index, sums);
    }

    DEVICE void run_pipeline(Sums &sums) const
    {
        int live_tokens = tile.count - token_warp * WARP_TOKENS;
        int stage = 0;
#pragma unroll 1
        for (int round = 0; round < ROUNDS; round++) {
            if (round == max(0, ROUNDS - STAGES))
                let_next_launch_start();
            wait_for_copies<STAGES - 2>();
            sync_block();
            Stage &vacant = shared.stages[stage == 0 ? STAGES - 1 : stage - 1];
            request_weights(vacant, round + STAGES - 1);
            request_input(vacant, round + STAGES - 1);
            commit_copies();
            if (has_strips && live_tokens > 0)
                multiply<WARP_GROUPS>(shared.stages[stage], live_tokens, sums);
            stage = stage + 1 == STAGES ? 0 : stage + 1;
        }
    }

    DEVICE FourFloats &share(int from_k_warp, int strip, int group) const
    {
        constexpr int TEAM = THREADS / K_WARPS;
        int part = ((from_k_warp - 1) * WARP_STRIPS + strip) * WARP_GROUPS + group;
        return shared.shares[part * TEAM + thread_index() % TEAM];
    }

    /* Leaves the totals with K warp 0. */
    DEVICE void add_shares(Sums &sums) const
    {
        sync_block();
#pragma unroll
        for (int i = 0; i < WARP_STRIPS * WARP_GROUPS && k_warp > 0; i++) {
            const float(&mine)[4] = sums[i / WARP_GROUPS][i % WARP_GROUPS];
            share(k_warp, i / WARP_GROUPS,
                  i % WARP_GROUPS) = {{mine[0], mine[1], mine[2], mine[3]}};
        }
        sync_block();
        for (int other = 1; other < K_WARPS && k_warp == 0; other++) {
#pragma unroll
            for (int i = 0; i < WARP_STRIPS * WARP_GROUPS; i++) {
                FourFloats part = share(other, i / WARP_GROUPS, i % WARP_GROUPS);
#pragma unroll
                for (int k = 0; k < 4; k++)
                    sums[i / WARP_GROUPS][i % WARP_GROUPS][k] += part.value[k];
            }
        }
    }

    DEVICE void write_group(int group, const RowTerms (&terms)[WARP_STRIPS], const Sums &sums) const
    {
        OutputWriter writers[2][WARP_STRIPS];
        float scales[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            int token = token_warp * WARP_TOKENS + group * GROUP_TOKENS + lane_index() % 4 * 2 + i;
            bool live = token < tile.count;
            int row = live ? shared.output_rows[token] : 0;
            scales[i] = NORMED && live ? shared.scales[token] : 1;
#pragma unroll
            for (int strip = 0; strip < WARP_STRIPS; strip++)
                writers[i][strip].fetch(arguments.output, arguments.step, first_strip + strip, row,
                                        live);
        }
#pragma unroll
        for (int i = 0; i < 2; i++) {
#pragma unroll
            for (int strip = 0; strip < WARP_STRIPS; strip++) {
                RowPair pair = {sums[strip][group][i], sums[strip][group][2 + i]};
                writers[i][strip].finish(arguments.output, terms[strip].scaled(pair, scales[i]));
            }
        }
    }

    DEVICE void write(const Sums &sums) const
    {
        RowTerms terms[WARP_STRIPS];
#pragma unroll
        for (int strip = 0; strip < WARP_STRIPS; strip++)
            terms[strip] = Weights::row_terms(strips + strip * Weights::BYTES);
#pragma unroll
        for (int group = 0; group < WARP_GROUPS; group++)
            if (token_warp * WARP_TOKENS + group * GROUP_TOKENS < tile.count)
                write_group(group, terms, sums);
    }
};

DEVICE ExpertTile find_tile(const Arguments &arguments)
{
    if (GROUPED)
        return arguments.tiles[blockIdx.y];
    const step_header *step = arguments.step;
    int rows = SOURCE == SOURCE_HEAD_ROWS ? step->head_row_count : step->row_count;
    int first = static_cast<int>(blockIdx.x) * BLOCK_TOKENS;
    return {0, first, min(BLOCK_TOKENS, rows - first)};
}

KERNEL(gemm, THREADS, (REGISTER_SHARE<THREADS, BLOCKS>), sizeof(Shared))
{
    /* Only here do the tiles come from the launch just before. */
    if (SOURCE == SOURCE_EXPERT_TOKENS)
        wait_for_previous_launch();
    Block block = {arguments, shared_as<Shared>(), find_tile(arguments)};
    if (block.tile.count <= 0) {
        wait_for_inputs(arguments.clock);
        return;
    }
#pragma unroll
    for (int round = 0; round < STAGES - 1; round++)
        block.request_weights(block.shared.stages[round], round);
    block.find_rows();

    wait_for_inputs(arguments.clock);
#pragma unroll
    for (int round = 0; round < STAGES - 1; round++) {
        block.request_input(block.shared.stages[round], round);
        commit_copies();
    }
    block.find_scales();
    Sums sums = {};
    block.run_pipeline(sums);
    if (K_WARPS > 1)
        block.add_shares(sums);
    if (block.k_warp == 0 && block.has_strips)
        block.write(sums);
}
