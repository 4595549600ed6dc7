#include "store/list_sections.h"

#include "base/text.h"

enum owner {
    OF_HOST,
    OF_GUEST,
    OF_TARGET,
    OF_REASON
};

struct list_section {
    enum owner owner;
    size_t list, figure;
    const struct list_type *type;
};

static struct list_section section_of(int number)
{
    size_t list = (size_t)number / ROW_FIGURES, figure = (size_t)number % ROW_FIGURES;
    if (list < HOST_LIST_COUNT)
        return (struct list_section){OF_HOST, list, figure, &host_lists[list]};
    list -= HOST_LIST_COUNT;
    if (list < GUEST_LIST_COUNT)
        return (struct list_section){OF_GUEST, list, figure, &guest_lists[list]};
    list -= GUEST_LIST_COUNT;
    if (list < TARGET_LIST_COUNT)
        return (struct list_section){OF_TARGET, list, figure, &target_lists[list]};
    return (struct list_section){OF_REASON, 0, figure, &reason_list};
}

bool list_section_exists(int number)
{
    struct list_section section = section_of(number);
    return section.type->figures[section.figure] != NULL;
}

bool list_section_name(int number, char *name, size_t size)
{
    static const char *const owners[] = {
        [OF_HOST] = "host", [OF_GUEST] = "guest", [OF_TARGET] = "target", [OF_REASON] = "exits"};
    struct list_section section = section_of(number);
    const char *figure = section.type->figures[section.figure];
    return figure && text_format(name, size, "%s.%s%s%s", owners[section.owner], section.type->name,
                                 section.figure ? "." : "", section.figure ? figure : "");
}

/* A kind that only a later release knows becomes the unknown one. */
static void code_row(struct sample_codec *codec, struct list_row *kept, const struct list_row *given)
{
    uint64_t kind = coder_number(&codec->coder, given->kind);
    kept->kind = kind < ROW_KIND_COUNT ? kind : ROW_UNKNOWN;
    CODE_CHANGE(id);
    CODE_TEXT(name);
    CODE_QUANTITY(amount, 0);
}

static void code_list(struct sample_codec *codec, const struct list_section *section, struct list *kept,
                      const struct list *given)
{
    if (section->figure) {
        for (size_t i = 0; i < kept->count && !codec->coder.failure; i++)
            CODE_OPTIONAL(items[i].figures[section->figure]);
        return;
    }
    if (section->owner != OF_REASON && !section->type->is_fixed)
        CODE_UP_TO(is_measured, 1);
    CODE_LENGTH(kept, given->count, LIST_TOTAL_ROWS_MAX, NULL);
    for (size_t i = 0; i < kept->count && !codec->coder.failure; i++)
        code_row(codec, &kept->items[i], &given->items[i]);
}

static void code_reasons(struct sample_codec *codec, const struct list_section *section, struct exits *kept,
                         const struct exits *given)
{
    if (!section->figure)
        CODE_UP_TO(detailed, 1);
    for (size_t i = 0; i < kept->reasons.count; i++)
        code_list(codec, section, &kept->reasons.items[i].details, &given->reasons.items[i].details);
}

void list_section_code(struct sample_codec *codec, int number, struct kept_vm *vm,
                       const struct vm_sample *given)
{
    struct list_section section = section_of(number);
    if (section.owner == OF_HOST && given->host)
        code_list(codec, &section, &vm->host.lists[section.list], &given->host->lists[section.list]);
    if (section.owner == OF_GUEST && given->guest)
        code_list(codec, &section, &vm->guest.lists[section.list], &given->guest->lists[section.list]);
    if (section.owner == OF_REASON && given->exits)
        code_reasons(codec, &section, &vm->exits, given->exits);
    for (size_t i = 0; section.owner == OF_TARGET && given->guest && i < vm->guest.targets.count; i++) {
        struct target_reading *target = &vm->guest.targets.items[i];
        code_list(codec, &section, &target->lists[section.list],
                  &given->guest->targets.items[i].lists[section.list]);
        if (section.type->is_fixed)
            target->lists[section.list].is_measured = target->queued_ns != UNMEASURED;
    }
}

static void clear_figure(struct list *list, size_t figure)
{
    VEC_EACH(row, list)
        row->figures[figure] = UNMEASURED;
}

/* A list without a section stays all zeroes, which is unmeasured. */
void list_section_clear(int number, struct kept_vm *vm)
{
    struct list_section section = section_of(number);
    if (!section.figure)
        return;
    if (section.owner == OF_HOST)
        clear_figure(&vm->host.lists[section.list], section.figure);
    if (section.owner == OF_GUEST)
        clear_figure(&vm->guest.lists[section.list], section.figure);
    for (size_t i = 0; section.owner == OF_TARGET && i < vm->guest.targets.count; i++)
        clear_figure(&vm->guest.targets.items[i].lists[section.list], section.figure);
    for (size_t i = 0; section.owner == OF_REASON && i < vm->exits.reasons.count; i++)
        clear_figure(&vm->exits.reasons.items[i].details, section.figure);
}
