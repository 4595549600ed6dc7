#include "profile/aggregate/aggregate.h"

#include "base/text.h"
#include "profile/aggregate/runtime_hints.h"

enum {
    /* Leaves room for the process, the thread and "[truncated]". */
    FRAMES_MAX = PROFILE_DEPTH_MAX - 3,
    /* How many of a chain's outermost frames can belong to the C library's start-up code. */
    START_UP_FRAMES = 3,
    /* Past this depth, the room is left to real frames. */
    INLINED_DEPTH_MAX = 160,
};

/* The names of one sample's frames, the innermost first. */
struct chain {
    struct stack_aggregate *aggregate;
    const struct batch_process *process;
    uint32_t names[FRAMES_MAX];
    size_t count, kernel_count;
    bool truncated, full;
};

void aggregate_init(struct stack_aggregate *aggregate, size_t targets, const struct profile_options *options,
                    const struct memory_limits *limits, bool drops_idle)
{
    *aggregate = (struct stack_aggregate){.options = *options, .drops_idle = drops_idle};
    calltree_init(&aggregate->counter.tree, targets);
    aggregate->counter.limit_divisor = limits->table_divisor;
    frame_resolver_init(&aggregate->resolver, &aggregate->counter.tree, options, limits);
    aggregate->ledger.counter = &aggregate->counter;
}

void aggregate_deinit(struct stack_aggregate *aggregate)
{
    sleep_ledger_deinit(&aggregate->ledger);
    frame_resolver_deinit(&aggregate->resolver);
    page_cursor_deinit(&aggregate->cursor);
    calltree_deinit(&aggregate->counter.tree);
}

static const char *text_of(const struct chain *chain, size_t index)
{
    const struct calltree *tree = &chain->aggregate->counter.tree;
    return tree->names.items[calltree_function_of(tree, chain->names[index])].text;
}

static void add_kernel_frames(struct chain *chain, const struct sample_stack *stack)
{
    for (size_t i = 0; i < stack->kernel_count && chain->count < FRAMES_MAX; i++) {
        /* A return address points after its call, which may be the last instruction of its function. */
        chain->names[chain->count++] =
            frame_resolver_kernel_frame(&chain->aggregate->resolver, stack->kernel_chain[i] - (i > 0));
        /* Every sleep ends in the scheduler, and then in the code that traces it. */
        const char *text = text_of(chain, chain->count - 1);
        if (chain->aggregate->options.off_cpu &&
            (text_equal(text, "__schedule") || text_equal(text, "schedule")))
            chain->count = 0;
    }
    chain->kernel_count = chain->count;
}

/* Otherwise such a sleep would be put down to whichever function touched the memory. */
static void mark_wait_for_memory(struct chain *chain)
{
    const char *mark = NULL;
    for (size_t i = 0; i < chain->count && !mark; i++) {
        const char *text = text_of(chain, i);
        if (text_after(text, "try_to_free_") || strstr(text, "handle_over_high"))
            mark = FRAME_TEXT_RECLAIM;
        else if (text_ends_with(text, "page_fault") || text_equal(text, "handle_mm_fault"))
            mark = FRAME_TEXT_PAGE_FAULT;
    }
    if (mark && chain->count < FRAMES_MAX)
        chain->names[chain->count++] =
            calltree_name(&chain->aggregate->counter.tree, FRAME_NOTE, mark, 0, true);
    chain->kernel_count = chain->count;
}

/* The index of the frame with this name among the outermost ones, or `count`. */
static size_t find_near_start(const struct chain *chain, const char *name)
{
    for (size_t i = chain->count; i-- > chain->kernel_count && chain->count - i <= START_UP_FRAMES;)
        if (text_equal(text_of(chain, i), name))
            return i;
    return chain->count;
}

/* musl has no unwind data for the code that calls main, but nothing of interest is missing then. */
static bool has_reached_main(const struct chain *chain)
{
    return find_near_start(chain, "main") < chain->count;
}

static void mark_inferred(struct chain *chain)
{
    if (chain->count < FRAMES_MAX)
        chain->names[chain->count++] =
            calltree_name(&chain->aggregate->counter.tree, FRAME_NOTE, FRAME_TEXT_INFERRED, 0, true);
}

static struct unwind_code add_user_frame(void *context, uint64_t address, enum visit_purpose purpose)
{
    struct chain *chain = context;
    struct frame_resolver *resolver = &chain->aggregate->resolver;
    if (purpose == VISIT_TRIAL)
        return frame_resolver_try(resolver, chain->process, address);
    if (purpose == VISIT_INFERRED && has_reached_main(chain))
        return (struct unwind_code){0};
    if (purpose == VISIT_INFERRED)
        mark_inferred(chain);
    struct resolved_frame frame = frame_resolver_user_frame(resolver, chain->process, address);
    chain->full = frame.name && chain->count == FRAMES_MAX;
    if (!frame.name || chain->full)
        return (struct unwind_code){0};
    for (; frame.inlined && *frame.inlined && chain->count < INLINED_DEPTH_MAX; frame.inlined++)
        chain->names[chain->count++] = *frame.inlined;
    chain->names[chain->count++] = frame.name;
    bool ends = frame.code.rule->method == UNWIND_SEARCH && has_reached_main(chain) &&
                !text_equal(text_of(chain, chain->count - 1), "main");
    return ends ? (struct unwind_code){0} : frame.code;
}

static void follow_frame_pointers(struct chain *chain, const struct raw_sample *sample,
                                  const struct user_stack *user)
{
    size_t taken = 0;
    while (taken < user->chain_count &&
           add_user_frame(chain, user->chain[taken] - (taken > 0), VISIT_FRAME).rule)
        taken++;
    chain->truncated = chain->full || (taken == user->chain_count && sample->at_chain_limit);
    chain->aggregate->flaws.too_deep += chain->truncated;
    /*
     * A C library built without frame pointers calls main with garbage in the frame pointer register. That
     * often points into a table of functions, one of which then appears as the outermost caller.
     */
    size_t start = find_near_start(chain, "__libc_start_call_main");
    if (start + 1 < chain->count && !strstr(text_of(chain, start + 1), "__libc_start_main"))
        chain->count = start + 1;
}

static void unwind(struct chain *chain, const struct user_stack *user)
{
    const struct profile_options *options = &chain->aggregate->options;
    enum unwind_result result =
        unwind_stack(user, options->call_graph != CALL_GRAPH_DWARF, add_user_frame, chain);
    if (result == UNWIND_COMPLETE || has_reached_main(chain) || options->call_graph == CALL_GRAPH_FP)
        return;
    if (result == UNWIND_INFERRED_END) {
        mark_inferred(chain);
        return;
    }
    struct stack_aggregate *aggregate = chain->aggregate;
    chain->truncated = true;
    if (chain->full)
        aggregate->flaws.too_deep++;
    else if (result == UNWIND_PAST_COPY ||
             (result == UNWIND_MAYBE_PAST_COPY && user->size >= options->stack_size))
        aggregate->flaws.past_copy++;
    else if (result == UNWIND_OTHER_STACK)
        aggregate->flaws.other_stack++;
    else if (result == UNWIND_UNFOLLOWED)
        aggregate->flaws.unfollowed++;
}

/* An idle CPU handles device interrupts, and network traffic is then processed in its idle task. */
static bool does_deferred_work(const struct chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        if (strstr(text_of(chain, i), "softirq"))
            return true;
    return false;
}

static struct sleep_owner owner_of(struct stack_aggregate *aggregate, const struct raw_sample *sample)
{
    struct sleep_owner owner = {sample->targets, .name_count = 1};
    owner.names[0] = frame_resolver_intern(&aggregate->resolver, FRAME_PROCESS, sample->comm, 0);
    if (aggregate->options.per_thread)
        owner.names[owner.name_count++] =
            frame_resolver_intern(&aggregate->resolver, FRAME_THREAD, sample->thread_name, 0);
    return owner;
}

/* Returns the stack's node, or 0 if the sample is left out. */
static uint32_t count_sample(struct stack_aggregate *aggregate, const struct sample_batch *batch,
                             const struct raw_sample *sample, const struct sleep_owner *owner)
{
    struct sample_stack stack = batch_stack_of(batch, sample);
    struct chain chain = {aggregate, batch_process_of(batch, sample), .count = 0};
    add_kernel_frames(&chain, &stack);
    if (sample->idle_task && aggregate->drops_idle && !does_deferred_work(&chain))
        return 0;
    if (aggregate->options.off_cpu)
        mark_wait_for_memory(&chain);
    bool has_user_part = stack.user.chain_count || stack.user.registers;
    if (has_user_part && aggregate->options.call_graph == CALL_GRAPH_FP && stack.user.chain_count)
        follow_frame_pointers(&chain, sample, &stack.user);
    else if (has_user_part)
        unwind(&chain, &stack.user);
    if (chain.count < FRAMES_MAX && chain.count == (has_user_part ? chain.kernel_count : 0))
        chain.names[chain.count++] =
            frame_resolver_intern(&aggregate->resolver, FRAME_UNNAMED, "[unknown]", 0);

    uint32_t names[PROFILE_DEPTH_MAX];
    size_t count = owner->name_count;
    memcpy(names, owner->names, sizeof owner->names);
    if (chain.truncated)
        names[count++] = calltree_name(&aggregate->counter.tree, FRAME_NOTE, FRAME_TEXT_TRUNCATED, 0, true);
    while (chain.count)
        names[count++] = chain.names[--chain.count];
    return stack_counter_add(&aggregate->counter, &sample->targets, names, count, 1, sample->weight);
}

void aggregate_add(struct stack_aggregate *aggregate, const struct sample_batch *batch)
{
    frame_resolver_begin_batch(&aggregate->resolver, batch);
    VEC_EACH(sample, &batch->samples) {
        const struct sleeper *sleeper = sample->sleeper ? &batch->sleepers.items[sample->sleeper - 1] : NULL;
        struct sleep_owner owner = owner_of(aggregate, sample);
        bool has_stack = !sleeper || sleeper->state != SLEEPER_ENDED;
        uint32_t node = has_stack ? count_sample(aggregate, batch, sample, &owner) : 0;
        if (sleeper)
            sleep_ledger_add(&aggregate->ledger, sleeper, &owner, node);
    }
}

void aggregate_finish(struct stack_aggregate *aggregate)
{
    sleep_ledger_finish(&aggregate->ledger);
    if (aggregate->ledger.overflowed)
        notices_say(&aggregate->resolver.notes,
                    "there are too many threads, so the sleeps of some are left out");
    frame_resolver_finish(&aggregate->resolver, &aggregate->cursor.renamed);
    runtime_hints_for_interpreters(&aggregate->resolver.notes, &aggregate->counter.tree);
}
