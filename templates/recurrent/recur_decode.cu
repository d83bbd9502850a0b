/* A recurrent layer for one new token of each sequence.
 *
 * Computes  The convolution, the state's update and its output, and then gated_norm.cuh. With
 *           CHAINS, the block of a chain's first row goes on through its drafts. It stores no state
 *           after those, only what recur_commit.cu needs to repeat them.
 * Layout    See recurrence.cuh and state_rows.cuh. The grid is (value head, sequence). Where a norm
 *           spans several heads, the last of their blocks to finish does it.
 * Bound by  DRAM for many sequences: each state is read and written once. Latency for few, so the
 *           state and all else from earlier steps is read before the wait. */
#include "runtime/plan/chains.h"
#include "templates/ptx/copy.cuh"
#include "templates/recurrent/gated_norm.cuh"
#include "templates/recurrent/state_rows.cuh"

CONSTANT(BLOCKS, 2);     /* On a multiprocessor. */
CONSTANT(ROWS_AHEAD, 4); /* The distance of the state that a block prefetches, or 0 for none. */
CONSTANT(CHAINS, 1);

constexpr int NO_PLACE = -1;
constexpr int CHANNELS = 2 * KEY_SIZE + VALUE_SIZE;
constexpr int THREAD_CHANNELS = (CHANNELS + THREADS - 1) / THREADS;
constexpr int CHAIN_ROWS = CHAINS ? CHAIN_MAX_ROWS : 1;
constexpr bool SPANS_HEADS = NORM_SIZE > VALUE_SIZE;

struct Arguments {
    u64 *clock;
    RecurrenceData data;
    GatedNormData gating;
    float *unnormed;     /* [rows, WIDTH]. These two are only for a norm that spans heads. */
    u32 *counters;       /* [rows, WIDTH / NORM_SIZE] */
    bf16 *output;        /* [rows, WIDTH] */
    DraftUpdate *drafts; /* [rows] */
};

struct Shared {
    /* For each row of a chain: the query, the key and the value, and any decays by channel. */
    alignas(16) float convolved[CHAIN_ROWS][CHANNELS + BY_CHANNEL * KEY_SIZE];
    float output_gates[CHAIN_ROWS][VALUE_SIZE]; /* Mostly, only drafts fill these two. */
    TokenGates token_gates[CHAIN_ROWS];
    float results[VALUE_SIZE];
    bool is_last;
};

/* One column of the convolution. */
struct Channel {
    int index; /* Among the block's CHANNELS. */
    int column;
    float inputs[TAPS]; /* The oldest first. */
    float weights[TAPS + 1];

    DEVICE bool exists() const
    {
        return index < CHANNELS;
    }

    DEVICE void start(const RecurrenceData &data, int own_index, int head, int place, int position)
    {
        HeadColumns first = HeadColumns::of(head / GROUP);
        index = own_index;
        column = index < KEY_SIZE ? first.query + index
                 : index < 2 * KEY_SIZE
                     ? first.key + index - KEY_SIZE
                     : first.values + head % GROUP * VALUE_SIZE + index - 2 * KEY_SIZE;
#pragma unroll
        for (int tap = 0; tap <= TAPS; tap++)
            weights[tap] = exists() ? data.convolution[tap * COLUMNS + column] : 0;
#pragma unroll
        for (int tap = 0; tap < TAPS - 1; tap++) {
            int earlier = position - (TAPS - 1) + tap;
            inputs[tap] = exists() && earlier >= 0 ? recent_input(data, place, earlier)[column] : 0;
        }
    }

    DEVICE float convolve() const
    {
        float sum = weights[TAPS];
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++)
            sum += weights[tap] * inputs[tap];
        return silu(sum);
    }

    /* A state that this step did not start from lacks the earlier inputs too. */
    DEVICE void store(const RecurrenceData &data, int place, int position, bool stores_all) const
    {
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++)
            if (stores_all || tap == TAPS - 1)
                recent_input(data, place, position + 1 + tap)[column] = inputs[tap];
    }
};

struct Block {
    const Arguments &arguments;
    Shared &shared;
    const RecurrenceData &data = arguments.data;
    int head = static_cast<int>(blockIdx.x);
    int row = static_cast<int>(blockIdx.y);
    int position = data.step->sequences[row].first_position;
    int draft_count = CHAINS ? data.step->sequences[row].draft_count : 0;
    int start_place = data.places[row].start;
    int own_place = data.places[row].own;
    int copy_place = find_copy();
    /* The first VALUE_SIZE threads each write a column of the result. */
    bool has_column = thread_index() < VALUE_SIZE;
    int column = head * VALUE_SIZE + thread_index();
    KeyPart state[PASSES];
    Channel channels[THREAD_CHANNELS];

    /* One token can reach only one of the copies' positions. */
    DEVICE int find_copy() const
    {
        int place = NO_PLACE;
#pragma unroll
        for (state_copy copy : data.places[row].copies)
            place = copy.position == position + 1 ? copy.place : place;
        return place;
    }

    DEVICE void fetch_state()
    {
        const float *old = head_state(data, start_place, head);
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            state[pass].load(row_of(old, pass), position > 0);
#pragma unroll
        for (int i = 0; i < THREAD_CHANNELS; i++)
            channels[i].start(data, i * THREADS + thread_index(), head, start_place, position);
    }

    /* Few blocks fit at once, and they all compute at about the same time. DRAM would idle then,
     * unless it had the states of later blocks to read. */
    DEVICE void prefetch_later_state() const
    {
        constexpr int LINE_FLOATS = LINE_BYTES / sizeof(float);
        if (ROWS_AHEAD == 0 || row + ROWS_AHEAD >= data.step->sequence_count)
            return;
        const float *later = head_state(data, data.places[row + ROWS_AHEAD].start, head);
        for (int first = thread_index() * LINE_FLOATS; first < HEAD_FLOATS;
             first += THREADS * LINE_FLOATS)
            prefetch_line(later + first);
    }

    DEVICE void fetch_inputs()
    {
#pragma unroll
        for (Channel &channel : channels)
            channel.inputs[TAPS - 1] =
                channel.exists() ? data.input[row * INPUT_PITCH + channel.column] : 0;
    }

    DEVICE void convolve()
    {
#pragma unroll
        for (const Channel &channel : channels)
            if (channel.exists())
                shared.convolved[0][channel.index] = channel.convolve();
    }

    DEVICE void find_channel_decays(const HeadTerms &terms) const
    {
        for (int at = thread_index(); at < (1 + draft_count) * KEY_SIZE; at += THREADS) {
            int draft = at / KEY_SIZE;
            float decay = terms.channel_decay(data, row + draft, head, at % KEY_SIZE);
            shared.convolved[draft][CHANNELS + at % KEY_SIZE] = decay;
            if (draft > 0)
                arguments.drafts[row + draft].heads[head].decays[at % KEY_SIZE] = decay;
        }
    }

    /* `kept` is null unless the row is a draft. */
    DEVICE void update(const float *convolved, TokenGates gates, HeadUpdate *kept)
    {
        if constexpr (BY_CHANNEL)
            decay_channels(state, convolved + CHANNELS);
        KeyPart key;
        key.load(convolved + KEY_SIZE);
        float key_scale = CORRECTS ? length_scale(key.dot(key), false) : 1;
        float decay = BY_CHANNEL ? 1 : fast_exp2(gates.log2_decay);
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            float value = convolved[2 * KEY_SIZE + value_of(pass)];
            float held = CORRECTS ? decay * key_scale * state[pass].dot(key) : 0;
            float amount = key_scale * gates.strength * (value - held);
            state[pass].decay_and_add(decay, key, amount);
            if (kept && thread_index() % ROW_LANES == 0)
                kept->amounts[value_of(pass)] = amount;
        }
        if (kept && thread_index() < ROW_LANES)
            key.store(kept->key);
        if (!BY_CHANNEL && kept && thread_index() == 0)
            kept->decays[0] = decay;
    }

    DEVICE void read_state(const float *convolved, float skip)
    {
        KeyPart query;
        query.load(convolved);
        float scale = CORRECTS ? length_scale(query.dot(query), true) : 1;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            shared.results[value_of(pass)] =
                scale * state[pass].dot(query) + skip * convolved[2 * KEY_SIZE + value_of(pass)];
    }

    DEVICE void store_state(int place) const
    {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            state[pass].store(row_of(head_state(data, place, head), pass));
    }

    /* Of the heads that share a query and a key, the first keeps those inputs. */
    DEVICE bool keeps(const Channel &channel) const
    {
        return channel.exists() && (channel.index >= 2 * KEY_SIZE || head % GROUP == 0);
    }

    DEVICE void store_inputs(int place) const
    {
#pragma unroll
        for (int i = 0; i < THREAD_CHANNELS; i++)
            if (keeps(channels[i]))
                channels[i].store(data, place, position, place != start_place);
    }

    DEVICE float fetch_gate(int draft) const
    {
        return NORM_SIZE > 0 && has_column ? *gates_at(arguments.gating, row + draft, column) : 0;
    }

    DEVICE void convolve_drafts(Channel channel) const
    {
        float later[CHAIN_ROWS];
#pragma unroll
        for (int draft = 1; draft < CHAIN_ROWS; draft++)
            later[draft] =
                data.input[(row + min(draft, draft_count)) * INPUT_PITCH + channel.column];
#pragma unroll
        for (int draft = 1; draft < CHAIN_ROWS; draft++) {
            if (draft > draft_count)
                break;
#pragma unroll
            for (int tap = 0; tap < TAPS; tap++)
                channel.inputs[tap] = tap + 1 < TAPS ? channel.inputs[tap + 1] : later[draft];
            shared.convolved[draft][channel.index] = channel.convolve();
            if (keeps(channel))
                arguments.drafts[row + draft].inputs[channel.column] = later[draft];
        }
    }

    /* The drafts take the state one after another, so they should not each wait for memory. */
    DEVICE void prepare_drafts(const HeadTerms &terms) const
    {
        if (thread_index() < draft_count)
            shared.token_gates[thread_index() + 1] =
                terms.gates(data, row + thread_index() + 1, head);
#pragma unroll
        for (const Channel &channel : channels)
            if (channel.exists())
                convolve_drafts(channel);
#pragma unroll
        for (int draft = 1; draft < CHAIN_ROWS; draft++)
            if (has_column)
                shared.output_gates[draft][thread_index()] = fetch_gate(min(draft, draft_count));
    }

    DEVICE void norm_within_head(float gate, float weight) const
    {
        float result = has_column ? shared.results[thread_index()] * factor_before_norm(gate) : 0;
        if constexpr (!CORRECTS) {
            if (has_column)
                shared.results[thread_index()] = result;
            sync_block();
        }
        float squares = 0;
#pragma unroll
        for (int i = 0; i < VALUE_SIZE; i += WARP)
            squares += shared.results[i + lane_index()] * shared.results[i + lane_index()];
        result *= inverse_rms(arguments.gating, squares) * weight * factor_after_norm(gate);
        if (has_column)
            arguments.output[row * WIDTH + column] = round_to_bf16(result);
    }

    DEVICE void norm_across_heads(float gate) const
    {
        constexpr int SIZE = SPANS_HEADS ? NORM_SIZE : VALUE_SIZE;
        constexpr int THREAD_RESULTS = (SIZE + THREADS - 1) / THREADS;
        int first = head * VALUE_SIZE / SIZE * SIZE;
        float weights[THREAD_RESULTS];
#pragma unroll
        for (int i = 0; i < THREAD_RESULTS; i++)
            weights[i] =
                *weights_at(arguments.gating, first + min(i * THREADS + thread_index(), SIZE - 1));
        float *unnormed = arguments.unnormed + row * WIDTH;
        if (has_column)
            unnormed[column] = shared.results[thread_index()] * factor_before_norm(gate);
        if (!is_last_block(arguments.counters + (row * WIDTH + first) / SIZE, SIZE / VALUE_SIZE,
                           shared.is_last))
            return;
        float results[THREAD_RESULTS];
#pragma unroll
        for (int i = 0; i < THREAD_RESULTS; i++)
            results[i] = unnormed[first + min(i * THREADS + thread_index(), SIZE - 1)];
        float squares = 0;
#pragma unroll
        for (int i = 0; i < SIZE; i += WARP)
            squares += unnormed[first + i + lane_index()] * unnormed[first + i + lane_index()];
        float scale = inverse_rms(arguments.gating, squares);
#pragma unroll
        for (int i = 0; i < THREAD_RESULTS; i++)
            if (i * THREADS + thread_index() < SIZE)
                arguments.output[row * WIDTH + first + i * THREADS + thread_index()] =
                    round_to_bf16(results[i] * scale * weights[i]);
    }

    DEVICE void write_output(const float *convolved, float skip, float gate, float weight)
    {
        read_state(convolved, CORRECTS ? 0 : skip);
        sync_block();
        if (SPANS_HEADS)
            norm_across_heads(gate);
        else if (NORM_SIZE > 0)
            norm_within_head(gate, weight);
        else if (has_column)
            arguments.output[row * WIDTH + column] = round_to_bf16(shared.results[thread_index()]);
    }

    DEVICE void take_draft(int draft, float skip, float weight)
    {
        row++;
        float gate = has_column ? shared.output_gates[draft][thread_index()] : 0;
        update(shared.convolved[draft], shared.token_gates[draft],
               &arguments.drafts[row].heads[head]);
        sync_block(); /* The results of the row before have been read. */
        write_output(shared.convolved[draft], skip, gate, weight);
    }
};

KERNEL(recur_decode, THREADS, (REGISTER_SHARE<THREADS, BLOCKS>), sizeof(Shared))
{
    const step_header *step = arguments.data.step;
    if (static_cast<int>(blockIdx.y) >= step->sequence_count ||
        (CHAINS && rows_of(step)[blockIdx.y].chain_row > 1)) {
        wait_for_inputs(arguments.clock);
        return;
    }
    Block block = {arguments, shared_as<Shared>()};
    bool is_gated = NORM_SIZE > 0 && block.has_column;
    block.fetch_state();
    HeadTerms terms = HeadTerms::of(arguments.data, block.head);
    float weight = is_gated && !SPANS_HEADS ? *weights_at(arguments.gating, block.column) : 0;

    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    block.fetch_inputs();
    block.prefetch_later_state();
    float gate = block.fetch_gate(0);
    TokenGates gates = terms.gates(arguments.data, block.row, block.head);
    block.convolve();
    block.store_inputs(block.own_place);
    if (block.copy_place != NO_PLACE)
        block.store_inputs(block.copy_place);
    if (block.draft_count > 0)
        block.prepare_drafts(terms);
    /* This variant has no registers to spare, so its gates wait where those of drafts do. */
    if constexpr (BY_CHANNEL) {
        block.find_channel_decays(terms);
        if (thread_index() == 0)
            block.shared.token_gates[0] = gates;
        if (block.has_column)
            block.shared.output_gates[0][thread_index()] = gate;
    }
    sync_block();
    block.update(block.shared.convolved[0], BY_CHANNEL ? block.shared.token_gates[0] : gates,
                 nullptr);
    block.store_state(block.own_place);
    if (block.copy_place != NO_PLACE)
        block.store_state(block.copy_place);
    if (BY_CHANNEL && block.has_column)
        gate = block.shared.output_gates[0][thread_index()];
    block.write_output(block.shared.convolved[0], terms.skip, gate, weight);
    for (int draft = 1; draft <= block.draft_count; draft++)
        block.take_draft(draft, terms.skip, weight);
}
