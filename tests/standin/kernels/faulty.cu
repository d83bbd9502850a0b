/* A sound kernel, and one mistake for each variant. test_standin.c lists them in the same order.
 *
 * Computes  In each launch, every block reverses its row through shared memory and adds 1, and the
 *           last block adds up the first word of each row.
 * Layout    words: the rows before and after each of three launches, a counter, the total, and for
 *           each launch and block a count for the next launch. */
#include "templates/common/kernel.cuh"
#include "templates/ptx/barrier.cuh"

enum Variant : u32 {
    SOUND,
    NO_BARRIER_BEFORE_READING,
    NO_BARRIER_BEFORE_OVERWRITING,
    NO_WAIT_FOR_COPY,
    WAIT_FOR_TOO_FEW_COPIES,
    DIFFERENT_VALUES_TO_ONE_WORD,
    PAST_GLOBAL_MEMORY,
    PAST_SHARED_MEMORY,
    MISALIGNED,
    SHUFFLE_IN_A_BRANCH,
    ARRIVAL_WITHOUT_BARRIER,
    READ_OF_ANOTHER_BLOCK,
    WRITE_BEFORE_WAIT,
    READ_BEFORE_WAIT,
    READ_TWO_BACK_AFTER_EARLY_START,
    NEVER_WAITS,
    WIDE_SHIFT,
    NO_WAIT_FOR_PHASE,
    TOO_FEW_ARRIVALS,
    FOLLOWS_ANOTHER_BLOCK,
    COUNT_WITHOUT_BARRIER,
    WAIT_FOR_TOO_LOW_A_COUNT,
    UNWRITTEN_SHARED_MEMORY,
};

constexpr int THREADS = 64;

struct Arguments {
    u32 *words;
    Variant variant;
    u32 launch;
};

struct Shared {
    alignas(16) u32 row[THREADS];
    u32 flag;
    bool is_last;
    Barrier added;
};

DEVICE u32 *count_of(const Arguments &arguments, u32 launch, u32 block)
{
    return arguments.words + 4 * gridDim.x * THREADS + 2 + launch * gridDim.x + block;
}

/* Reads a word of the block's row as soon as the previous launch has counted that row. */
DEVICE void follow(const Arguments &arguments, const u32 *input)
{
    Variant variant = arguments.variant;
    u32 block = (blockIdx.x + (variant == FOLLOWS_ANOTHER_BLOCK)) % gridDim.x;
    wait_for_count(count_of(arguments, arguments.launch - 1, block),
                   variant == WAIT_FOR_TOO_LOW_A_COUNT ? 0 : 1);
    shared_as<Shared>().flag = input[THREADS - 1];
}

DEVICE void before_wait(const Arguments &arguments, const u32 *input, u32 *output)
{
    Variant variant = arguments.variant;
    if (variant == READ_TWO_BACK_AFTER_EARLY_START)
        let_next_launch_start();
    if (variant == WRITE_BEFORE_WAIT)
        output[thread_index()] = 0;
    if (variant == READ_BEFORE_WAIT)
        shared_as<Shared>().flag = input[0];
    if (arguments.launch == 1 && thread_index() == 0)
        follow(arguments, input);
    /* Sound, as long as every launch waits before it lets the next one start. */
    if (arguments.launch == 2)
        shared_as<Shared>().flag = *(input - gridDim.x * THREADS);
}

DEVICE void reverse_row(Variant variant, const u32 *input, u32 *output)
{
    Shared &shared = shared_as<Shared>();
    int thread = thread_index();
    if (thread % 4 == 0)
        copy_async(&shared.row[thread], &input[thread]);
    commit_copies();
    if (variant == WAIT_FOR_TOO_FEW_COPIES)
        wait_for_copies<1>();
    else if (variant != NO_WAIT_FOR_COPY)
        wait_for_copies<0>();
    if (thread == 0)
        start_barrier(shared.added, THREADS / WARP + (variant == TOO_FEW_ARRIVALS));
    sync_block();
    shared.row[thread]++;
    if (variant != NO_BARRIER_BEFORE_READING)
        arrive(shared.added);
    if (variant != NO_BARRIER_BEFORE_READING && variant != NO_WAIT_FOR_PHASE)
        wait_for_phase(shared.added, 0);
    output[thread] = shared.row[THREADS - 1 - thread];
    if (variant == NO_BARRIER_BEFORE_OVERWRITING && thread == 0)
        shared.row[0] = 0;
}

DEVICE void slip(Variant variant, u32 *output)
{
    Shared &shared = shared_as<Shared>();
    int thread = thread_index();
    if (variant == DIFFERENT_VALUES_TO_ONE_WORD)
        shared.flag = thread;
    if (variant == PAST_GLOBAL_MEMORY)
        output[thread + 100000] = 0;
    if (variant == PAST_SHARED_MEMORY && thread == 0)
        static_cast<u32 *>(shared_memory())[sizeof(Shared) / sizeof(u32)] = 0;
    if (variant == MISALIGNED && thread == 0)
        output[0] = reinterpret_cast<const Words *>(output + 2)->word[0];
    if (variant == SHUFFLE_IN_A_BRANCH && thread % 2 == 0)
        output[thread] = shuffle(0, 0);
    if (variant == WIDE_SHIFT)
        output[thread] = 1U << thread;
    if (variant == UNWRITTEN_SHARED_MEMORY)
        output[thread] = shared.flag;
}

KERNEL(faulty, THREADS, 128, sizeof(Shared))
{
    Variant variant = arguments.variant;
    u32 stage_words = gridDim.x * THREADS;
    const u32 *input = arguments.words + arguments.launch * stage_words + blockIdx.x * THREADS;
    u32 *outputs = arguments.words + (arguments.launch + 1) * stage_words;
    u32 *counter = arguments.words + 4 * stage_words;
    if (variant == NEVER_WAITS)
        return;
    before_wait(arguments, input, outputs + blockIdx.x * THREADS);
    wait_for_previous_launch();
    let_next_launch_start();
    reverse_row(variant, input, outputs + blockIdx.x * THREADS);
    slip(variant, outputs + blockIdx.x * THREADS);

    u32 *count = count_of(arguments, arguments.launch, blockIdx.x);
    if (variant == COUNT_WITHOUT_BARRIER && thread_index() == 0)
        count_for_next_launch(count);
    bool adds = variant == READ_OF_ANOTHER_BLOCK;
    if (variant == ARRIVAL_WITHOUT_BARRIER)
        adds = thread_index() == 1 && count_arrival(counter) == gridDim.x - 1;
    else if (!adds)
        adds = is_last_block(counter, static_cast<int>(gridDim.x), shared_as<Shared>().is_last);
    if (variant != COUNT_WITHOUT_BARRIER && thread_index() == 0)
        count_for_next_launch(count);
    if (adds && thread_index() == 1) {
        u32 total = 0;
        for (u32 block = 0; block < gridDim.x; block++)
            total += block == blockIdx.x && variant != SOUND ? 0 : outputs[block * THREADS];
        counter[1] = total;
    }
}
