#include "symbols/child.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/map.h"
#include "base/scope.h"
#include "base/text.h"
#include "symbols/elf_file.h"
#include "symbols/jit_map.h"
#include "symbols/jitdump.h"
#include "symbols/kallsyms.h"
#include "symbols/protocol.h"
#include "symbols/sandbox.h"

enum {
    KALLSYMS_SIZE_MAX = 128 << 20,
    /* One file's debug information may take this part of the heap, and its compressed copy takes more. */
    DEBUG_INFO_DIVISOR = 4,
};

/* Only the fields for its kind are used. It is never freed. */
struct loaded_dso {
    enum dso_kind kind;
    struct elf_file elf;
    struct jit_map jit;
    struct jitdump jitdump;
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

static bool load_kernel(struct loaded_dso *dso, int fd)
{
    symbol_table_deinit(&dso->kernel);
    if (file_read_fd(fd, KALLSYMS_SIZE_MAX, &dso->kernel_text) == 0)
        kallsyms_parse(&dso->kernel, (char *)dso->kernel_text.items);
    return dso->kernel.symbols.count > 0;
}

static struct dso_info load_elf(struct elf_file *file, enum child_operation operation, int fd)
{
    size_t size;
    const void *bytes = map_file(fd, &size);
    if (bytes && operation == CHILD_DEBUG)
        return (struct dso_info){.usable = elf_file_add_debug(file, bytes, size)};
    if (!bytes || !elf_file_init(file, bytes, size))
        return (struct dso_info){0};
    struct dso_info info = {
        .usable = true, .stripped = !file->has_symtab, .identity = {file->image.build_id, file->image.code}};
    TEXT_COPY(info.debug_link, file->debug_link ? file->debug_link : "");
    return info;
}

static struct dso_info load(struct loaded_dso *dso, const struct child_request *request, int fd)
{
    if (request->kind == DSO_ELF)
        return load_elf(&dso->elf, request->operation, fd);
    if (request->kind == DSO_KERNEL)
        return (struct dso_info){.usable = load_kernel(dso, fd)};
    if (request->kind == DSO_JIT)
        jit_map_update(&dso->jit, fd);
    else
        jitdump_update(&dso->jitdump, fd);
    return (struct dso_info){.usable = true};
}

static const char *find_outside_elf(const struct loaded_dso *dso, uint64_t address)
{
    const char *name = symbol_table_find(dso->kind == DSO_KERNEL ? &dso->kernel : &dso->jit.table, address);
    name = name ? name : symbol_table_find(&dso->jitdump.table, address);
    return name ? name : "";
}

static void find(struct loaded_dso *dso, uint64_t address, struct symbol_details details, size_t heap_size,
                 byte_vec *reply)
{
    struct elf_location location;
    char inlined[INLINED_NAMES_SIZE];
    struct symbol_result result = {.name = location.name, .address = address};
    if (dso->kind == DSO_ELF) {
        elf_file_find(&dso->elf, address, &location);
        result.address = location.function_offset;
        result.virtual_address = location.address;
        if (details.rule)
            elf_file_unwind(&dso->elf, location.address, &result.rule);
        if (details.inlined) {
            elf_file_find_inlined(&dso->elf, location.address, heap_size / DEBUG_INFO_DIVISOR, inlined);
            result.inlined = inlined;
        }
        result.problem = dso->elf.problem;
    } else {
        text_abridge(location.name, sizeof location.name, find_outside_elf(dso, address));
        if (details.rule && text_after(location.name, "py::"))
            result.rule.method = UNWIND_PYTHON;
    }
    child_reply_append_symbol(reply, &result);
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

static bool serve_one(struct map *dsos, size_t heap_size, byte_vec *reply)
{
    struct child_request request;
    AUTO_CLOSE int fd = -1;
    if (!receive(&request, &fd))
        return false;
    struct loaded_dso *dso = map_get(dsos, request.dso_id);
    if (!dso) {
        dso = NEW(struct loaded_dso);
        dso->kind = request.kind;
        map_put(dsos, request.dso_id, dso);
    }
    reply->count = 0;
    if (request.operation == CHILD_FIND) {
        for (size_t i = 0; i < request.count; i++)
            find(dso, request.addresses[i], request.details, heap_size, reply);
    } else {
        struct dso_info info = load(dso, &request, fd);
        byte_vec_append(reply, &info, sizeof info);
    }
    return write(STDIN_FILENO, reply->items, reply->count) > 0;
}

_Noreturn void symbol_child_run(const char *heap_size)
{
    prctl(PR_SET_NAME, "vmperf-symbols");
    struct error error = {0};
    memory_exhausted_status = CHILD_OUT_OF_MEMORY;
    size_t heap_bytes = strtoull(heap_size, NULL, 10);
    bool confined = sandbox_enter(heap_bytes, &error) == 0;
    bool serving = write(STDIN_FILENO, &error, sizeof error) > 0 && confined;
    struct map dsos = {0};
    byte_vec reply = {0};
    while (serving)
        serving = serve_one(&dsos, heap_bytes, &reply);
    /* Exit handlers would need what the sandbox denies. */
    _exit(!confined);
}
