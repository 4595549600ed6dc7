#include "profile/aggregate/frame_resolver.h"

#include <inttypes.h>

#include "base/text.h"

enum {
    CACHED_MAX = 1 << 18,
    RULES_MAX = 1 << 16,
    PLACEHOLDERS_MAX = 1 << 15,
    FAILURES_REPORTED_MAX = 8,
    /* Reserved for frames such as "[more names]". */
    SPARE_NAMES = 16,
    SPARE_TEXT = 4 * FRAME_TEXT_SIZE,
    /* Many programs compile a little code, such as a regular expression, and have no map to offer. */
    UNKNOWN_JIT_FRAMES_MIN = 10,
};

/* The first two of the resolver's rules. */
enum {
    RULE_NO_DATA,
    RULE_UNSUPPORTED,
};

/* A cache entry is a name and a rule's index, in the bits of a pointer. */
#define PENDING ((void *)UINTPTR_MAX)

static uint32_t intern_rule(struct frame_resolver *resolver, const struct unwind_rule *rule)
{
    size_t size = unwind_rule_size(rule);
    uint64_t key = map_hash(resolver->tree->seed, rule, size);
    for (uintptr_t found; (found = (uintptr_t)map_get(&resolver->rules_by_hash, key)); key++) {
        const struct unwind_rule *other = resolver->rules.items[found - 1];
        if (other->count == rule->count && memcmp(other, rule, size) == 0)
            return (uint32_t)found - 1;
    }
    if (resolver->rules.count >= RULES_MAX / resolver->limit_divisor)
        return RULE_UNSUPPORTED;
    VEC_PUSH(&resolver->rules, memory_copy(rule, size));
    map_put(&resolver->rules_by_hash, key, (void *)(uintptr_t)resolver->rules.count);
    return (uint32_t)resolver->rules.count - 1;
}

void frame_resolver_init(struct frame_resolver *resolver, struct calltree *tree,
                         const struct profile_options *options, const struct memory_limits *limits)
{
    *resolver = (struct frame_resolver){.tree = tree,
                                        .details = {options->call_graph != CALL_GRAPH_FP, options->inlined},
                                        .with_addresses = options->addresses,
                                        .limit_divisor = limits->table_divisor,
                                        .cache.symbolizer.heap_size = limits->symbolizer};
    intern_rule(resolver, &(struct unwind_rule){.method = UNWIND_NO_DATA});
    intern_rule(resolver, &(struct unwind_rule){.method = UNWIND_UNSUPPORTED});
}

void frame_resolver_deinit(struct frame_resolver *resolver)
{
    symbolizer_deinit(&resolver->cache.symbolizer);
    VEC_EACH(dso, &resolver->dsos)
        dso_destroy(*dso);
    VEC_FREE(&resolver->dsos);
    VEC_EACH(rule, &resolver->rules)
        free(*rule);
    VEC_FREE(&resolver->rules);
    map_deinit(&resolver->rules_by_hash);
    VEC_FREE(&resolver->inlined);
    notices_deinit(&resolver->notes);
}

static bool has_room(const struct frame_resolver *resolver)
{
    return resolver->tree->names.count < PROFILE_NAMES_MAX / resolver->limit_divisor - SPARE_NAMES &&
           resolver->tree->text_size < PROFILE_TEXT_MAX / resolver->limit_divisor - SPARE_TEXT;
}

static uint32_t intern_name(struct frame_resolver *resolver, const char *text, struct frame_name name)
{
    /* Cleaned here too, so that both sides count the same bytes against the limit. */
    char clean[FRAME_TEXT_SIZE];
    TEXT_CLEAN(clean, text[0] ? text : "[unknown]");
    name.text = clean;
    uint32_t number = calltree_intern(resolver->tree, &name, has_room(resolver));
    if (number || name.kind == FRAME_FILE)
        return number;
    notices_say_once(&resolver->notes,
                     "there are more names than a profile holds: the rest show as [more names]");
    return calltree_name(resolver->tree, FRAME_NOTE, "[more names]", 0, true);
}

uint32_t frame_resolver_intern(struct frame_resolver *resolver, enum frame_kind kind, const char *text,
                               uint32_t file)
{
    return intern_name(resolver, text, (struct frame_name){.kind = kind, .file = file});
}

static uint32_t name_kernel_function(struct frame_resolver *resolver, const char *name)
{
    char function[SYMBOL_NAME_SIZE];
    TEXT_COPY(function, name);
    char *module = strchr(function, '\t');
    if (module)
        *module++ = '\0';
    return frame_resolver_intern(
        resolver, FRAME_KERNEL, function,
        frame_resolver_intern(resolver, FRAME_FILE, module ? module : "[kernel]", 0));
}

static uint32_t name_unknown_jit_code(struct frame_resolver *resolver)
{
    return frame_resolver_intern(resolver, FRAME_UNNAMED, "[jit]",
                                 frame_resolver_intern(resolver, FRAME_FILE, "[jit]", 0));
}

/*
 * Each address gets a name of its own, so that it can be renamed if the map appears later. They all have the
 * same text, so the collector merges those that stay.
 */
static uint32_t name_jit_address(struct frame_resolver *resolver, struct dso *dso, uint64_t address)
{
    struct jit_placeholder *placeholder = map_get(&dso->placeholders, address);
    if (placeholder)
        return placeholder->name;
    uint32_t common = name_unknown_jit_code(resolver);
    if (resolver->placeholder_count >= PLACEHOLDERS_MAX || !has_room(resolver))
        return common;
    placeholder = NEW(struct jit_placeholder);
    placeholder->name = calltree_append_name(resolver->tree, &resolver->tree->names.items[common]);
    map_put(&dso->placeholders, address, placeholder);
    resolver->placeholder_count++;
    return placeholder->name;
}

static uint32_t name_function(struct frame_resolver *resolver, struct dso *dso,
                              const struct symbol_result *result)
{
    const struct code_file *code = dso->file;
    /* A kernel address would reveal the KASLR offset, and is useless without the symbols. */
    if (code->kind == CODE_KERNEL)
        return name_kernel_function(resolver, result->name[0] ? result->name : "[kernel]");
    if (code->kind == CODE_JIT && !result->name[0])
        return name_jit_address(resolver, dso, result->address);
    bool identified = resolver->with_addresses && dso->identity.code.size;
    uint32_t file =
        intern_name(resolver, code->path,
                    (struct frame_name){.kind = FRAME_FILE, .identity = identified ? &dso->identity : NULL});
    if (result->name[0])
        return frame_resolver_intern(resolver, code->kind == CODE_JIT ? FRAME_JIT : FRAME_USER, result->name,
                                     file);
    char text[FRAME_TEXT_SIZE];
    const char *slash = strrchr(code->path, '/');
    TEXT_FORMAT(text, "%s+0x%" PRIx64, slash ? slash + 1 : code->path, result->address);
    return frame_resolver_intern(resolver, FRAME_UNNAMED, text, file);
}

/* Addresses multiply the names and the stacks, so they may take only half of the room for either. */
static bool keeps_addresses(struct frame_resolver *resolver)
{
    const struct calltree *tree = resolver->tree;
    bool fits = tree->names.count < PROFILE_NAMES_MAX / 2 / resolver->limit_divisor &&
                tree->nodes.count < PROFILE_NODES_MAX / 2 / resolver->limit_divisor;
    if (resolver->with_addresses && !fits)
        notices_say_once(&resolver->notes,
                         "there are more addresses than a profile holds: later samples have only "
                         "their functions, so pprof cannot find their source lines");
    return resolver->with_addresses && fits;
}

static uint32_t name_frame(struct frame_resolver *resolver, struct dso *dso,
                           const struct symbol_result *result)
{
    uint32_t function = name_function(resolver, dso, result);
    const struct frame_name *name = &resolver->tree->names.items[function];
    if (!result->virtual_address || !name->file || !keeps_addresses(resolver))
        return function;
    struct frame_name at_address = {"", name->kind, name->file, function, result->virtual_address, NULL};
    return calltree_intern(resolver->tree, &at_address, true);
}

static void name_inlined(struct frame_resolver *resolver, struct dso *dso, uint64_t address,
                         const char *names)
{
    char copy[INLINED_NAMES_SIZE];
    if (!names || !names[0])
        return;
    TEXT_FORMAT(copy, "\n%.*s", (int)strlen(names) - 1, names);
    map_put(&dso->inlined, address, (void *)(uintptr_t)(resolver->inlined.count + 1));
    for (char *last; (last = strrchr(copy, '\n')); *last = '\0') {
        uint32_t name = name_function(resolver, dso, &(struct symbol_result){.name = last + 1});
        VEC_PUSH(&resolver->inlined, name);
    }
    VEC_PUSH(&resolver->inlined, 0);
}

static void report_failure(struct frame_resolver *resolver, struct dso *dso, enum dso_problem problem)
{
    static const char *const problems[DSO_PROBLEM_COUNT] = {
        [DSO_BAD_MINI_DEBUG_INFO] = "its MiniDebugInfo is damaged or too large, so some names are missing",
        [DSO_BAD_UNWIND_DATA] =
            "its unwind data is too large or too slow to read, so some callers are missing",
        [DSO_BAD_DEBUG_INFO] = "its debug information is damaged, too large or too slow to read, so inlined "
                               "functions count as their callers",
    };
    problem = !problem && dso->lost_inlined ? DSO_BAD_DEBUG_INFO : problem;
    if ((!dso->failure.text[0] && !problem) || dso->reported)
        return;
    dso->reported = true;
    if (resolver->failures < FAILURES_REPORTED_MAX && dso->failure.text[0])
        notices_say(&resolver->notes, "no names from %.200s: %s", dso->file->path, dso->failure.text);
    else if (resolver->failures < FAILURES_REPORTED_MAX)
        notices_say(&resolver->notes, "%.200s: %s", dso->file->path, problems[problem]);
    else if (resolver->failures == FAILURES_REPORTED_MAX)
        notices_say(&resolver->notes, "more files give no names");
    resolver->failures++;
}

static void resolve_pending(struct frame_resolver *resolver, struct dso *dso)
{
    for (size_t first = 0; first < dso->pending.count; first += SYMBOLIZER_BATCH) {
        const uint64_t *addresses = dso->pending.items + first;
        size_t count = MIN(dso->pending.count - first, (size_t)SYMBOLIZER_BATCH);
        struct symbol_result results[SYMBOLIZER_BATCH];
        bool found = !resolver->cancelled &&
                     dso_find_symbols(dso, &resolver->cache, addresses, count, resolver->details, results);
        for (size_t i = 0; i < count; i++) {
            if (!found)
                results[i] = (struct symbol_result){.name = "", .address = addresses[i]};
            uintptr_t rule = intern_rule(resolver, &results[i].rule);
            map_put(&dso->addresses, addresses[i],
                    (void *)(rule << 32 | name_frame(resolver, dso, &results[i])));
            name_inlined(resolver, dso, addresses[i], results[i].inlined);
        }
        report_failure(resolver, dso, results[count - 1].problem);
    }
    dso->pending.count = 0;
}

static void drop_cache(struct frame_resolver *resolver, struct dso *dso)
{
    resolver->cached -= dso->addresses.count;
    map_deinit(&dso->addresses);
    map_deinit(&dso->inlined);
}

static struct dso *dso_of(struct frame_resolver *resolver, const struct code_file *file)
{
    while (resolver->dsos.count <= file->id)
        VEC_PUSH(&resolver->dsos, NULL);
    if (!resolver->dsos.items[file->id])
        resolver->dsos.items[file->id] = dso_create(file);
    return resolver->dsos.items[file->id];
}

static struct file_location locate(const struct batch_process *process, const struct code_mapping *mapping)
{
    return (struct file_location){mapping->file, process->pid, process->parent, mapping->start, mapping->end};
}

/* Checks once in each batch whether the file has changed. */
static struct dso *use_dso(struct frame_resolver *resolver, struct file_location location)
{
    struct dso *dso = dso_of(resolver, location.file);
    if (dso->used_in_batch != resolver->batch->number && dso_refresh(dso, &resolver->cache, &location))
        drop_cache(resolver, dso);
    dso->used_in_batch = resolver->batch->number;
    return dso;
}

/* Turns the address into one that the DSO's symbols use. NULL if no code that we can follow is mapped there.
 */
static struct dso *find_user_dso(struct frame_resolver *resolver, const struct batch_process *process,
                                 uint64_t *address)
{
    const struct code_mapping *mapping = batch_find_mapping(resolver->batch, process, *address);
    if (!mapping || (mapping->file ? mapping->file->kind == CODE_JITDUMP : !process->jit))
        return NULL;
    struct file_location location = locate(process, mapping);
    if (mapping->file)
        *address += mapping->offset - mapping->start;
    else
        location.file = process->jit;
    return use_dso(resolver, location);
}

static struct dso *kernel_dso(struct frame_resolver *resolver)
{
    return use_dso(resolver, (struct file_location){.file = resolver->batch->kernel});
}

/* Returns the cache's entry, which is PENDING until resolve_pending. */
static void *request(struct frame_resolver *resolver, struct dso *dso, uint64_t address)
{
    void *entry = map_get(&dso->addresses, address);
    if (entry)
        return entry;
    map_put(&dso->addresses, address, PENDING);
    VEC_PUSH(&dso->pending, address);
    resolver->cached++;
    return PENDING;
}

static struct resolved_frame resolve(struct frame_resolver *resolver, struct dso *dso, uint64_t address)
{
    void *entry = request(resolver, dso, address);
    if (entry == PENDING) {
        resolve_pending(resolver, dso);
        entry = map_get(&dso->addresses, address);
    }
    uintptr_t inlined = dso->inlined.count ? (uintptr_t)map_get(&dso->inlined, address) : 0;
    return (struct resolved_frame){
        (uint32_t)(uintptr_t)entry,
        {resolver->rules.items[(uintptr_t)entry >> 32], dso->file->id, dso->file->kind == CODE_JIT},
        inlined ? &resolver->inlined.items[inlined - 1] : NULL};
}

static void open_files(struct frame_resolver *resolver, const struct batch_process *process)
{
    struct dso *jit = process->jit ? dso_of(resolver, process->jit) : NULL;
    bool is_new_jit = jit && !jit->last_pid;
    if (is_new_jit)
        use_dso(resolver, (struct file_location){process->jit, process->pid, process->parent, 0, 0});
    for (size_t i = 0; i < process->mapping_count; i++) {
        const struct code_mapping *mapping = &resolver->batch->mappings.items[process->first_mapping + i];
        struct file_location location = locate(process, mapping);
        if (!mapping->file)
            continue;
        if (jit && !jit->runtime)
            jit->runtime = runtime_of_file(mapping->file->path);
        if (mapping->file->kind != CODE_JITDUMP)
            dso_open_ahead(dso_of(resolver, mapping->file), &resolver->cache, &location);
        else if (jit)
            dso_set_jitdump(jit, &location);
    }
}

/* Asking for many addresses at once saves round trips to the symbolizer. */
static void request_known_addresses(struct frame_resolver *resolver, const struct raw_sample *sample)
{
    struct sample_stack stack = batch_stack_of(resolver->batch, sample);
    for (size_t i = 0; i < stack.kernel_count; i++)
        request(resolver, kernel_dso(resolver), stack.kernel_chain[i] - (i > 0));
    size_t trusted = resolver->details.rule ? MIN(stack.user.chain_count, 1U) : stack.user.chain_count;
    for (size_t i = 0; i < trusted; i++) {
        uint64_t address = stack.user.chain[i] - (i > 0);
        struct dso *dso = find_user_dso(resolver, batch_process_of(resolver->batch, sample), &address);
        if (!dso)
            break;
        request(resolver, dso, address);
    }
}

void frame_resolver_begin_batch(struct frame_resolver *resolver, const struct sample_batch *batch)
{
    resolver->batch = batch;
    if (MAX(resolver->cached, resolver->inlined.count / 4) > CACHED_MAX / resolver->limit_divisor) {
        resolver->inlined.count = 0;
        VEC_EACH(dso, &resolver->dsos)
            if (*dso)
                drop_cache(resolver, *dso);
    }
    /* Open all files before parsing any, because their processes may be about to exit. */
    VEC_EACH(process, &batch->processes)
        open_files(resolver, process);
    VEC_EACH(sample, &batch->samples)
        request_known_addresses(resolver, sample);
    VEC_EACH(dso, &resolver->dsos)
        if (*dso)
            resolve_pending(resolver, *dso);
}

uint32_t frame_resolver_kernel_frame(struct frame_resolver *resolver, uint64_t address)
{
    return resolve(resolver, kernel_dso(resolver), address).name;
}

static void count_jit_frame(const struct frame_resolver *resolver, struct dso *dso, uint64_t address,
                            uint32_t name)
{
    dso->frames++;
    if (resolver->tree->names.items[name].kind == FRAME_JIT)
        return;
    dso->unnamed_frames++;
    struct jit_placeholder *placeholder = map_get(&dso->placeholders, address);
    if (placeholder)
        placeholder->frames++;
}

struct resolved_frame frame_resolver_user_frame(struct frame_resolver *resolver,
                                                const struct batch_process *process, uint64_t address)
{
    struct dso *dso = find_user_dso(resolver, process, &address);
    if (!dso)
        return (struct resolved_frame){0};
    struct resolved_frame frame = resolve(resolver, dso, address);
    if (dso->file->kind == CODE_JIT)
        count_jit_frame(resolver, dso, address, frame.name);
    if (resolver->with_addresses && !keeps_addresses(resolver))
        frame.name = calltree_function_of(resolver->tree, frame.name);
    return frame;
}

struct unwind_code frame_resolver_try(struct frame_resolver *resolver, const struct batch_process *process,
                                      uint64_t address)
{
    struct dso *dso = find_user_dso(resolver, process, &address);
    if (dso && dso->file->kind == CODE_JIT)
        return (struct unwind_code){resolver->rules.items[RULE_NO_DATA], dso->file->id, true};
    return dso ? resolve(resolver, dso, address).code : (struct unwind_code){0};
}

static void finish_jit(struct frame_resolver *resolver, struct dso *dso, int_vec *renamed)
{
    dso_refresh(dso, &resolver->cache, &(struct file_location){.pid = dso->last_pid});
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&dso->placeholders, &cursor));) {
        const struct jit_placeholder *placeholder = entry->value;
        struct symbol_result result;
        if (resolver->cancelled || !has_room(resolver) ||
            !dso_find_symbols(dso, &resolver->cache, &entry->key, 1, (struct symbol_details){0}, &result) ||
            !result.name[0])
            continue;
        char clean[FRAME_TEXT_SIZE];
        TEXT_CLEAN(clean, result.name);
        calltree_rename(resolver->tree, placeholder->name, FRAME_JIT, clean);
        VEC_PUSH(renamed, (int)placeholder->name);
        dso->unnamed_frames -= placeholder->frames;
    }
    bool has_map = dso->fd >= 0 || dso->jitdump_fd >= 0;
    bool matters = dso->runtime || dso->unnamed_frames >= UNKNOWN_JIT_FRAMES_MIN;
    if (matters && dso->unnamed_frames > dso->frames / 2 && !dso->failure.text[0])
        runtime_hint_for_jit(&resolver->notes, dso->runtime, dso->last_pid, has_map);
}

void frame_resolver_finish(struct frame_resolver *resolver, int_vec *renamed)
{
    VEC_EACH(dso, &resolver->dsos)
        if (*dso && (*dso)->unnamed_frames)
            finish_jit(resolver, *dso, renamed);
}
