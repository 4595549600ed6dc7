#include "perf/kernel_types.h"

#include <linux/btf.h>
#include <stdio.h>

#include "base/macros.h"
#include "base/memory.h"
#include "base/scope.h"
#include "base/vec.h"

enum {
    NESTING_MAX = 4
};

/* A struct or a union, and where its members are in the file. */
struct composite {
    uint32_t id, name, position;
    uint16_t members;
    bool has_bitfields;
};

struct types_file {
    FILE *file;
    struct btf_header header;
    VEC(struct composite) composites; /* only the wanted and the anonymous ones */
};

/* The offsets of a member's two names in the string section, where each string appears once; or 0. */
struct wanted_names {
    uint32_t type, name;
};

static void find_names(struct types_file *types, const struct kernel_member *members,
                       struct wanted_names *names, size_t count)
{
    AUTO_FREE char *text = NULL;
    size_t capacity = 0;
    ssize_t size;
    fseek(types->file, (long)types->header.hdr_len + types->header.str_off, SEEK_SET);
    for (uint32_t offset = 0;
         offset < types->header.str_len && (size = getdelim(&text, &capacity, '\0', types->file)) > 0;
         offset += (uint32_t)size) {
        for (size_t i = 0; i < count; i++) {
            if (text[0] == members[i].type[0] && strcmp(text, members[i].type) == 0)
                names[i].type = offset;
            if (text[0] == members[i].name[0] && strcmp(text, members[i].name) == 0)
                names[i].name = offset;
        }
    }
}

/* The number of bytes that follow a type's header, or -1 for a kind that is newer than this code. */
static long trailer_size(const struct btf_type *type)
{
    /* In 32-bit words, by kind: once, and for each member. */
    static const struct {
        uint8_t once, each;
    } words[] = {[BTF_KIND_INT] = {1, 0},   [BTF_KIND_ARRAY] = {3, 0},   [BTF_KIND_STRUCT] = {0, 3},
                 [BTF_KIND_UNION] = {0, 3}, [BTF_KIND_ENUM] = {0, 2},    [BTF_KIND_FUNC_PROTO] = {0, 2},
                 [BTF_KIND_VAR] = {1, 0},   [BTF_KIND_DATASEC] = {0, 3}, [17 /* DECL_TAG */] = {1, 0},
                 [19 /* ENUM64 */] = {0, 3}};
    uint32_t kind = BTF_INFO_KIND(type->info);
    return kind < sizeof words / sizeof *words
               ? 4 * (words[kind].once + words[kind].each * (long)BTF_INFO_VLEN(type->info))
               : -1;
}

static void index_composites(struct types_file *types, const struct wanted_names *names, size_t count)
{
    long position = (long)types->header.hdr_len + types->header.type_off,
         end = position + types->header.type_len;
    struct btf_type type;
    fseek(types->file, position, SEEK_SET);
    for (uint32_t id = 1; position < end && fread_unlocked(&type, sizeof type, 1, types->file) == 1; id++) {
        long trailer = trailer_size(&type);
        if (trailer < 0)
            return;
        position += (long)sizeof type;
        bool wanted = type.name_off == 0;
        if (BTF_INFO_KIND(type.info) == BTF_KIND_STRUCT || BTF_INFO_KIND(type.info) == BTF_KIND_UNION) {
            for (size_t i = 0; i < count; i++)
                wanted |= type.name_off == names[i].type;
            if (wanted)
                VEC_PUSH(&types->composites,
                         ((struct composite){id, type.name_off, (uint32_t)position,
                                             (uint16_t)BTF_INFO_VLEN(type.info), BTF_INFO_KFLAG(type.info)}));
        }
        position += trailer;
        /* Reading is faster than seeking, which costs a system call each time. */
        for (char skipped[256]; trailer > 0; trailer -= (long)sizeof skipped)
            if (!fread_unlocked(skipped, MIN((size_t)trailer, sizeof skipped), 1, types->file))
                return;
    }
}

static bool find_member(const struct types_file *types, const struct composite *composite, uint32_t name,
                        int depth, uint32_t *bit_offset)
{
    AUTO_FREE struct btf_member *members = memory_allocate(composite->members + 1U, sizeof *members);
    fseek(types->file, composite->position, SEEK_SET);
    size_t count = fread(members, sizeof *members, composite->members, types->file);
    for (const struct btf_member *member = members; member < members + count; member++) {
        uint32_t inner_offset = 0;
        bool found = member->name_off == name;
        if (member->name_off == 0 && depth < NESTING_MAX)
            VEC_EACH(inner, &types->composites)
                found |=
                    inner->id == member->type && find_member(types, inner, name, depth + 1, &inner_offset);
        if (found) {
            *bit_offset = inner_offset +
                          (composite->has_bitfields ? BTF_MEMBER_BIT_OFFSET(member->offset) : member->offset);
            return true;
        }
    }
    return false;
}

void kernel_types_find(const char *path, struct kernel_member *members, size_t count)
{
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    struct types_file types = {.file = file};
    if (!file || fread(&types.header, sizeof types.header, 1, file) != 1 || types.header.magic != BTF_MAGIC)
        return;
    AUTO_FREE struct wanted_names *names = memory_allocate(count, sizeof *names);
    find_names(&types, members, names, count);
    index_composites(&types, names, count);
    for (size_t i = 0; i < count; i++)
        VEC_EACH(composite, &types.composites)
            if (!members[i].found && names[i].type && names[i].name && composite->name == names[i].type)
                members[i].found = find_member(&types, composite, names[i].name, 0, &members[i].bit_offset);
    VEC_FREE(&types.composites);
}
