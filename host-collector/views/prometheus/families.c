#include "views/prometheus/families.h"

#include "analysis/doctor/checks.h"
#include "base/text.h"

static void vm_info(struct series *series, const struct vm_metrics *vm)
{
    series_label(series, "uuid", vm->vm.uuid);
    series_count(series, 1);
}

static void vm_vcpus(struct series *series, const struct vm_metrics *vm)
{
    series_count(series, vm->vm.vcpus ? vm->vm.vcpus : UNMEASURED);
}

static void vm_paused(struct series *series, const struct vm_metrics *vm)
{
    series_count(series, vm->vm.state == VM_STATE_UNKNOWN ? UNMEASURED : vm->vm.state == VM_STATE_PAUSED);
}

static void vm_aliases(struct series *series, const struct vm_metrics *vm)
{
    char alias[VM_NAME_SIZE];
    for (size_t cursor = 0; vm_next_alias(&vm->vm, &cursor, alias);) {
        size_t mark = series_label(series, "alias", alias);
        series_count(series, 1);
        series_unlabel(series, mark);
    }
}

static void vm_settings(struct series *series, const struct vm_metrics *vm)
{
    for (enum check_id id = 0; id < CHECK_COUNT; id++) {
        if (!vm_has_finding(&vm->vm, id))
            continue;
        size_t mark = series_label(series, "code", check_table[id].code);
        series_label(series, "severity", vm->vm.warnings >> id & 1 ? "warning" : "note");
        series_count(series, 1);
        series_unlabel(series, mark);
    }
}

static void agent_up(struct series *series, const struct vm_metrics *vm)
{
    series_count(series, vm->agent == AGENT_CONNECTED);
}

static void agent_status(struct series *series, const struct vm_metrics *vm)
{
    for (enum agent_status status = 0; status < AGENT_STATUS_COUNT; status++)
        series_status(series, agent_status_name(status), status == vm->agent);
}

static void vpmu_status(struct series *series, const struct vm_metrics *vm)
{
    for (enum vpmu_status status = 0; status < VPMU_STATUS_COUNT; status++)
        series_status(series, vpmu_status_name(status), status == vm->vpmu);
}

static void targets_up(struct series *series, const struct vm_metrics *vm)
{
    VEC_EACH(target, &vm->targets) {
        size_t mark = series_label(series, "target", target->name);
        series_count(series, target->up);
        series_unlabel(series, mark);
    }
}

static void target_watched(struct series *series, const struct target_metrics *target)
{
    series_seconds(series, target->watched_ns);
}

static void target_incomplete(struct series *series, const struct target_metrics *target)
{
    series_count(series, target->incomplete_intervals);
}

static void target_exits(struct series *series, const struct target_metrics *target)
{
    series_count(series, target->exits);
}

static bool event_is_open(const struct event_metrics *event)
{
    return event->status != EVENT_NOT_SUPPORTED && event->status != EVENT_DENIED;
}

static void event_total(struct series *series, const struct event_metrics *event)
{
    if (event_is_open(event))
        series_count(series, event->total);
}

static void event_status(struct series *series, const struct event_metrics *event)
{
    for (enum event_status status = 0; status < EVENT_STATUS_COUNT; status++)
        series_status(series, event_status_name(status), status == event->status);
}

static void event_coverage(struct series *series, const struct event_metrics *event)
{
    if (event_is_open(event))
        series_ratio(series, event->coverage);
}

static void reason_count(struct series *series, const struct exit_reason *reason)
{
    series_count(series, reason->count);
}

static void reason_time(struct series *series, const struct exit_reason *reason)
{
    series_label(series, "idle", exit_reason_is_idle(reason->name) ? "true" : "false");
    series_seconds(series, reason->time_ns);
}

static void write_delays(struct series *series, const uint64_t delays[CAUSE_COUNT])
{
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++) {
        if (!cause_is_active(id))
            continue;
        size_t mark = series_label(series, "cause", cause_table[id].code);
        series_seconds(series, delays[id]);
        series_unlabel(series, mark);
    }
}

static void vm_delays(struct series *series, const struct vm_metrics *vm)
{
    if (vm->has_host)
        write_delays(series, vm->delays);
}

static void target_delays(struct series *series, const struct target_metrics *target)
{
    write_delays(series, target->delays);
}

static void vcpu_run(struct series *series, const struct vcpu_metrics *vcpu)
{
    series_seconds(series, vcpu->run_ns);
}

static void vcpu_wait(struct series *series, const struct vcpu_metrics *vcpu)
{
    series_seconds(series, vcpu->wait_ns);
}

static void vcpu_exits(struct series *series, const struct vcpu_metrics *vcpu)
{
    series_count(series, vcpu->exits);
}

static bool is_vm_figure(const struct figure *figure)
{
    return !figure->is_of_target;
}

static bool is_target_level(const struct figure *figure)
{
    return figure->is_of_target && figure->total == TOTAL_PEAK;
}

static bool is_target_counter(const struct figure *figure)
{
    return figure->is_of_target && figure->total != TOTAL_PEAK;
}

static const struct family listed[] = {
    {"vmperf_vm_info", "1 for each VM that is there.", .of_vm = vm_info},
    {"vmperf_vm_vcpus", "The VM's vCPUs.", .of_vm = vm_vcpus},
    {"vmperf_vm_alias_info", "1 for each of the VM's other names.", .of_vm = vm_aliases},
    {"vmperf_vm_paused", "Whether the VM is paused.", .of_vm = vm_paused},
    {"vmperf_vm_doctor_finding", "1 for each finding that vmperf doctor has for the VM.",
     .of_vm = vm_settings},
    {"vmperf_agent_up", "Whether the VM's agent is connected.", .of_vm = agent_up},
    {"vmperf_agent_status", "1 for the state of the link to the agent.", .of_vm = agent_status},
    {"vmperf_vpmu_status", "1 for the last verdict on the guest's vPMU.", .of_vm = vpmu_status},

    {.stands_for = is_vm_figure},
    {"vmperf_vm_delay_seconds_total", "The vCPUs' active time, by what it was spent on.", .of_vm = vm_delays},
    {.stands_for_lists = host_lists, .list_count = HOST_LIST_COUNT},
    {"vmperf_vm_events_total", "Events counted by the host, in guest or host mode.",
     .of_host_event = event_total},
    {"vmperf_vm_event_status", "1 for the host event's status in the last interval.",
     .of_host_event = event_status},
    {"vmperf_vm_event_coverage_ratio", "Share of the last interval in which the host event had a counter.",
     .of_host_event = event_coverage},
    {"vmperf_vm_exits_total", "VM exits.", .of_reason = reason_count},
    {"vmperf_vm_exit_seconds_total", "Time from an exit to the next entry.", .of_reason = reason_time},
    {.stands_for_lists = &reason_list, .list_count = 1},
    {"vmperf_per_vcpu_run_seconds_total", "Host CPU time of one vCPU.", .of_vcpu = vcpu_run},
    {"vmperf_per_vcpu_wait_seconds_total", "Time that one vCPU waited for a host CPU.", .of_vcpu = vcpu_wait},
    {"vmperf_per_vcpu_exits_total", "VM exits of one vCPU.", .of_vcpu = vcpu_exits},

    {"vmperf_target_up", "Whether the target's readings arrive.", .of_vm = targets_up},
    {.stands_for = is_target_level},
    {"vmperf_target_watched_seconds_total", "The time that the target's counters cover.",
     .of_target = target_watched},
    {.stands_for = is_target_counter},
    {"vmperf_target_delay_seconds_total", "The active time of the target's threads, by what it was spent on.",
     .of_target = target_delays},
    {"vmperf_target_incomplete_intervals_total", "Intervals in which the target's counts may be low.",
     .of_target = target_incomplete},
    {"vmperf_target_exits_total", "VM exits that came while the target ran.", .of_target = target_exits},
    {"vmperf_target_events_total", "Events counted in the guest; estimated where the status is scaled.",
     .of_target_event = event_total},
    {"vmperf_target_event_status", "1 for the event's status in the last interval.",
     .of_target_event = event_status},
    {"vmperf_target_event_coverage_ratio", "Share of the last interval in which the event had a counter.",
     .of_target_event = event_coverage},
};

const struct family *family_get(size_t index)
{
    static struct family families[ARRAY_COUNT(listed) + FIGURE_COUNT + HOST_LIST_COUNT];
    static size_t count;
    for (size_t i = count ? ARRAY_COUNT(listed) : 0; i < ARRAY_COUNT(listed); i++) {
        if (listed[i].name)
            families[count++] = listed[i];
        for (const struct figure *figure = figure_table; figure < figure_table + FIGURE_COUNT; figure++)
            if (listed[i].stands_for && listed[i].stands_for(figure) && figure->metric.name)
                families[count++] =
                    (struct family){figure->metric.name, figure->metric.help, .figure = figure};
        for (size_t n = 0; n < listed[i].list_count; n++) {
            const struct list_type *list = &listed[i].stands_for_lists[n];
            if (list->metric.name)
                families[count++] = (struct family){list->metric.name, list->metric.help, .list = list};
        }
    }
    return index < count ? &families[index] : NULL;
}

static void write_figure(const struct figure *figure, const uint64_t totals[FIGURE_COUNT],
                         struct series *series)
{
    (figure->unit == QUANTITY_NS ? series_seconds : series_count)(series, totals[figure->id]);
}

static void write_target(const struct family *family, const struct target_metrics *target,
                         struct series *series)
{
    size_t mark = series_label(series, "target", target->name);
    if (family->figure) {
        write_figure(family->figure, target->figures, series);
    } else if (family->of_target) {
        family->of_target(series, target);
    } else {
        VEC_EACH(event, &target->events) {
            size_t event_mark = series_label(series, "event", event->name);
            family->of_target_event(series, event);
            series_unlabel(series, event_mark);
        }
    }
    series_unlabel(series, mark);
}

static void write_host_event(const struct family *family, const struct event_metrics *event, const char *mode,
                             struct series *series)
{
    size_t mark = series_label(series, "event", event->name);
    series_label(series, "mode", mode);
    family->of_host_event(series, event);
    series_unlabel(series, mark);
}

static void write_vcpu(const struct family *family, const struct vcpu_metrics *vcpu, struct series *series)
{
    char number[TEXT_NUMBER_SIZE];
    TEXT_FORMAT(number, "%u", vcpu->vcpu);
    size_t mark = series_label(series, "vcpu", number);
    family->of_vcpu(series, vcpu);
    series_unlabel(series, mark);
}

void family_write(const struct family *family, const struct vm_metrics *vm, struct series *series)
{
    series_begin(series, family->name);
    series_label(series, "vm", vm->vm.name);
    series_label(series, "vm_id", vm->vm.id);
    if (family->of_vm) {
        family->of_vm(series, vm);
    } else if (family->list == &reason_list) {
        if (vm->has_exits)
            list_metrics_write(&vm->details, family->list, series);
    } else if (family->list) {
        list_metrics_write(&vm->lists[family->list - host_lists], family->list, series);
    } else if (family->figure && !family->figure->is_of_target) {
        if (figure_fields[family->figure->id].source == SOURCE_GUEST ? vm->agent == AGENT_CONNECTED
                                                                     : vm->has_host)
            write_figure(family->figure, vm->figures, series);
    } else if (family->figure || family->of_target || family->of_target_event) {
        VEC_EACH(target, &vm->targets)
            if (target->up)
                write_target(family, target, series);
    } else if (family->of_host_event && vm->has_host) {
        VEC_EACH(event, &vm->events) {
            write_host_event(family, &event->guest, "guest", series);
            write_host_event(family, &event->host, "host", series);
            if (event->is_unsplit)
                write_host_event(family, &event->both, "both", series);
        }
    } else if (family->of_reason && vm->has_exits) {
        VEC_EACH(reason, &vm->reasons) {
            size_t mark = series_label(series, "reason", reason->name);
            family->of_reason(series, reason);
            series_unlabel(series, mark);
        }
    } else if (family->of_vcpu && (vm->has_host || vm->has_exits)) {
        VEC_EACH(vcpu, &vm->vcpus)
            write_vcpu(family, vcpu, series);
    }
}
