/*
 * The bytes are numbers in unsigned LEB128. A key sample starts with the number of sections and their names,
 * each as its length and its bytes. Then every sample has, for each of those sections, its length and its
 * bytes. A section is a stream of coder.h that goes through the VMs of the sample in order.
 *
 * Once a section is released, its name and its coding never change.
 */
#include "store/sample_sections.h"

#include "base/text.h"
#include "store/codec_state.h"
#include "store/event_sections.h"
#include "store/list_sections.h"

enum {
    SECTIONS_MAX = 1024,
    SECTION_NAME_SIZE = 128,
};

/* Something other than a figure. */
struct section {
    const char *name;
    void (*code)(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given);
    /* Makes it unmeasured. NULL if all zeroes is that. */
    void (*clear)(struct kept_vm *vm);
};

static void code_vm_state(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given)
{
    struct vm_sample *kept = &vm->sample;
    CODE_UP_TO(vm.state, VM_STATE_COUNT - 1);
}

/* 0 if they are unchanged, and 1 if they are not known. Otherwise 2, and then each as a text, with an empty
 * one last. */
static void code_vm_aliases(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given)
{
    struct vm_identity *kept = &vm->sample.vm;
    bool is_same = kept->has_aliases == given->vm.has_aliases && text_equal(kept->aliases, given->vm.aliases);
    uint32_t change = coder_bounded(&codec->coder, 0, is_same ? 0 : 1 + given->vm.has_aliases, 2);
    if (!change)
        return;
    kept->has_aliases = change == 2;
    kept->aliases[0] = '\0';
    for (size_t count = 0, cursor = 0; kept->has_aliases && count <= VM_ALIASES_MAX; count++) {
        char alias[VM_NAME_SIZE] = "", wanted[VM_NAME_SIZE] = "";
        if (codec->coder.output)
            vm_next_alias(&given->vm, &cursor, wanted);
        coder_text(&codec->coder, alias, sizeof alias, wanted);
        if (!alias[0])
            break;
        vm_add_alias(kept, alias);
    }
}

static void code_vm_macs(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given)
{
    struct vm_sample *kept = &vm->sample;
    for (size_t i = 0; i < VM_MACS_MAX; i++)
        CODE_CHANGE(vm.macs[i]);
}

static void code_vm_settings(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given)
{
    struct vm_sample *kept = &vm->sample;
    uint64_t platform = coder_number(&codec->coder, given->vm.platform);
    kept->vm.platform = platform < VM_PLATFORM_COUNT ? platform : VM_PLATFORM_OTHER;
    CODE_CHANGE(vm.warnings);
    CODE_CHANGE(vm.notes);
}

static void code_methods(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given)
{
    for (size_t i = 0; given->guest && i < vm->guest.targets.count; i++) {
        enum counting_method *kept = &vm->guest.targets.items[i].method;
        uint64_t method = coder_number(&codec->coder, given->guest->targets.items[i].method);
        *kept = method < COUNTING_METHOD_COUNT ? method : COUNTING_UNKNOWN;
    }
}

static void code_method_reasons(struct sample_codec *codec, struct kept_vm *vm,
                                const struct vm_sample *sample)
{
    for (size_t i = 0; sample->guest && i < vm->guest.targets.count; i++) {
        struct target_reading *kept = &vm->guest.targets.items[i];
        const struct target_reading *given = &sample->guest->targets.items[i];
        CODE_TEXT(method_reason);
    }
}

static void code_threads(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *sample)
{
    struct guest_reading *kept = &vm->guest;
    const struct guest_reading *given = sample->guest;
    if (!given || !CODE_UP_TO(per_thread, 1))
        return;
    for (size_t i = 0; i < kept->targets.count; i++)
        code_rows(codec, &kept->targets.items[i].by_thread, &given->targets.items[i].by_thread,
                  kept->events.count, true);
}

static void code_arguments(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *sample)
{
    for (size_t i = 0; sample->guest && i < vm->guest.targets.count; i++) {
        struct target_reading *kept = &vm->guest.targets.items[i];
        const struct target_reading *given = &sample->guest->targets.items[i];
        CODE_TEXT(argument);
    }
}

/* A NULL name ends it. */
static const struct section sections[] = {
    {"vm.state", code_vm_state, NULL},
    {"vm.aliases", code_vm_aliases, NULL},
    {"guest.event_traits", code_guest_event_traits, NULL},
    {"host.event_traits", code_host_event_traits, NULL},
    {"target.method", code_methods, NULL},
    {"target.by_thread", code_threads, NULL},
    {"target.argument", code_arguments, NULL},
    {"target.method_reason", code_method_reasons, NULL},
    {"vm.macs", code_vm_macs, NULL},
    {"vm.settings", code_vm_settings, NULL},
    {0},
};

/* Sections are numbered in this release only: the figures by their ids, the lists, and the table above. */
enum {
    FIRST_OTHER = FIGURE_COUNT + LIST_SECTIONS,
    KNOWN_SECTIONS = FIRST_OTHER + ARRAY_COUNT(sections) - 1
};

/* False for a figure that needs no section. */
static bool name_section(int known, char name[SECTION_NAME_SIZE])
{
    static const char *const prefixes[] = {
        [SOURCE_HOST] = "host", [SOURCE_TARGET] = "target", [SOURCE_GUEST] = "guest"};
    if (known >= FIRST_OTHER)
        return text_copy(name, SECTION_NAME_SIZE, sections[known - FIRST_OTHER].name);
    if (known >= FIGURE_COUNT)
        return list_section_name(known - FIGURE_COUNT, name, SECTION_NAME_SIZE);
    const struct figure_field *field = &figure_fields[known];
    return field->storage == STORAGE_NAMED &&
           text_format(name, SECTION_NAME_SIZE, "%s.%s", prefixes[field->source], field->name);
}

/* The running and the stolen time add up to the CPU time, so the second of them is known already. */
static uint64_t expected_rise(enum figure_id id, const struct target_reading *kept)
{
    bool is_known = id == FIGURE_stolen_ns && kept->cpu_ns != UNMEASURED && kept->running_ns != UNMEASURED;
    return is_known ? kept->cpu_ns - kept->running_ns - kept->stolen_ns : 0;
}

static void code_figure(struct sample_codec *codec, enum figure_id id, struct kept_vm *vm,
                        const struct vm_sample *given)
{
    if (figure_is_named(id, SOURCE_HOST) && given->host)
        code_optional(codec, figure_in_reading(id, &vm->host), *figure_in_reading(id, given->host), 0);
    if (figure_is_named(id, SOURCE_GUEST) && given->guest)
        code_optional(codec, figure_in_reading(id, &vm->guest), *figure_in_reading(id, given->guest), 0);
    for (size_t i = 0; figure_is_named(id, SOURCE_TARGET) && given->guest && i < vm->guest.targets.count; i++)
        code_optional(codec, figure_in_reading(id, &vm->guest.targets.items[i]),
                      *figure_in_reading(id, &given->guest->targets.items[i]),
                      expected_rise(id, &vm->guest.targets.items[i]));
}

static void clear_section(int known, struct kept_vm *vm)
{
    if (known >= FIRST_OTHER) {
        if (sections[known - FIRST_OTHER].clear)
            sections[known - FIRST_OTHER].clear(vm);
    } else if (known >= FIGURE_COUNT) {
        list_section_clear(known - FIGURE_COUNT, vm);
    } else if (figure_is_named(known, SOURCE_HOST)) {
        *figure_in_reading(known, &vm->host) = UNMEASURED;
    } else if (figure_is_named(known, SOURCE_GUEST)) {
        *figure_in_reading(known, &vm->guest) = UNMEASURED;
    } else if (figure_is_named(known, SOURCE_TARGET)) {
        VEC_EACH(target, &vm->guest.targets)
            *figure_in_reading(known, target) = UNMEASURED;
    }
}

void sample_sections_clear_unlisted(struct sample_codec *codec)
{
    bool is_listed[KNOWN_SECTIONS] = {0};
    VEC_EACH(listed, &codec->sections)
        if (*listed >= 0)
            is_listed[*listed] = true;
    for (int known = 0; known < KNOWN_SECTIONS; known++) {
        if (is_listed[known] ||
            (known >= FIGURE_COUNT && known < FIRST_OTHER && !list_section_exists(known - FIGURE_COUNT)))
            continue;
        VEC_EACH(vm, &codec->vms)
            clear_section(known, vm);
    }
}

/* `sample` is NULL when decoding. */
static void code_section(struct sample_codec *codec, int known, const struct sample *sample)
{
    for (size_t i = 0; i < codec->vms.count && !codec->coder.failure; i++) {
        struct kept_vm *vm = &codec->vms.items[i];
        const struct vm_sample *given = sample ? &sample->vms.items[i] : &vm->sample;
        if (known < FIGURE_COUNT)
            code_figure(codec, known, vm, given);
        else if (known < FIRST_OTHER)
            list_section_code(codec, known - FIGURE_COUNT, vm, given);
        else
            sections[known - FIRST_OTHER].code(codec, vm, given);
    }
    coder_finish(&codec->coder);
}

static void put_bytes(byte_vec *bytes, const void *data, size_t size)
{
    coder_put_leb128(bytes, size);
    if (size)
        byte_vec_append(bytes, data, size);
}

static void write_names(struct sample_codec *codec, byte_vec *bytes)
{
    char name[SECTION_NAME_SIZE];
    for (int known = 0; known < KNOWN_SECTIONS; known++)
        if (name_section(known, name))
            VEC_PUSH(&codec->sections, known);
    coder_put_leb128(bytes, codec->sections.count);
    VEC_EACH(known, &codec->sections) {
        name_section(*known, name);
        put_bytes(bytes, name, strlen(name));
    }
}

int sample_sections_encode(struct sample_codec *codec, const struct sample *sample, byte_vec *bytes,
                           struct error *error)
{
    bytes->count = 0;
    if (codec->is_key)
        write_names(codec, bytes);
    byte_vec section = {0};
    for (size_t i = 0; i < codec->sections.count && !codec->coder.failure; i++) {
        section.count = 0;
        codec->coder = (struct coder){.output = &section};
        code_section(codec, codec->sections.items[i], sample);
        put_bytes(bytes, section.items, section.count);
    }
    VEC_FREE(&section);
    return codec->coder.failure ? error_set(error, "cannot store a sample: %s", codec->coder.failure) : 0;
}

/* Takes a length and that many bytes off `input`, as a stream of their own. */
static bool take_bytes(struct coder *input, struct coder *part)
{
    uint64_t size;
    if (!coder_take_leb128(input, &size) || size > (uint64_t)(input->end - input->next))
        return false;
    *part = (struct coder){.next = input->next, .end = input->next + size};
    input->next += size;
    return true;
}

static int find_section(const struct coder *given)
{
    size_t size = (size_t)(given->end - given->next);
    char name[SECTION_NAME_SIZE];
    for (int known = 0; known < KNOWN_SECTIONS; known++)
        if (name_section(known, name) && strlen(name) == size && memcmp(name, given->next, size) == 0)
            return known;
    return -1;
}

static bool read_names(struct sample_codec *codec, struct coder *input)
{
    uint64_t count;
    if (!coder_take_leb128(input, &count) || count > SECTIONS_MAX)
        return false;
    struct coder name;
    while (codec->sections.count < count && take_bytes(input, &name))
        VEC_PUSH(&codec->sections, find_section(&name));
    return codec->sections.count == count;
}

const struct sample *sample_sections_decode(struct sample_codec *codec, const uint8_t *bytes, size_t size,
                                            struct error *error)
{
    struct coder input = {.next = bytes, .end = bytes + size};
    bool is_whole = !codec->is_key || read_names(codec, &input);
    for (size_t i = 0; i < codec->sections.count && is_whole && !codec->coder.failure; i++) {
        is_whole = take_bytes(&input, &codec->coder);
        if (is_whole && codec->sections.items[i] >= 0)
            code_section(codec, codec->sections.items[i], NULL);
    }
    if (!codec->coder.failure && (!is_whole || input.next != input.end))
        coder_fail(&codec->coder, "its sections do not have the lengths that they claim");
    /* Again, for the rows that the lists have gained. */
    sample_sections_clear_unlisted(codec);
    if (!codec->coder.failure)
        return codec_sample(codec);
    error_format(error, 0, "%s", codec->coder.failure);
    return NULL;
}
