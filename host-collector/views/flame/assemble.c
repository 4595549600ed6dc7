#include "views/flame/assemble.h"

#include "base/clock.h"
#include "base/text.h"
#include "views/flame/heading.h"

enum {
    GUESTS_NAMED_MAX = 4
};

static const char *target_name(const struct selector *selector, char text[TARGET_NAME_SIZE])
{
    if (selector->kind != TARGET_TOP)
        return selector->name;
    text_format(text, TARGET_NAME_SIZE, "top %s", selector->argument);
    return text;
}

static void write_title(struct report *report, const struct guest_profile *const *guests, size_t count,
                        const struct watch *watch)
{
    if (count > GUESTS_NAMED_MAX)
        TEXT_FORMAT(report->title, "%zu guests", count);
    for (size_t i = 0; count <= GUESTS_NAMED_MAX && i < count; i++)
        TEXT_APPEND(report->title, "%s%s", i ? ", " : "", guests[i]->vm.name);
    char name[TARGET_NAME_SIZE];
    for (size_t i = 0; i < watch->selectors.count; i++)
        TEXT_APPEND(report->title, "%s%s", i ? ", " : ": ", target_name(&watch->selectors.items[i], name));
}

/* Returns whether the guests sampled different events, whose weights cannot be added up as they are. */
static bool choose_unit(struct report *report, const struct guest_profile *const *guests, size_t count)
{
    bool mixed = false;
    for (size_t i = 0; i < count; i++) {
        const struct profile_setup *setup = &guests[i]->setup;
        if (!guests[i]->weight)
            continue;
        if (!report->event[0]) {
            TEXT_COPY(report->event, setup->event);
            report->period_ns = setup->period_ns;
        }
        mixed |= !text_equal(report->event, setup->event);
        report->timed |= setup->period_ns != 0;
        report->off_cpu |= setup->off_cpu;
        if (report->period_ns != setup->period_ns)
            report->period_ns = 0;
    }
    mixed &= !report->off_cpu;
    report->timed |= mixed;
    return mixed;
}

static const struct vm_snapshot *host_side_of(const struct snapshot *totals, const struct vm_identity *vm)
{
    VEC_EACH(total, &totals->vms)
        if (total->vm.pid == vm->pid && text_equal(total->vm.id, vm->id))
            return total;
    return NULL;
}

/* VMs may share a name, and must not share a frame. */
static uint32_t add_vm_frame(struct report *report, const struct guest_profile *const *guests, size_t count,
                             size_t index)
{
    const struct vm_identity *vm = &guests[index]->vm;
    char name[VM_NAME_SIZE + VM_ID_SIZE + 4];
    TEXT_COPY(name, vm->name);
    for (size_t i = 0; i < count; i++)
        if (i != index && text_equal(guests[i]->vm.name, vm->name))
            TEXT_FORMAT(name, "%s (%s)", vm->name, vm->id);
    return report_add_group(report, 0, FRAME_VM, name);
}

static void add_stacks(struct report *report, const struct guest_profile *guest, uint32_t parent,
                       const struct watch *watch, double scale)
{
    struct report_place places[WATCH_TARGETS_MAX];
    for (size_t i = 0; i < watch->selectors.count; i++) {
        const struct selector *selector = &watch->selectors.items[i];
        char name[TARGET_NAME_SIZE];
        places[i] =
            (struct report_place){parent, selector->kind == TARGET_TOP ? selector_target_count(selector) : 0};
        if (watch->selectors.count > 1)
            places[i].node = report_add_group(report, parent, FRAME_TARGET, target_name(selector, name));
    }
    report_add_tree(report, &guest->copy.tree, places, scale);
}

void profile_assemble(struct report *report, const struct guest_profile *const *guests, size_t count,
                      const struct watch *watch, const struct snapshot *totals)
{
    write_title(report, guests, count, watch);
    bool mixed = choose_unit(report, guests, count);
    if (report->off_cpu)
        TEXT_APPEND(report->title, " (time asleep)");
    for (size_t i = 0; i < count; i++) {
        const struct guest_profile *guest = guests[i];
        struct report_guest *heading = VEC_ADD(&report->guests);
        heading_make(heading, guest, watch, host_side_of(totals, &guest->vm));
        if (!guest->weight)
            continue;
        double scale = report->off_cpu ? 1e-3 : 1;
        if (mixed && !guest->setup.period_ns) {
            double cpu_ns = (double)guest->samples * (double)NS_PER_SECOND / guest->setup.frequency;
            scale = cpu_ns / (double)guest->weight;
            TEXT_COPY(VEC_ADD(&heading->notes)->text,
                      "the guests sampled different events, so this one's share of "
                      "the whole is an estimate, from its number of samples");
        }
        add_stacks(report, guest, count > 1 ? add_vm_frame(report, guests, count, i) : 0, watch, scale);
    }
    report_lay_out(report);
}
