/* Takes a recurrent layer's states on through the drafts that stand.
 *
 * Computes  The updates that recur_decode.cu has kept, one after another, and their recent inputs.
 * Layout    See state_rows.cuh. The grid is (value head, row), and only a chain's first row works.
 * Bound by  Latency for few sequences, so the state is read before the wait; DRAM for many. */
#include "templates/recurrent/state_rows.cuh"

struct Arguments {
    u64 *clock;
    RecurrenceData data; /* It has only the step, the places and the states. */
    EARLY const DraftUpdate *drafts;
};

DEVICE void apply(const HeadUpdate &update, KeyPart (&state)[PASSES])
{
    if constexpr (BY_CHANNEL)
        decay_channels(state, update.decays);
    KeyPart key;
    key.load(update.key);
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++)
        state[pass].decay_and_add(BY_CHANNEL ? 1 : update.decays[0], key,
                                  update.amounts[value_of(pass)]);
}

KERNEL(recur_commit, THREADS, (REGISTER_SHARE<THREADS, 2>), 0)
{
    const RecurrenceData &data = arguments.data;
    int head = static_cast<int>(blockIdx.x);
    int row = static_cast<int>(blockIdx.y);
    int accepted = row < data.step->sequence_count ? data.step->sequences[row].draft_count : 0;
    if (accepted == 0) {
        wait_for_inputs(arguments.clock);
        record_time(arguments.clock + 1);
        return;
    }
    int place = data.places[row].own;
    float *stored = head_state(data, place, head);
    KeyPart state[PASSES];
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++)
        state[pass].load(row_of(stored, pass));
    for (int draft = 1; draft <= accepted; draft++)
        apply(arguments.drafts[row + draft].heads[head], state);

    wait_for_inputs(arguments.clock);
    let_next_launch_start();
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++)
        state[pass].store(row_of(stored, pass));
    int position = data.step->sequences[row].first_position;
    for (int column = head * THREADS + thread_index(); column < COLUMNS;
         column += VALUE_HEADS * THREADS)
        for (int draft = 1; draft <= accepted; draft++)
            recent_input(data, place, position + draft)[column] =
                arguments.drafts[row + draft].inputs[column];
    record_time(arguments.clock + 1);
}
