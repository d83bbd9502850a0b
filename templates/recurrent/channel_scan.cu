/* Takes the states through a step's rows, where each channel has a decay of its own.
 *
 * Computes  The delta rule, token by token and in FP32, and the states that the step leaves. Such
 *           decays do not factor out of a chunk's products, as recur_scan.cu needs them to.
 * Layout    See channel_tokens.cuh and state_rows.cuh. The grid is (SCAN_VALUES of a head's values,
 *           sequences in turn). The tokens arrive in two stages of STAGE_TOKENS.
 * Bound by  Reading shared memory: each warp reads every token's query, key and decays. */
#include "templates/ptx/copy.cuh"
#include "templates/recurrent/channel_tokens.cuh"
#include "templates/recurrent/state_rows.cuh"

constexpr int STAGE_TOKENS = 8;
constexpr int SLICES = VALUE_SIZE / SCAN_VALUES;
constexpr int SLICE_PASSES = SCAN_VALUES / PASS_ROWS;
constexpr int TOKEN_WORDS = sizeof(ChannelToken) / sizeof(Words);

struct Arguments {
    u64 *clock;
    RecurrenceData data;
    const ChannelToken *tokens;
    bf16 *output; /* [rows, WIDTH] */
};

struct Shared {
    ChannelToken stages[2][STAGE_TOKENS];
};

struct Block {
    const Arguments &arguments;
    Shared &shared;
    const step_sequence &sequence;
    const state_places &places;
    const RecurrenceData &data = arguments.data;
    int head = static_cast<int>(blockIdx.x) / SLICES;
    int first_value = static_cast<int>(blockIdx.x) % SLICES * SCAN_VALUES;
    int first_row = sequence.first_row;
    int row_count = sequence.row_count;
    int first_position = sequence.first_position;
    KeyPart state[SLICE_PASSES];

    DEVICE float *state_row(int place, int pass) const
    {
        return head_state(data, place, head) + (first_value + value_of(pass)) * KEY_SIZE;
    }

    DEVICE void request(int first) const
    {
        ChannelToken *stage = shared.stages[first / STAGE_TOKENS % 2];
        int words = min(STAGE_TOKENS, row_count - first) * TOKEN_WORDS;
        for (int word = thread_index(); word < words; word += THREADS) {
            u64 row = first_row + first + word / TOKEN_WORDS;
            const ChannelToken *token = arguments.tokens + row * VALUE_HEADS + head;
            copy_async(reinterpret_cast<Words *>(stage) + word,
                       reinterpret_cast<const Words *>(token) + word % TOKEN_WORDS);
        }
        commit_copies();
    }

    DEVICE void take(const ChannelToken &token, u64 row)
    {
        KeyPart part;
        part.load(token.decays);
#pragma unroll
        for (KeyPart &values : state)
            values.multiply(part);
        part.load(token.key);
#pragma unroll
        for (int pass = 0; pass < SLICE_PASSES; pass++) {
            float missing = token.value[first_value + value_of(pass)] - state[pass].dot(part);
            state[pass].decay_and_add(1, part, token.strength * missing);
        }
        part.load(token.query);
#pragma unroll
        for (int pass = 0; pass < SLICE_PASSES; pass++) {
            float result = state[pass].dot(part);
            if (thread_index() % ROW_LANES == 0)
                arguments.output[row * WIDTH + head * VALUE_SIZE + first_value + value_of(pass)] =
                    round_to_bf16(result);
        }
    }

    /* In a sequence's own place, an input from before the step is written where it lies already. */
    DEVICE void store_inputs(int place, int end, int first_column, int count) const
    {
        for (int column = first_column + thread_index(); column < first_column + count;
             column += THREADS) {
            for (int position = max(end - TAPS + 1, 0); position < end; position++) {
                long long row = first_row + position - first_position;
                recent_input(data, place, position)[column] =
                    position >= first_position ? data.input[row * INPUT_PITCH + column]
                                               : recent_input(data, places.start, position)[column];
            }
        }
    }

    /* Leaves the state that has seen the positions below `end`. */
    DEVICE void store(int place, int end) const
    {
#pragma unroll
        for (int pass = 0; pass < SLICE_PASSES; pass++)
            state[pass].store(state_row(place, pass));
        HeadColumns first = HeadColumns::of(head / GROUP);
        store_inputs(place, end, first.values + head % GROUP * VALUE_SIZE + first_value,
                     SCAN_VALUES);
        if (first_value > 0 || head % GROUP > 0)
            return;
        store_inputs(place, end, first.query, KEY_SIZE);
        store_inputs(place, end, first.key, KEY_SIZE);
    }

    DEVICE void store_copies(int end) const
    {
        for (state_copy copy : places.copies)
            if (copy.position == end)
                store(copy.place, end);
    }

    DEVICE void run()
    {
        request(0);
#pragma unroll
        for (int pass = 0; pass < SLICE_PASSES; pass++)
            state[pass].load(state_row(places.start, pass), first_position > 0);
        for (int done = 0; done < row_count; done++) {
            if (done % STAGE_TOKENS == 0) {
                wait_for_copies<0>();
                sync_block();
                request(done + STAGE_TOKENS);
            }
            take(shared.stages[done / STAGE_TOKENS % 2][done % STAGE_TOKENS], first_row + done);
            if ((first_position + done + 1) % PAGE_TOKENS == 0)
                store_copies(first_position + done + 1);
        }
        store(places.own, first_position + row_count);
        sync_block(); /* The next sequence's tokens take the stages. */
    }
};

KERNEL(channel_scan, THREADS, (REGISTER_SHARE<THREADS, 2>), sizeof(Shared))
{
    const RecurrenceData &data = arguments.data;
    wait_for_inputs(arguments.clock);
    for (u32 index = blockIdx.y; static_cast<int>(index) < data.step->sequence_count;
         index += gridDim.y) {
        Block block = {arguments, shared_as<Shared>(), data.step->sequences[index],
                       data.places[index]};
        if (block.row_count > 0)
            block.run();
    }
    let_next_launch_start();
}
