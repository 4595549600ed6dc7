#include "privileged/exits_program.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/ioctl.h>

#include "base/scope.h"
#include "base/text.h"
#include "perf/counter.h"
#include "perf/namespace.h"
#include "perf/tracefs.h"
#include "privsep/bpf_memory.h"

/* From embed.cmake. The size is 0 in a build without clang. */
extern const char exits_object[];
extern const size_t exits_object_size;

static int create_bank(size_t row_size)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
    return bpf_map_create(BPF_MAP_TYPE_ARRAY, "vmperf_bank", sizeof(uint32_t), (uint32_t)row_size,
                          LAYOUT_BANK_ROWS, &options);
}

static struct bpf_program *exit_program(const struct exits_program *program, bool timed)
{
    return bpf_object__find_program_by_name(program->object, timed ? "vmperf_exit" : "vmperf_count");
}

static struct bpf_program *entry_program(const struct exits_program *program)
{
    return bpf_object__find_program_by_name(program->object, "vmperf_entry");
}

static int load_object(struct exits_program *program, bool timed, const struct layout_settings *settings,
                       struct error *error)
{
    struct bpf_object *object = program->object;
    bpf_program__set_autoload(exit_program(program, !timed), false);
    bpf_program__set_autoload(entry_program(program), timed);

    struct bpf_map *constants = bpf_object__find_map_by_name(object, ".rodata");
    if (!constants || bpf_map__set_initial_value(constants, settings, sizeof *settings) < 0)
        return error_set(error, "the embedded program has no room for its settings");
    AUTO_CLOSE int model = create_bank(program->row_size);
    if (model < 0 || bpf_map__set_inner_map_fd(bpf_object__find_map_by_name(object, "banks"), model) < 0)
        return error_errno(error, errno, "cannot create a map");
    if (bpf_object__load(object) < 0)
        return error_errno(error, errno, "cannot load the program");

    program->watched_fd = bpf_object__find_map_fd_by_name(object, "watched");
    program->vms_fd = bpf_object__find_map_fd_by_name(object, "vms");
    program->threads_fd = bpf_object__find_map_fd_by_name(object, "threads");
    program->free_rows_fd = bpf_object__find_map_fd_by_name(object, "free_rows");
    program->banks_fd = bpf_object__find_map_fd_by_name(object, "banks");
    return 0;
}

/* NULL for the programs that count and time. */
static const char *detail_tracepoint(const struct bpf_program *hook)
{
    return text_after(bpf_program__section_name(hook), "raw_tracepoint/");
}

/* Each architecture has only some of these tracepoints. The links last as long as the process. */
static int attach_details(const struct exits_program *program, struct error *error)
{
    struct bpf_program *hook;
    bpf_object__for_each_program(
        hook,
        program->object) if (detail_tracepoint(hook) && bpf_program__autoload(hook) &&
                             bpf_raw_tracepoint_open(detail_tracepoint(hook), bpf_program__fd(hook)) < 0 &&
                             errno != ENOENT) return error_errno(error, errno, "cannot attach to kvm:%s",
                                                                 detail_tracepoint(hook));
    return 0;
}

static int attach(struct exits_program *program, bool timed, uint64_t id, struct error *error)
{
    /* The program runs on every CPU, whichever event carries it. A disabled one adds no work of perf's. */
    struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT, .config = id, .disabled = 1};
    AUTO_CLOSE int exit_fd = perf_open(&attr, 0, -1, -1, 0);
    if (exit_fd < 0 ||
        ioctl(exit_fd, PERF_EVENT_IOC_SET_BPF, bpf_program__fd(exit_program(program, timed))) < 0)
        return error_errno(error, errno, "cannot attach to kvm:kvm_exit");
    if (timed) {
        program->entry_fd = bpf_raw_tracepoint_open("kvm_entry", bpf_program__fd(entry_program(program)));
        if (program->entry_fd < 0)
            return error_errno(error, errno, "cannot attach to kvm:kvm_entry");
    }
    program->exit_fd = scope_take_fd(&exit_fd);
    return 0;
}

int exits_program_load(struct exits_program *program, enum exits_mode mode,
                       const struct layout_settings *settings, struct error *error)
{
    bool timed = mode >= EXITS_TIME;
    uint64_t id = 0;
    if (exits_object_size == 0)
        return error_set(error, "this vmperf was built without clang");
    /* The program sees the pids of the first namespace, which cannot be learnt from inside another. */
    if (!perf_is_in_first_pid_namespace())
        return error_set(error, "vmperf runs in a pid namespace");
    if (perf_tracepoint_id("kvm", "kvm_exit", &id, error) < 0)
        return -1;

    libbpf_set_print(NULL);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "vmperf");
    *program = (struct exits_program){.exit_fd = -1, .entry_fd = -1, .row_size = layout_row_size(mode)};
    program->object = bpf_object__open_mem(exits_object, exits_object_size, &options);
    if (!program->object)
        return error_errno(error, errno, "cannot open the embedded program");
    struct bpf_program *hook;
    bpf_object__for_each_program(hook, program->object) if (detail_tracepoint(hook))
        bpf_program__set_autoload(hook, mode == EXITS_DETAIL);
    if (load_object(program, timed, settings, error) < 0 || attach_details(program, error) < 0 ||
        attach(program, timed, id, error) < 0) {
        bpf_object__close(program->object);
        program->object = NULL;
        return -1;
    }
    return 0;
}

int exits_program_add_bank(const struct exits_program *program, uint32_t bank)
{
    AUTO_CLOSE int fd = create_bank(program->row_size);
    if (fd < 0 || bpf_map_update_elem(program->banks_fd, &bank, &fd, BPF_ANY) < 0)
        return -1;
    /* The queue has room for every row that there can be. */
    for (uint32_t i = 0; i < LAYOUT_BANK_ROWS; i++)
        exits_program_offer_row(program, bank * LAYOUT_BANK_ROWS + i);
    return scope_take_fd(&fd);
}

int exits_program_watch(const struct exits_program *program, uint32_t pid, uint32_t index)
{
    return bpf_map_update_elem(program->watched_fd, &pid, &index, BPF_ANY) < 0 ? -1 : 0;
}

void exits_program_unwatch(const struct exits_program *program, uint32_t pid)
{
    bpf_map_delete_elem(program->watched_fd, &pid);
}

void exits_program_forget_thread(const struct exits_program *program, uint32_t pid, uint32_t tid)
{
    uint64_t thread = (uint64_t)pid << 32 | tid;
    bpf_map_delete_elem(program->threads_fd, &thread);
}

int exits_program_offer_row(const struct exits_program *program, uint32_t row)
{
    return bpf_map_update_elem(program->free_rows_fd, NULL, &row, BPF_ANY) < 0 ? -1 : 0;
}
