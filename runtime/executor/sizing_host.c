/* Decides whether weights lie in the host's memory, and which. sizing.c then divides the card. */
#include "runtime/base/units.h"
#include "runtime/executor/sizing.h"

/* Slots make decoding fast. So of the card's spare memory, everything else gets one part in so
 * many: the first number that leaves it a useful context. */
static const uint64_t SPARE_PARTS[] = {6, 3, 1};

static bool has_movable_experts(const plan_file *plan)
{
    for (const plan_file *part = plan; part; part = part->next)
        if (hosting_experts(part, (hosting_sizes){1}) > 0)
            return true;
    return false;
}

static uint64_t host_bytes(const plan_file *plan, const sizing_wishes *wishes,
                           hosting_sizes hosting)
{
    return hosting_host_bytes(plan,
                              &(engine_sizes){.overhead = wishes->overhead, .hosting = hosting});
}

/* With as few slots as are of any use. */
static hosting_sizes with_experts(const plan_file *plan, const sizing_wishes *wishes,
                                  uint32_t experts)
{
    uint32_t slots = plan->model->experts_per_token;
    return (hosting_sizes){
        experts, wishes->expert_slots ? MOEC_MIN(slots, wishes->expert_slots) : slots, true};
}

/* A cache is better than experts that stay on the card, so the host takes all that it can. Tables
 * come first, since they lose nothing there. */
static hosting_sizes fill_host(const plan_file *plan, const sizing_wishes *wishes)
{
    uint64_t limit = MOEC_MIN(wishes->host_memory, wishes->host.available_bytes);
    hosting_sizes hosting = with_experts(plan, wishes, 0);
    hosting.has_tables = host_bytes(plan, wishes, hosting) <= limit;
    hosting.experts = plan->model->experts;
    while (hosting.experts > 0 && host_bytes(plan, wishes, hosting) > limit)
        hosting.experts--;
    return hosting;
}

/* Says whether there are then as many as could be used. */
static bool grow_slots(const plan_file *plan, const sizing_wishes *wishes, engine_sizes *sizes)
{
    uint64_t experts = 0;
    for (const plan_file *part = plan; part; part = part->next)
        experts = MOEC_MAX(experts, hosting_experts(part, sizes->hosting));
    uint32_t most = (uint32_t)MOEC_MIN(experts, HOSTING_MOST_SLOTS);
    most = wishes->expert_slots ? MOEC_MIN(most, wishes->expert_slots) : most;
    uint32_t useful = most;
    uint32_t fitting = MOEC_MIN(sizes->hosting.slots, most);
    while (fitting < most) {
        sizes->hosting.slots = most - (most - fitting) / 2;
        if (sizing_total_bytes(plan, sizes) <= wishes->memory)
            fitting = sizes->hosting.slots;
        else
            most = sizes->hosting.slots - 1;
    }
    sizes->hosting.slots = fitting;
    return fitting == useful;
}

static uint32_t useful_context(const plan_file *plan, const sizing_wishes *wishes)
{
    uint32_t useful = MOEC_MIN(plan->model->max_context, SIZING_USEFUL_CONTEXT);
    return wishes->cache_tokens ? (uint32_t)MOEC_MIN(useful, wishes->cache_tokens) : useful;
}

static bool has_useful_context(const plan_file *plan, const sizing_wishes *wishes,
                               const engine_sizes *sizes)
{
    return wishes->context > 0 || sizes->context >= useful_context(plan, wishes);
}

/* Slots are worth more than the sketch of the head. They are worth more than a draft model too,
 * whose rejected tokens would bring in experts for nothing. */
static sizing_wishes hosted_wishes(const sizing_wishes *wishes, hosting_sizes hosting)
{
    sizing_wishes hosted = *wishes;
    hosted.hosting = hosting;
    hosted.for_sketch = false;
    hosted.takes_draft_model &= wishes->draft_tokens > 0;
    return hosted;
}

static uint64_t least_card_bytes(const plan_file *plan, const sizing_wishes *wishes,
                                 hosting_sizes hosting)
{
    sizing_wishes hosted = hosted_wishes(wishes, hosting);
    engine_sizes least = sizing_least(plan, &hosted);
    return sizing_total_bytes(plan, &least);
}

static moec_status choose_hosted(const plan_file *plan, const sizing_wishes *wishes,
                                 engine_sizes *out_sizes, moec_error *err)
{
    sizing_wishes hosted = hosted_wishes(wishes, fill_host(plan, wishes));
    uint64_t least = MOEC_MIN(least_card_bytes(plan, wishes, hosted.hosting), wishes->memory);
    moec_status status = MOEC_OK;
    for (size_t index = 0; index < MOEC_COUNT(SPARE_PARTS); index++) {
        hosted.memory = least + (wishes->memory - least) / SPARE_PARTS[index];
        status = sizing_choose_for_card(plan, &hosted, out_sizes, err);
        if (status == MOEC_OK && has_useful_context(plan, wishes, out_sizes))
            break;
    }
    if (status == MOEC_NO_MEMORY)
        moec_error_prefix(err, "with %s in the host's memory",
                          size_in_words(host_bytes(plan, wishes, hosted.hosting)).text);
    if (status != MOEC_OK || !grow_slots(plan, wishes, out_sizes))
        return status;
    /* What the slots have left goes back to everything else. */
    hosted = hosted_wishes(wishes, out_sizes->hosting);
    return sizing_choose_for_card(plan, &hosted, out_sizes, err);
}

/* A model that only just misses the card is quickest with all of its experts there. */
static bool fits_without_tables(const plan_file *plan, const sizing_wishes *wishes,
                                engine_sizes *out_sizes)
{
    sizing_wishes lighter = *wishes;
    lighter.hosting = (hosting_sizes){.has_tables = fill_host(plan, wishes).has_tables};
    moec_error unused;
    return sizing_choose_for_card(plan, &lighter, out_sizes, &unused) == MOEC_OK &&
           has_useful_context(plan, wishes, out_sizes);
}

/* Gives the least host memory with which the wishes fit the card, or 0 if none would do. */
static uint64_t least_host_bytes(const plan_file *plan, const sizing_wishes *wishes)
{
    for (uint32_t experts = 0; experts <= plan->model->experts; experts++) {
        hosting_sizes hosting = with_experts(plan, wishes, experts);
        if (least_card_bytes(plan, wishes, hosting) <= wishes->memory)
            return host_bytes(plan, wishes, hosting);
    }
    return 0;
}

/* The amount for a useful context, unless only a shorter one can be had. */
static uint64_t advisable_host_bytes(const plan_file *plan, const sizing_wishes *wishes)
{
    sizing_wishes useful = *wishes;
    if (useful.context == 0)
        useful.context = useful_context(plan, wishes);
    uint64_t needed = least_host_bytes(plan, &useful);
    return needed > 0 && needed <= wishes->host.available_bytes ? needed
                                                                : least_host_bytes(plan, wishes);
}

/* Adds to a refusal what the host's memory could do about it. */
static void advise(const plan_file *plan, const sizing_wishes *wishes, moec_error *err)
{
    moec_error cause = *err;
    uint64_t needed = advisable_host_bytes(plan, wishes);
    if (plan->model->moe_layers > 0 && !has_movable_experts(plan))
        moec_error_set(err,
                       "%s; --host-memory can keep experts in the host's memory, but an older moec "
                       "wrote this plan, so compile it again",
                       cause.message);
    else if (needed > wishes->host.available_bytes)
        moec_error_set(err,
                       "%s; with --host-memory it would need %s of the host's memory, which has "
                       "only %s to spare",
                       cause.message, need_in_words(needed).text,
                       size_in_words(wishes->host.available_bytes).text);
    else if (needed > 0)
        moec_error_set(err,
                       "%s; --host-memory auto would work, with at least %s of the host's memory",
                       cause.message, need_in_words(needed).text);
}

static moec_status check_slots(const plan_file *plan, const sizing_wishes *wishes, moec_error *err)
{
    if (wishes->host_memory == 0)
        return moec_fail(err, MOEC_BAD_ARGUMENT, "--expert-slots needs --host-memory");
    if (wishes->host.is_apart && plan->model->moe_layers > 0 && !has_movable_experts(plan))
        return moec_fail(err, MOEC_UNSUPPORTED,
                         "this plan cannot keep experts in the host's memory: an older moec wrote "
                         "it, so compile it again");
    return MOEC_OK;
}

moec_status sizing_choose(const plan_file *plan, const sizing_wishes *wishes,
                          engine_sizes *out_sizes, moec_error *err)
{
    if (wishes->expert_slots > 0)
        MOEC_TRY(check_slots(plan, wishes, err));
    moec_status status = sizing_choose_for_card(plan, wishes, out_sizes, err);
    if (!wishes->host.is_apart || (status != MOEC_OK && status != MOEC_NO_MEMORY))
        return status;
    bool insists = wishes->expert_slots > 0 && has_movable_experts(plan);
    if (status == MOEC_OK && has_useful_context(plan, wishes, out_sizes) && !insists)
        return MOEC_OK;
    if (wishes->host_memory > 0 && host_bytes(plan, wishes, fill_host(plan, wishes)) > 0)
        status = !insists && fits_without_tables(plan, wishes, out_sizes)
                     ? MOEC_OK
                     : choose_hosted(plan, wishes, out_sizes, err);
    if (status == MOEC_NO_MEMORY)
        advise(plan, wishes, err);
    return status;
}
