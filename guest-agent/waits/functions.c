#include "waits/functions.h"

#include "base/clock.h"
#include "base/text.h"
#include "profile/aggregate/frame_resolver.h"
#include "profile/process_maps.h"
#include "stacks/runtime_frames.h"
#include "system/available_memory.h"

/* Nothing reports a process's new mappings, so they are read again after this long. */
#define MAPS_FRESH_NS (3 * NS_PER_SECOND)

enum {
    FRAMES_WALKED = 48,
    FUNCTIONS_KEPT = 12,
    RECENT_STACKS = 48,
    COMMON_PERCENT = 40,
};

/* The application's functions in one stack, the innermost first. */
struct short_stack {
    char comm[COMM_SIZE];
    uint32_t names[FUNCTIONS_KEPT];
    size_t count;
};

struct function_namer {
    struct calltree tree;
    struct frame_resolver resolver;
    struct maps_table maps;
    uint64_t maps_read_ns;
    struct sample_batch batch;
    struct short_stack recent[RECENT_STACKS];
    size_t next_recent;
};

struct walk {
    struct function_namer *namer;
    struct short_stack stack;
    size_t frames;
    bool is_running;
};

static void ignore_note(void *context, const char *text)
{
    (void)context, (void)text;
}

struct function_namer *function_namer_create(void)
{
    struct memory_limits limits;
    if (memory_limits_choose(&limits, available_memory() / 2, NULL) < 0)
        return NULL;
    struct function_namer *namer = NEW(struct function_namer);
    calltree_init(&namer->tree, 1);
    frame_resolver_init(&namer->resolver, &namer->tree, &(struct profile_options){0}, &limits);
    namer->resolver.notes.deliver = ignore_note;
    maps_table_init(&namer->maps, false, NULL, limits.table_divisor);
    return namer;
}

void function_namer_destroy(struct function_namer *namer)
{
    if (!namer)
        return;
    frame_resolver_deinit(&namer->resolver);
    calltree_deinit(&namer->tree);
    batch_deinit(&namer->batch);
    maps_table_deinit(&namer->maps);
    free(namer);
}

static struct unwind_code visit(void *context, uint64_t address, enum visit_purpose purpose)
{
    struct walk *walk = context;
    struct function_namer *namer = walk->namer;
    if (purpose == VISIT_TRIAL)
        return frame_resolver_try(&namer->resolver, namer->batch.processes.items, address);
    struct resolved_frame frame =
        frame_resolver_user_frame(&namer->resolver, namer->batch.processes.items, address);
    const struct frame_name *name = &namer->tree.names.items[frame.name];
    if (frame.name && (name->kind == FRAME_USER || name->kind == FRAME_JIT) &&
        !frame_is_of_runtime(name->text, namer->tree.names.items[name->file].text))
        walk->stack.names[walk->stack.count++] = frame.name;
    bool has_enough = walk->stack.count == (walk->is_running ? FUNCTIONS_KEPT : 2);
    return has_enough || ++walk->frames == FRAMES_WALKED ? (struct unwind_code){0} : frame.code;
}

static bool is_common(const struct function_namer *namer, const char *comm, uint32_t name)
{
    size_t stacks = 0, with_name = 0;
    for (const struct short_stack *stack = namer->recent; stack < namer->recent + RECENT_STACKS; stack++) {
        if (!text_equal(stack->comm, comm))
            continue;
        size_t place = 0;
        while (place < stack->count && stack->names[place] != name)
            place++;
        stacks++;
        with_name += place < stack->count;
    }
    return 100 * with_name >= COMMON_PERCENT * stacks;
}

static void begin_batch(struct function_namer *namer, pid_t pid)
{
    uint64_t now_ns = clock_monotonic_ns();
    if (now_ns > namer->maps_read_ns + MAPS_FRESH_NS) {
        namer->maps_read_ns = now_ns;
        maps_table_forget_processes(&namer->maps);
    }
    batch_reuse(&namer->batch, namer->batch.number + 1);
    struct process_maps *maps = maps_table_read_now(&namer->maps, pid);
    if (maps)
        maps_table_copy_to_batch(&namer->maps, maps, &namer->batch);
    else
        VEC_ADD(&namer->batch.processes);
    namer->resolver.batch = &namer->batch;
}

void function_namer_find(struct function_namer *namer, const struct wait_thread *thread,
                         const struct user_stack *stack, bool is_running, struct function_names *names)
{
    struct walk walk = {namer, .is_running = is_running};
    TEXT_FORMAT(walk.stack.comm, "%.15s", thread->comm);
    begin_batch(namer, (pid_t)thread->pid);
    unwind_stack(stack, true, visit, &walk);
    size_t first = 0;
    if (is_running) {
        namer->recent[namer->next_recent++ % RECENT_STACKS] = walk.stack;
        while (first < walk.stack.count && !is_common(namer, walk.stack.comm, walk.stack.names[first]))
            first++;
    }
    char *texts[] = {names->function, names->caller};
    for (size_t i = 0; i < ARRAY_COUNT(texts); i++)
        text_abridge(texts[i], ROW_NAME_SIZE,
                     first + i < walk.stack.count ? namer->tree.names.items[walk.stack.names[first + i]].text
                                                  : "");
}
