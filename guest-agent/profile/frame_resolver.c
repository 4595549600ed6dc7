#include "profile/frame_resolver.h"

#include <inttypes.h>

#include "profile/notes.h"

enum {
    REMEMBERED_MAX = 1 << 18,
    LATE_NAMES_MAX = 1 << 15,
    TROUBLES_TOLD_MAX = 8,
    /* Kept free for the few names that stand for others. */
    SPARE_NAMES = 16,
    SPARE_TEXT = 4 * FRAME_TEXT_SIZE,
};

#define ASKED ((void *)UINTPTR_MAX)

void namer_init(struct namer *namer, struct calltree *tree)
{
    *namer = (struct namer){.tree = tree};
}

void namer_deinit(struct namer *namer)
{
    symbolizer_deinit(&namer->library.symbolizer);
    VEC_EACH(source, &namer->sources)
        source_destroy(*source);
    VEC_FREE(&namer->sources);
    VEC_FREE(&namer->late);
    VEC_FREE(&namer->notes);
}

static bool has_room(const struct calltree *tree)
{
    return tree->names.count < PROFILE_NAMES_MAX - SPARE_NAMES &&
           tree->text_size < PROFILE_TEXT_MAX - SPARE_TEXT;
}

uint32_t namer_text(struct namer *namer, enum frame_kind kind, const char *text, uint32_t file)
{
    /* Cleaned here too, so that both sides count the same bytes against the limit. */
    char clean[FRAME_TEXT_SIZE];
    TEXT_CLEAN(clean, text[0] ? text : "[unknown]");
    uint32_t name = calltree_name(namer->tree, kind, clean, file, has_room(namer->tree));
    if (name || kind == FRAME_FILE)
        return name;
    if (!namer->full)
        NOTES_ADD(&namer->notes, "there are more names than a profile holds: the rest show as [more names]");
    namer->full = true;
    return calltree_name(namer->tree, FRAME_NOTE, "[more names]", 0, true);
}

static void forget(struct namer *namer, struct source *source)
{
    namer->remembered -= source->names.count;
    map_deinit(&source->names);
}

static struct source *source_of(struct namer *namer, const struct code_file *file)
{
    while (namer->sources.count <= file->id)
        VEC_PUSH(&namer->sources, NULL);
    if (!namer->sources.items[file->id])
        namer->sources.items[file->id] = source_create(file);
    return namer->sources.items[file->id];
}

static uint32_t name_kernel_function(struct namer *namer, const char *name)
{
    char function[SYMBOL_NAME_SIZE];
    TEXT_COPY(function, name);
    char *module = strchr(function, '\t');
    if (module)
        *module++ = '\0';
    return namer_text(namer, FRAME_KERNEL, function,
                      namer_text(namer, FRAME_FILE, module ? module : "[kernel]", 0));
}

static uint32_t name_jit_address(struct namer *namer, struct source *source, uint64_t address, uint32_t file)
{
    char text[64];
    TEXT_FORMAT(text, "perf-%d.map+0x%" PRIx64, source->owner.pid, address);
    uint32_t name = calltree_name(namer->tree, FRAME_UNNAMED, text, file, false);
    if (name)
        return name;
    /* With no map each address is a name, and they must not crowd out all others. */
    if (namer->late.count >= LATE_NAMES_MAX || !has_room(namer->tree))
        return namer_text(namer, FRAME_UNNAMED, "[jit]", file);
    name = namer_text(namer, FRAME_UNNAMED, text, file);
    *VEC_ADD(&namer->late) = (struct late_name){source, address, name};
    return name;
}

static uint32_t name_answer(struct namer *namer, struct source *source, struct symbol_answer answer)
{
    const struct code_file *code = source->file;
    /* An address in the kernel would give away where it is loaded, and means nothing without its symbols. */
    if (code->kind == CODE_KERNEL)
        return name_kernel_function(namer, answer.name[0] ? answer.name : "[kernel]");
    uint32_t file = namer_text(namer, FRAME_FILE, code->path, 0);
    if (answer.name[0])
        return namer_text(namer, code->kind == CODE_JIT ? FRAME_JIT : FRAME_USER, answer.name, file);
    if (code->kind == CODE_JIT)
        return name_jit_address(namer, source, answer.address, file);
    char text[FRAME_TEXT_SIZE];
    const char *slash = strrchr(code->path, '/');
    TEXT_FORMAT(text, "%s+0x%" PRIx64, slash ? slash + 1 : code->path, answer.address);
    return namer_text(namer, FRAME_UNNAMED, text, file);
}

static void tell_trouble(struct namer *namer, struct source *source)
{
    if (!source->trouble.text[0] || source->told)
        return;
    source->told = true;
    if (namer->troubles < TROUBLES_TOLD_MAX)
        NOTES_ADD(&namer->notes, "no names from %.200s: %s", source->file->path, source->trouble.text);
    else if (namer->troubles == TROUBLES_TOLD_MAX)
        NOTES_ADD(&namer->notes, "more files give no names");
    namer->troubles++;
}

static void answer_questions(struct namer *namer, struct source *source)
{
    for (size_t first = 0; first < source->questions.count; first += SYMBOLIZER_BATCH) {
        const uint64_t *addresses = source->questions.items + first;
        size_t count = MIN(source->questions.count - first, (size_t)SYMBOLIZER_BATCH);
        struct symbol_answer answers[SYMBOLIZER_BATCH];
        bool found = !namer->cancelled && source_find(source, &namer->library, addresses, count, answers);
        for (size_t i = 0; i < count; i++) {
            uint32_t name =
                name_answer(namer, source, found ? answers[i] : (struct symbol_answer){"", addresses[i]});
            map_put(&source->names, addresses[i], (void *)(uintptr_t)name);
        }
    }
    VEC_FREE(&source->questions);
    tell_trouble(namer, source);
}

void namer_learn(struct namer *namer, const struct batch *batch)
{
    if (namer->remembered > REMEMBERED_MAX) {
        VEC_EACH(source, &namer->sources)
            if (*source)
                forget(namer, *source);
    }
    /* All are opened before any is parsed: their processes may be about to end. */
    VEC_EACH(where, &batch->sightings) {
        struct source *source = source_of(namer, where->file);
        if (source_refresh(source, &namer->library, where))
            forget(namer, source);
    }
    VEC_EACH(frame, &batch->frames) {
        struct source *source = frame->file ? source_of(namer, frame->file) : NULL;
        if (!source || map_get(&source->names, frame->address))
            continue;
        map_put(&source->names, frame->address, ASKED);
        VEC_PUSH(&source->questions, frame->address);
        namer->remembered++;
    }
    VEC_EACH(where, &batch->sightings)
        answer_questions(namer, source_of(namer, where->file));
}

uint32_t namer_frame(struct namer *namer, struct raw_frame frame)
{
    if (!frame.file)
        return namer_text(namer, FRAME_UNNAMED, "[unknown]", 0);
    return (uint32_t)(uintptr_t)map_get(&source_of(namer, frame.file)->names, frame.address);
}

void namer_finish(struct namer *namer, int_vec *renamed)
{
    VEC_EACH(source, &namer->sources)
        if (*source && (*source)->file->kind == CODE_JIT)
            source_refresh(*source, &namer->library, &(struct sighting){.pid = (*source)->last_pid});
    VEC_EACH(late, &namer->late) {
        struct symbol_answer answer;
        if (namer->cancelled || !has_room(namer->tree) ||
            !source_find(late->source, &namer->library, &late->address, 1, &answer) || !answer.name[0])
            continue;
        char clean[FRAME_TEXT_SIZE];
        TEXT_CLEAN(clean, answer.name);
        calltree_rename(namer->tree, late->name, FRAME_JIT, clean);
        VEC_PUSH(renamed, (int)late->name);
    }
}
