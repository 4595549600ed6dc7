#include "count/service.h"

#include <errno.h>

#include "base/clock.h"
#include "count/counted_target.h"
#include "io/loop.h"
#include "wire/count_codec.h"

enum {
    SLICE_MS = 4,
    /* A watch is answered by then even if processes keep coming faster than they can be attached. */
    ATTACH_PATIENCE_MS = 5000,
};

/* One collector's watch. */
struct watcher {
    struct counting counting;
    struct target *targets;
    size_t target_count, next_target;
    uv_idle_t *slices; /* runs while there is attaching to do */
    uv_timer_t *timer; /* for attaching that is due later */

    bool selected, answered;
    struct call call;
    uint64_t called_ns;
    struct watch_reply reply;
};

struct collector {
    struct watcher *watcher; /* or NULL */
};

static void answer(struct watcher *watcher)
{
    for (size_t i = 0; i < watcher->target_count; i++)
        target_start(&watcher->targets[i]);
    byte_vec body = {0};
    count_encode_watch_reply(&watcher->reply, &body);
    watcher->answered = true;
    call_reply(watcher->call, &body);
    VEC_FREE(&body);
}

static void on_slice(uv_idle_t *idle);

static void want_slice(struct watcher *watcher)
{
    if (watcher->selected)
        uv_idle_start(watcher->slices, on_slice);
}

static void on_timer(uv_timer_t *timer)
{
    want_slice(timer->data);
}

static void on_slice(uv_idle_t *idle)
{
    struct watcher *watcher = idle->data;
    selection_sync(watcher->counting.selection);
    uint64_t now = clock_monotonic_ns(), due_ns = FAMILY_IDLE;
    /* Each goes first in turn, so that a large target does not hold up the others. */
    watcher->next_target++;
    for (size_t i = 0; i < watcher->target_count; i++) {
        struct target *target = &watcher->targets[(watcher->next_target + i) % watcher->target_count];
        uint64_t target_due_ns = target_work(target, now + SLICE_MS * NS_PER_MS);
        due_ns = MIN(due_ns, target_due_ns);
    }
    if (due_ns != 0)
        uv_idle_stop(idle);
    if (due_ns != 0 && due_ns != FAMILY_IDLE)
        loop_timer_start_within(watcher->timer, on_timer, quantity_rise(now, due_ns) / NS_PER_MS + 1);
    if (!watcher->answered && (due_ns != 0 || now > watcher->called_ns + ATTACH_PATIENCE_MS * NS_PER_MS))
        answer(watcher);
}

static void on_ready(void *context)
{
    struct watcher *watcher = context;
    watcher->selected = true;
    want_slice(watcher);
}

/* Any news of a target may leave it with something to attach. */
static struct target *stir(void *context, size_t index)
{
    struct watcher *watcher = context;
    want_slice(watcher);
    return &watcher->targets[index];
}

static void on_joined(void *context, size_t target, struct process *process, const struct process *parent)
{
    target_join(stir(context, target), process, parent);
}

static void on_left(void *context, size_t target, struct process *process)
{
    target_leave(stir(context, target), process);
}

static void on_detached(void *context, size_t target, struct process *process, bool surely)
{
    target_detach(stir(context, target), process, surely);
}

static void on_replaced(void *context, size_t target)
{
    target_replace(stir(context, target));
}

static void on_cpu_online(void *context, int cpu)
{
    struct watcher *watcher = context;
    for (size_t i = 0; i < watcher->target_count; i++)
        target_cpu_online(&watcher->targets[i], cpu);
}

static void on_overrun(void *context)
{
    struct watcher *watcher = context;
    for (size_t i = 0; i < watcher->target_count; i++)
        target_overrun(&watcher->targets[i]);
}

static const struct selection_listener listener = {on_ready,    on_joined,     on_left,   on_detached,
                                                   on_replaced, on_cpu_online, on_overrun};

static void watcher_destroy(struct watcher *watcher)
{
    if (!watcher)
        return;
    loop_handle_destroy(watcher->slices);
    loop_handle_destroy(watcher->timer);
    for (size_t i = 0; i < watcher->target_count; i++)
        target_deinit(&watcher->targets[i]);
    free(watcher->targets);
    selection_destroy(watcher->counting.selection);
    plan_deinit(&watcher->counting.plan);
    VEC_FREE(&watcher->reply.events);
    free(watcher);
}

static struct watcher *watcher_create(struct call call, const struct watch *watch, struct error *error)
{
    uv_loop_t *loop = peer_loop(call.peer);
    struct watcher *watcher = NEW(struct watcher);
    *watcher = (struct watcher){.call = call, .called_ns = clock_monotonic_ns()};
    struct counting *counting = &watcher->counting;
    counting->per_process = watch->per_process;
    counting->room_for_rows = rows_limit(watch->events.count);
    plan_init(&counting->plan, watch, &watcher->reply);
    if (watch->no_inherit && !counting->plan.can_exclude_children)
        error_format(error, 0, "--no-inherit needs Linux 5.13 or later in the guest");
    else
        counting->selection =
            selection_create(loop, watch, !counting->plan.can_exclude_children, &listener, watcher, error);
    if (!counting->selection) {
        watcher_destroy(watcher);
        return NULL;
    }
    watcher->reply.time_ns = clock_monotonic_ns();
    watcher->timer = loop_timer_create(loop, watcher);
    watcher->slices = loop_idle_create(loop, watcher);
    watcher->target_count = selection_target_count(counting->selection);
    watcher->targets = memory_allocate(MAX(watcher->target_count, 1), sizeof *watcher->targets);
    for (size_t i = 0; i < watcher->target_count; i++)
        target_init(&watcher->targets[i], counting, i);
    return watcher;
}

static void handle_watch(void *state, struct call call, struct wire_bytes request)
{
    struct collector *collector = state;
    if (collector->watcher && !collector->watcher->answered)
        call_decline(collector->watcher->call, "a later watch has replaced this one");
    watcher_destroy(collector->watcher);
    collector->watcher = NULL;

    struct watch watch = {0};
    struct error error;
    bool decoded = count_decode_watch(request, &watch, &error) == 0;
    if (decoded)
        collector->watcher = watcher_create(call, &watch, &error);
    if (!decoded && error.code != ENOTSUP)
        call_reject(call, &error);
    else if (!collector->watcher)
        call_decline(call, error.text);
    watch_deinit(&watch);
}

static void handle_read(void *state, struct call call, struct wire_bytes request)
{
    (void)request;
    struct watcher *watcher = ((struct collector *)state)->watcher;
    if (!watcher || !watcher->answered) {
        call_decline(call, "nothing is being watched yet");
        return;
    }
    struct selection *selection = watcher->counting.selection;
    selection_sync(selection);
    struct guest_reading reading = {.time_ns = clock_monotonic_ns()};
    for (size_t i = 0; i < watcher->target_count; i++)
        if (!selection_target(selection, i)->vacant)
            target_read(&watcher->targets[i], VEC_ADD(&reading.targets));
    byte_vec body = {0};
    count_encode_reading(&reading, &body);
    call_reply(call, &body);
    VEC_FREE(&body);
    guest_reading_deinit(&reading);

    /* Just after a reading, a name can lose its place of --top and leave no count unreported. */
    selection_refresh(selection);
    want_slice(watcher);
}

static void *open_collector(void *shared, struct peer *peer)
{
    (void)shared, (void)peer;
    return NEW(struct collector);
}

static void close_collector(void *state)
{
    struct collector *collector = state;
    watcher_destroy(collector->watcher);
    free(collector);
}

static const struct method methods[] = {{METHOD_WATCH, handle_watch}, {METHOD_READ, handle_read}, {0}};

const struct service count_service = {
    .methods = methods, .peer_open = open_collector, .peer_close = close_collector};

struct selection *count_selection(const struct peer *peer)
{
    const struct collector *collector = peer_service_state(peer, &count_service);
    return collector && collector->watcher ? collector->watcher->counting.selection : NULL;
}
