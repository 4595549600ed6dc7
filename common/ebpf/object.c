#include "ebpf/object.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <malloc.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/scope.h"
#include "base/text.h"
#include "base/vec.h"

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"

struct mapping {
    void *start;
    size_t size;
};

struct link {
    const struct bpf_program *program;
    int fd;
};

struct ebpf {
    struct bpf_object *object;
    VEC(struct link) links;
    VEC(struct mapping) mappings;
};

static struct bpf_map *find_map(const struct ebpf *object, const char *name)
{
    return bpf_object__find_map_by_name(object->object, name);
}

static struct bpf_program *find_program(const struct ebpf *object, const char *name)
{
    return bpf_object__find_program_by_name(object->object, name);
}

struct ebpf *ebpf_open(const char *image, size_t image_size, const void *settings, size_t settings_size,
                       struct error *error)
{
    if (image_size == 0) {
        error_format(error, 0, "this program was built without clang");
        return NULL;
    }
    if (!getenv("VMPERF_DEBUG_BPF"))
        libbpf_set_print(NULL);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "vmperf");
    struct ebpf *object = NEW(struct ebpf);
    object->object = bpf_object__open_mem(image, image_size, &options);
    if (object->object &&
        (!settings || bpf_map__set_initial_value(find_map(object, ".rodata"), settings, settings_size) == 0))
        return object;
    error_format(error, errno, "cannot open the embedded BPF program");
    ebpf_close(object);
    return NULL;
}

void ebpf_close(struct ebpf *object)
{
    if (!object)
        return;
    VEC_EACH(link, &object->links)
        close(link->fd);
    VEC_EACH(mapping, &object->mappings)
        munmap(mapping->start, mapping->size);
    bpf_object__close(object->object);
    VEC_FREE(&object->links);
    VEC_FREE(&object->mappings);
    free(object);
}

void ebpf_set_entries(struct ebpf *object, const char *map, size_t entries)
{
    bpf_map__set_max_entries(find_map(object, map), (uint32_t)entries);
}

void ebpf_set_inner_map(struct ebpf *object, const char *map, int model_fd)
{
    bpf_map__set_inner_map_fd(find_map(object, map), model_fd);
}

void ebpf_leave_out(struct ebpf *object, const char *program)
{
    bpf_program__set_autoload(find_program(object, program), false);
}

int ebpf_load(struct ebpf *object, struct error *error)
{
    int result = bpf_object__load(object->object);
    /* libbpf has just freed the kernel's types, which took megabytes. */
    malloc_trim(0);
    /* libbpf gives ESRCH when it finds no description of the kernel's types. */
    if (result == -ESRCH && !file_exists(KERNEL_BTF))
        return error_set(error, "this kernel has no BTF (CONFIG_DEBUG_INFO_BTF)");
    /* A lack of privileges is EPERM. */
    if (result == -EACCES)
        return error_set(error, "the kernel's verifier or a security module refuses the BPF program");
    return result < 0 ? error_errno(error, -result, "cannot load the BPF program") : 0;
}

int ebpf_map_fd(const struct ebpf *object, const char *map)
{
    return bpf_map__fd(find_map(object, map));
}

int ebpf_program_fd(const struct ebpf *object, const char *program)
{
    return bpf_program__fd(find_program(object, program));
}

void *ebpf_map_array(struct ebpf *object, const char *map, struct error *error)
{
    const struct bpf_map *array = find_map(object, map);
    size_t size = (size_t)bpf_map__max_entries(array) * ((bpf_map__value_size(array) + 7) & ~7U);
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(array), 0);
    if (start == MAP_FAILED) {
        error_format(error, errno, "cannot map the BPF array %s", map);
        return NULL;
    }
    VEC_PUSH(&object->mappings, ((struct mapping){start, size}));
    return start;
}

int ebpf_attach(struct ebpf *object, const char *program, struct error *error)
{
    const struct bpf_program *found = find_program(object, program);
    const char *section = bpf_program__section_name(found);
    /* A tp_btf program has had its tracepoint since it was loaded. */
    int link = bpf_raw_tracepoint_open(text_after(section, "raw_tp/"), bpf_program__fd(found));
    if (link < 0)
        return error_errno(error, errno, "cannot attach to the tracepoint %s", strchr(section, '/') + 1);
    VEC_PUSH(&object->links, ((struct link){found, link}));
    return 0;
}

static struct link *find_link(const struct ebpf *object, const struct bpf_program *program)
{
    VEC_EACH(link, &object->links)
        if (link->program == program)
            return link;
    return NULL;
}

void ebpf_detach(struct ebpf *object, const char *program)
{
    const struct link *link = find_link(object, find_program(object, program));
    if (!link)
        return;
    close(link->fd);
    VEC_REMOVE(&object->links, (size_t)(link - object->links.items));
}

int ebpf_iterate(struct ebpf *object, const char *program)
{
    const struct bpf_program *found = find_program(object, program);
    const struct link *link = find_link(object, found);
    int fd = link ? link->fd : bpf_link_create(bpf_program__fd(found), 0, BPF_TRACE_ITER, NULL);
    if (fd < 0)
        return -1;
    if (!link)
        VEC_PUSH(&object->links, ((struct link){found, fd}));
    int output = bpf_iter_create(fd);
    return output < 0 ? -1 : output;
}

uint64_t ebpf_skipped_runs(const struct ebpf *object, const char *program)
{
    struct bpf_prog_info info = {0};
    uint32_t size = sizeof info;
    bpf_obj_get_info_by_fd(ebpf_program_fd(object, program), &info, &size);
    return info.recursion_misses;
}

int ebpf_run_on_cpu(int program_fd, int cpu)
{
    LIBBPF_OPTS(bpf_test_run_opts, options, .flags = BPF_F_TEST_RUN_ON_CPU, .cpu = (uint32_t)cpu);
    return bpf_prog_test_run_opts(program_fd, &options) < 0 ? -1 : 0;
}
