#include "views/prometheus/metrics.h"

#include "base/text.h"

static void targets_deinit(struct vm_metrics *vm)
{
    VEC_EACH(target, &vm->targets)
        VEC_FREE(&target->events);
    VEC_FREE(&vm->targets);
}

static void vm_destroy(struct vm_metrics *vm)
{
    targets_deinit(vm);
    VEC_FREE(&vm->events);
    VEC_FREE(&vm->vcpus);
    for (size_t i = 0; i < HOST_LIST_COUNT; i++)
        list_metrics_deinit(&vm->lists[i]);
    list_metrics_deinit(&vm->details);
    exit_reasons_deinit(&vm->reasons);
    free(vm);
}

void metrics_deinit(struct metrics *metrics)
{
    VEC_EACH(vm, &metrics->vms)
        vm_destroy(*vm);
    VEC_FREE(&metrics->vms);
}

int metrics_check_watch(const struct watch *watch, struct error *error)
{
    VEC_EACH(selector, &watch->selectors)
        if (selector->kind == TARGET_TOP)
            return error_set(error, "--top is not for serve: guests would choose the labels, and make series "
                                    "without end. Name the targets");
    VEC_EACH(event, &watch->events)
        if (event_name_is_pattern(event->name) && !text_after(event->name, EVENT_TOPDOWN))
            return error_set(error,
                             "%s is not for serve: guests would choose the labels. Name the tracepoints",
                             event->name);
    if (watch->per_process || watch->per_thread)
        return error_set(error, "%s is not for serve, whose series have no pid labels",
                         watch->per_process ? "--per-process" : "--per-thread");
    if (watch->selectors.count * watch->events.count > METRICS_TARGET_EVENTS_MAX)
        return error_set(error,
                         "%zu targets with %zu events each make too many series; targets times events may be "
                         "%d in one VM",
                         watch->selectors.count, watch->events.count, METRICS_TARGET_EVENTS_MAX);
    return 0;
}

/* The index of the first VM whose id sorts after `id`. */
static size_t position_after(const struct metrics *metrics, const char *id)
{
    size_t low = 0, high = metrics->vms.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(metrics->vms.items[middle]->vm.id, id) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static int compare_id(const void *id, const void *vm)
{
    return strcmp(id, (*(struct vm_metrics *const *)vm)->vm.id);
}

static struct vm_metrics *find_vm(const struct metrics *metrics, const char *id)
{
    if (metrics->vms.count == 0)
        return NULL;
    struct vm_metrics **found =
        bsearch(id, metrics->vms.items, metrics->vms.count, sizeof *found, compare_id);
    return found ? *found : NULL;
}

const struct vm_metrics *metrics_vm_after(const struct metrics *metrics, const char *id)
{
    size_t index = position_after(metrics, id);
    return index < metrics->vms.count ? metrics->vms.items[index] : NULL;
}

static struct target_metrics *find_target(const struct vm_metrics *vm, const char *name)
{
    VEC_EACH(target, &vm->targets)
        if (text_equal(target->name, name))
            return target;
    return NULL;
}

static struct event_metrics new_event(const char *name)
{
    struct event_metrics event = {.total = UNMEASURED, .status = EVENT_NOT_COUNTED};
    TEXT_COPY(event.name, name);
    return event;
}

static struct event_metrics carried_event(const struct target_metrics *old, const char *name)
{
    if (old)
        VEC_EACH(event, &old->events)
            if (text_equal(event->name, name))
                return *event;
    return new_event(name);
}

static void add_if_topdown(struct target_metrics *target, const struct event_metrics *event)
{
    VEC_EACH(known, &target->events)
        if (text_equal(known->name, event->name))
            return;
    if (event_name_matches(target->topdown, event->name))
        VEC_PUSH(&target->events, *event);
}

static void clear_totals(uint64_t figures[FIGURE_COUNT], uint64_t delays[CAUSE_COUNT])
{
    for (size_t id = 0; id < FIGURE_COUNT; id++)
        figures[id] = UNMEASURED;
    for (size_t id = 0; id < CAUSE_COUNT; id++)
        delays[id] = UNMEASURED;
}

/* Which events top-down takes is known only from a guest's first reading. */
static void follow_events(struct target_metrics *target, const struct target_metrics *old,
                          const struct watch *watch)
{
    target->topdown[0] = '\0';
    VEC_EACH(event, &watch->events) {
        char key[EVENT_NAME_SIZE];
        event_name_key(event->name, key);
        if (text_after(event->name, EVENT_TOPDOWN))
            TEXT_COPY(target->topdown, event->name);
        else
            VEC_PUSH(&target->events, carried_event(old, key));
    }
    for (size_t i = 0; old && i < old->events.count; i++)
        add_if_topdown(target, &old->events.items[i]);
}

static void follow_watch(struct vm_metrics *vm, const struct watch *watch)
{
    struct vm_metrics before = {.targets = vm->targets};
    memset(&vm->targets, 0, sizeof vm->targets);
    VEC_EACH(selector, &watch->selectors) {
        const struct target_metrics *old = find_target(&before, selector->name);
        struct target_metrics *target = VEC_ADD(&vm->targets);
        if (old) {
            *target = *old;
            memset(&target->events, 0, sizeof target->events);
        } else {
            TEXT_COPY(target->name, selector->name);
            target->watched_ns = target->exits = UNMEASURED;
            clear_totals(target->figures, target->delays);
        }
        follow_events(target, old, watch);
    }
    targets_deinit(&before);
}

void metrics_rewatch(struct metrics *metrics)
{
    VEC_EACH(vm, &metrics->vms)
        follow_watch(*vm, metrics->watch_for(metrics->context, &(*vm)->vm));
}

static struct vm_metrics *add_vm(struct metrics *metrics, const struct vm_identity *identity)
{
    struct vm_metrics *vm = NEW(struct vm_metrics);
    vm->vm = *identity;
    clear_totals(vm->figures, vm->delays);
    follow_watch(vm, metrics->watch_for(metrics->context, identity));

    size_t index = position_after(metrics, identity->id);
    VEC_PUSH(&metrics->vms, vm);
    struct vm_metrics **place = metrics->vms.items + index;
    memmove(place + 1, place, (metrics->vms.count - 1 - index) * sizeof *place);
    *place = vm;
    return vm;
}

void metrics_take_sample(struct metrics *metrics, const struct sample *sample)
{
    metrics->sample_wall_ns = sample->wall_ns;
    VEC_EACH(vm, &metrics->vms)
        (*vm)->present = false;
    for (size_t i = 0; i < sample->vms.count; i++) {
        const struct vm_sample *seen = &sample->vms.items[i];
        struct vm_metrics *vm = find_vm(metrics, seen->vm.id);
        if (!vm)
            vm = add_vm(metrics, &seen->vm);
        /* A VM that was started again may have another name, and with it other targets. */
        if (vm->vm.pid != seen->vm.pid)
            follow_watch(vm, metrics->watch_for(metrics->context, &seen->vm));
        vm->vm = seen->vm;
        vm->present = true;
        vm->agent = seen->agent;
        vm->vpmu = seen->vpmu.status;
    }
    for (size_t i = metrics->vms.count; i-- > 0;) {
        if (!metrics->vms.items[i]->present) {
            vm_destroy(metrics->vms.items[i]);
            VEC_REMOVE(&metrics->vms, i);
        }
    }
}

static void add_to(uint64_t *total, uint64_t rise)
{
    *total = quantity_add(*total, rise);
}

/* `target` is NULL for the VM's own figures. */
static void add_figures(uint64_t totals[FIGURE_COUNT], const struct vm_snapshot *vm,
                        const struct target_snapshot *target)
{
    FIGURES_EACH(figure, SHOWN_IN_DATA, target != NULL) {
        uint64_t value = figure_value(figure, vm, target);
        totals[figure->id] = figure->total == TOTAL_PEAK ? value : quantity_add(totals[figure->id], value);
    }
}

static void add_delays(uint64_t totals[CAUSE_COUNT], const struct delays *delays)
{
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++)
        add_to(&totals[id], delays_of(delays, id));
}

static void add_count(struct event_metrics *event, const struct count *count)
{
    event->status = count->status;
    event->coverage = count->coverage;
    if (count->status == EVENT_COUNTED || count->status == EVENT_SCALED)
        add_to(&event->total, count->value);
}

static void add_target(struct target_metrics *target, const struct target_snapshot *span)
{
    /* Totals start with the first reading, so the time before the link was up is not missing from them. */
    bool first_link = span->incomplete == INCOMPLETE_LINK_LOST && target->watched_ns == UNMEASURED;
    bool low = span->incomplete != INCOMPLETE_NONE && !first_link;
    target->up = true;
    target->late_intervals = 0;
    add_figures(target->figures, NULL, span);
    add_delays(target->delays, &span->delays);
    add_to(&target->watched_ns, span->span_ns);

    for (size_t i = 0; target->topdown[0] && i < span->events.count; i++) {
        const struct event_metrics event = new_event(span->events.items[i].name);
        add_if_topdown(target, &event);
    }
    VEC_EACH(event, &target->events) {
        const struct event_count *counted = event_counts_find(&span->events, event->name);
        if (counted)
            add_count(event, &counted->count);
        /* The status gauge shows only the last interval, and most fall between two scrapes. */
        low |= event->total != UNMEASURED &&
               (event->status == EVENT_SUSPECT || event->status == EVENT_NOT_COUNTED);
    }
    target->incomplete_intervals += low;
}

static void add_targets(struct vm_metrics *vm, const struct vm_snapshot *span)
{
    VEC_EACH(target, &vm->targets)
        target->late_intervals += target->up;
    VEC_EACH(read, &span->targets) {
        struct target_metrics *target = find_target(vm, read->name);
        if (target && read->span_ns != UNMEASURED)
            add_target(target, read);
    }
    VEC_EACH(target, &vm->targets)
        if (span->agent != AGENT_CONNECTED || target->late_intervals > METRICS_LATE_INTERVALS_MAX)
            target->up = false;
}

static struct host_event_metrics *host_event_of(struct vm_metrics *vm, const char *name)
{
    VEC_EACH(event, &vm->events)
        if (text_equal(event->guest.name, name))
            return event;
    struct host_event_metrics *event = VEC_ADD(&vm->events);
    event->guest = event->host = event->both = new_event(name);
    return event;
}

/* NULL beyond the cap. */
static struct vcpu_metrics *vcpu_of(struct vm_metrics *vm, uint32_t number)
{
    VEC_EACH(vcpu, &vm->vcpus)
        if (vcpu->vcpu == number)
            return vcpu;
    if (vm->vcpus.count == METRICS_VCPUS_MAX)
        return NULL;
    struct vcpu_metrics *vcpu = VEC_ADD(&vm->vcpus);
    *vcpu = (struct vcpu_metrics){number, UNMEASURED, UNMEASURED, UNMEASURED};
    return vcpu;
}

static void add_host(struct vm_metrics *vm, const struct host_snapshot *host)
{
    for (size_t i = 0; i < HOST_LIST_COUNT; i++) {
        list_metrics_advance(&vm->lists[i]);
        if (host_lists[i].metric.name)
            list_metrics_add(&vm->lists[i], &host_lists[i], "", &host->lists[i]);
    }
    VEC_EACH(counted, &host->events) {
        struct host_event_metrics *event = host_event_of(vm, counted->name);
        add_count(&event->guest, &counted->guest);
        add_count(&event->host, &counted->host);
        add_count(&event->both, &counted->both);
        event->is_unsplit = counted->is_unsplit;
    }
    VEC_EACH(times, &host->by_vcpu) {
        struct vcpu_metrics *vcpu = vcpu_of(vm, times->vcpu);
        if (vcpu) {
            add_to(&vcpu->run_ns, times->run_ns);
            add_to(&vcpu->wait_ns, times->wait_ns);
        }
    }
}

static struct exit_reason *add_reason(struct vm_metrics *vm, const char *name, uint64_t count,
                                      uint64_t time_ns)
{
    struct exit_reason *reason = exit_reasons_find(&vm->reasons, name);
    if (!reason && vm->reasons.count >= METRICS_REASONS_MAX - 1) {
        name = "other";
        reason = exit_reasons_find(&vm->reasons, name);
    }
    if (!reason) {
        reason = VEC_ADD(&vm->reasons);
        TEXT_COPY(reason->name, name);
        reason->time_ns = UNMEASURED;
    }
    add_to(&reason->count, count);
    add_to(&reason->time_ns, time_ns);
    return reason;
}

static void add_exits(struct vm_metrics *vm, const struct exits *exits)
{
    /* As a reason, so that the sum over reasons is the true total, and is there for a VM with no exit yet. */
    add_reason(vm, "lost", exits->lost, UNMEASURED);
    list_metrics_advance(&vm->details);
    VEC_EACH(reason, &exits->reasons)
        list_metrics_add(&vm->details, &reason_list,
                         add_reason(vm, reason->name, reason->count, reason->time_ns)->name,
                         &reason->details);
    VEC_EACH(counted, &exits->by_vcpu) {
        struct vcpu_metrics *vcpu = vcpu_of(vm, counted->vcpu);
        if (vcpu)
            add_to(&vcpu->exits, counted->count);
    }
    VEC_EACH(attributed, &exits->by_target) {
        struct target_metrics *target = find_target(vm, attributed->name);
        if (target)
            add_to(&target->exits, exit_reasons_total(&attributed->reasons));
    }
}

void metrics_take_interval(struct metrics *metrics, const struct snapshot *interval)
{
    metrics->intervals++;
    for (size_t i = 0; i < interval->vms.count; i++) {
        const struct vm_snapshot *span = &interval->vms.items[i];
        struct vm_metrics *vm = find_vm(metrics, span->vm.id);
        if (!vm)
            continue;
        add_targets(vm, span);
        vm->has_host = span->has_host;
        vm->has_exits = span->has_exits;
        add_figures(vm->figures, span, NULL);
        add_delays(vm->delays, &span->delays);
        if (span->has_host)
            add_host(vm, &span->host);
        if (span->has_exits)
            add_exits(vm, &span->exits);
    }
}
