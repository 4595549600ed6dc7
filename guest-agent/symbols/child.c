#include "symbols/child.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/map.h"
#include "base/scope.h"
#include "base/text.h"
#include "symbols/demangle.h"
#include "symbols/jit_map.h"
#include "symbols/kallsyms.h"
#include "symbols/protocol.h"
#include "symbols/sandbox.h"

enum {
    KALLSYMS_SIZE_MAX = 128 << 20
};

/* Only the members of its kind are used. It lasts as long as the process. */
struct source {
    enum source_kind kind;
    struct elf_file elf;
    struct jit_map jit;
    struct symbol_table kernel;
    byte_vec kernel_text;
};

/* If its owner truncates the file, this process dies of SIGBUS, and the agent starts another. */
static const void *map_file(int fd, size_t *size)
{
    off_t end = lseek(fd, 0, SEEK_END);
    *size = (size_t)end;
    void *bytes = end > 0 ? mmap(NULL, *size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    return bytes == MAP_FAILED ? NULL : bytes;
}

static bool load_kernel(struct source *source, int fd)
{
    symbol_table_deinit(&source->kernel);
    if (file_read_fd(fd, KALLSYMS_SIZE_MAX, &source->kernel_text) == 0)
        kallsyms_parse(&source->kernel, (char *)source->kernel_text.items);
    return source->kernel.symbols.count > 0;
}

static struct source_facts load(struct source *source, enum child_verb verb, int fd)
{
    if (source->kind == SOURCE_KERNEL)
        return (struct source_facts){.usable = load_kernel(source, fd)};
    if (source->kind == SOURCE_JIT) {
        jit_map_update(&source->jit, fd);
        return (struct source_facts){.usable = true};
    }
    size_t size;
    const void *bytes = map_file(fd, &size);
    if (bytes && verb == CHILD_DEBUG)
        return (struct source_facts){.usable = elf_file_add_debug(&source->elf, bytes, size)};
    if (!bytes || !elf_file_init(&source->elf, bytes, size))
        return (struct source_facts){0};
    return (struct source_facts){
        .usable = true, .stripped = !source->elf.has_symtab, .build_id = source->elf.build_id};
}

static void find(const struct source *source, uint64_t address, byte_vec *reply)
{
    const char *found = source->kind == SOURCE_ELF   ? elf_file_find(&source->elf, &address)
                        : source->kind == SOURCE_JIT ? symbol_table_find(&source->jit.table, address)
                                                     : symbol_table_find(&source->kernel, address);
    char name[SYMBOL_NAME_SIZE] = "";
    if (found && source->kind == SOURCE_ELF)
        demangle_name(found, name, sizeof name);
    else if (found)
        TEXT_COPY(name, found);
    byte_vec_append(reply, &address, sizeof address);
    byte_vec_append(reply, name, strlen(name) + 1);
}

static bool receive(struct child_request *request, int *fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *fd)];
    struct iovec part = {request, sizeof *request};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    if (recvmsg(STDIN_FILENO, &message, 0) != sizeof *request)
        return false;
    if (CMSG_FIRSTHDR(&message))
        memcpy(fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof *fd);
    return request->count <= SYMBOLIZER_BATCH;
}

static bool serve_one(struct map *sources, byte_vec *reply)
{
    struct child_request request;
    AUTO_CLOSE int fd = -1;
    if (!receive(&request, &fd))
        return false;
    struct source *source = map_get(sources, request.source);
    if (!source) {
        source = NEW(struct source);
        source->kind = request.kind;
        map_put(sources, request.source, source);
    }
    reply->count = 0;
    if (request.verb == CHILD_FIND) {
        for (size_t i = 0; i < request.count; i++)
            find(source, request.addresses[i], reply);
    } else {
        struct source_facts facts = load(source, request.verb, fd);
        byte_vec_append(reply, &facts, sizeof facts);
    }
    return write(STDIN_FILENO, reply->items, reply->count) > 0;
}

_Noreturn void symbol_child_run(void)
{
    prctl(PR_SET_NAME, "vmperf-symbols");
    struct error error = {0};
    bool confined = sandbox_enter(&error) == 0;
    bool serving = write(STDIN_FILENO, &error, sizeof error) > 0 && confined;
    struct map sources = {0};
    byte_vec reply = {0};
    while (serving)
        serving = serve_one(&sources, &reply);
    /* Exit handlers would need what the sandbox denies. */
    _exit(!confined);
}
