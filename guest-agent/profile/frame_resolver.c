#include "profile/frame_resolver.h"

#include <inttypes.h>

#include "base/text.h"

enum {
    CACHED_MAX = 1 << 18,
    JIT_FRAMES_MAX = 1 << 15,
    FAILURES_REPORTED_MAX = 8,
    /* Reserved for placeholders such as "[more names]". */
    SPARE_NAMES = 16,
    SPARE_TEXT = 4 * FRAME_TEXT_SIZE,
};

#define UNRESOLVED ((void *)UINTPTR_MAX)

void frame_resolver_init(struct frame_resolver *resolver, struct calltree *tree)
{
    *resolver = (struct frame_resolver){.tree = tree};
}

void frame_resolver_deinit(struct frame_resolver *resolver)
{
    symbolizer_deinit(&resolver->cache.symbolizer);
    VEC_EACH(dso, &resolver->dsos)
        dso_destroy(*dso);
    VEC_FREE(&resolver->dsos);
    VEC_FREE(&resolver->jit_frames);
    notices_deinit(&resolver->notes);
}

static bool has_room(const struct calltree *tree)
{
    return tree->names.count < PROFILE_NAMES_MAX - SPARE_NAMES &&
           tree->text_size < PROFILE_TEXT_MAX - SPARE_TEXT;
}

uint32_t frame_resolver_intern(struct frame_resolver *resolver, enum frame_kind kind, const char *text,
                               uint32_t file)
{
    /* Cleaned here too, so that both sides count the same bytes against the limit. */
    char clean[FRAME_TEXT_SIZE];
    TEXT_CLEAN(clean, text[0] ? text : "[unknown]");
    uint32_t name = calltree_name(resolver->tree, kind, clean, file, has_room(resolver->tree));
    if (name || kind == FRAME_FILE)
        return name;
    notices_say_once(&resolver->notes,
                     "there are more names than a profile holds: the rest show as [more names]");
    return calltree_name(resolver->tree, FRAME_NOTE, "[more names]", 0, true);
}

static void drop_cached_names(struct frame_resolver *resolver, struct dso *dso)
{
    resolver->cached -= dso->names.count;
    map_deinit(&dso->names);
}

static struct dso *dso_of(struct frame_resolver *resolver, const struct code_file *file)
{
    while (resolver->dsos.count <= file->id)
        VEC_PUSH(&resolver->dsos, NULL);
    if (!resolver->dsos.items[file->id])
        resolver->dsos.items[file->id] = dso_create(file);
    return resolver->dsos.items[file->id];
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

static uint32_t name_jit_address(struct frame_resolver *resolver, struct dso *dso, uint64_t address,
                                 uint32_t file)
{
    char text[64];
    TEXT_FORMAT(text, "perf-%d.map+0x%" PRIx64, dso->owner.pid, address);
    uint32_t name = calltree_name(resolver->tree, FRAME_UNNAMED, text, file, false);
    if (name)
        return name;
    /* Without a map file, every address becomes a name. These must not crowd out all other names. */
    if (resolver->jit_frames.count >= JIT_FRAMES_MAX || !has_room(resolver->tree))
        return frame_resolver_intern(resolver, FRAME_UNNAMED, "[jit]", file);
    name = frame_resolver_intern(resolver, FRAME_UNNAMED, text, file);
    *VEC_ADD(&resolver->jit_frames) = (struct unresolved_jit_frame){dso, address, name};
    return name;
}

static uint32_t name_symbol(struct frame_resolver *resolver, struct dso *dso, struct symbol_result result)
{
    const struct code_file *code = dso->file;
    /* A kernel address would reveal the KASLR offset, and is useless without the symbols. */
    if (code->kind == CODE_KERNEL)
        return name_kernel_function(resolver, result.name[0] ? result.name : "[kernel]");
    uint32_t file = frame_resolver_intern(resolver, FRAME_FILE, code->path, 0);
    if (result.name[0])
        return frame_resolver_intern(resolver, code->kind == CODE_JIT ? FRAME_JIT : FRAME_USER, result.name,
                                     file);
    if (code->kind == CODE_JIT)
        return name_jit_address(resolver, dso, result.address, file);
    char text[FRAME_TEXT_SIZE];
    const char *slash = strrchr(code->path, '/');
    TEXT_FORMAT(text, "%s+0x%" PRIx64, slash ? slash + 1 : code->path, result.address);
    return frame_resolver_intern(resolver, FRAME_UNNAMED, text, file);
}

static void report_failure(struct frame_resolver *resolver, struct dso *dso)
{
    if (!dso->failure.text[0] || dso->reported)
        return;
    dso->reported = true;
    if (resolver->failures < FAILURES_REPORTED_MAX)
        notices_say(&resolver->notes, "no names from %.200s: %s", dso->file->path, dso->failure.text);
    else if (resolver->failures == FAILURES_REPORTED_MAX)
        notices_say(&resolver->notes, "more files give no names");
    resolver->failures++;
}

static void resolve_addresses(struct frame_resolver *resolver, struct dso *dso)
{
    for (size_t first = 0; first < dso->unresolved.count; first += SYMBOLIZER_BATCH) {
        const uint64_t *addresses = dso->unresolved.items + first;
        size_t count = MIN(dso->unresolved.count - first, (size_t)SYMBOLIZER_BATCH);
        struct symbol_result results[SYMBOLIZER_BATCH];
        bool found =
            !resolver->cancelled && dso_find_symbols(dso, &resolver->cache, addresses, count, results);
        for (size_t i = 0; i < count; i++) {
            uint32_t name =
                name_symbol(resolver, dso, found ? results[i] : (struct symbol_result){"", addresses[i]});
            map_put(&dso->names, addresses[i], (void *)(uintptr_t)name);
        }
    }
    VEC_FREE(&dso->unresolved);
    report_failure(resolver, dso);
}

void frame_resolver_resolve_batch(struct frame_resolver *resolver, const struct sample_batch *batch)
{
    if (resolver->cached > CACHED_MAX) {
        VEC_EACH(dso, &resolver->dsos)
            if (*dso)
                drop_cached_names(resolver, *dso);
    }
    /* Open all files before parsing any, because their processes may be about to exit. */
    VEC_EACH(location, &batch->locations) {
        struct dso *dso = dso_of(resolver, location->file);
        if (dso_refresh(dso, &resolver->cache, location))
            drop_cached_names(resolver, dso);
    }
    VEC_EACH(frame, &batch->frames) {
        struct dso *dso = frame->file ? dso_of(resolver, frame->file) : NULL;
        if (!dso || map_get(&dso->names, frame->address))
            continue;
        map_put(&dso->names, frame->address, UNRESOLVED);
        VEC_PUSH(&dso->unresolved, frame->address);
        resolver->cached++;
    }
    VEC_EACH(location, &batch->locations)
        resolve_addresses(resolver, dso_of(resolver, location->file));
}

uint32_t frame_resolver_name_of(struct frame_resolver *resolver, struct raw_frame frame)
{
    if (!frame.file)
        return frame_resolver_intern(resolver, FRAME_UNNAMED, "[unknown]", 0);
    return (uint32_t)(uintptr_t)map_get(&dso_of(resolver, frame.file)->names, frame.address);
}

void frame_resolver_finish(struct frame_resolver *resolver, int_vec *renamed)
{
    VEC_EACH(dso, &resolver->dsos)
        if (*dso && (*dso)->file->kind == CODE_JIT)
            dso_refresh(*dso, &resolver->cache, &(struct file_location){.pid = (*dso)->last_pid});
    VEC_EACH(jit_frame, &resolver->jit_frames) {
        struct symbol_result result;
        if (resolver->cancelled || !has_room(resolver->tree) ||
            !dso_find_symbols(jit_frame->dso, &resolver->cache, &jit_frame->address, 1, &result) ||
            !result.name[0])
            continue;
        char clean[FRAME_TEXT_SIZE];
        TEXT_CLEAN(clean, result.name);
        calltree_rename(resolver->tree, jit_frame->name, FRAME_JIT, clean);
        VEC_PUSH(renamed, (int)jit_frame->name);
    }
}
