#include "privileged/exits_program.h"

#include <bpf/bpf.h>
#include <sys/ioctl.h>

#include "base/scope.h"
#include "ebpf/object.h"
#include "perf/counter.h"
#include "perf/namespace.h"
#include "perf/tracefs.h"
#include "privsep/bpf_memory.h"

EBPF_IMAGE(exits_object);

/* Each architecture has only some of their tracepoints. */
static const char *const detail_programs[] = {"vmperf_msr", "vmperf_port", "vmperf_mmio", "vmperf_doorbell",
                                              "vmperf_register"};

static int create_bank(size_t row_size)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
    return bpf_map_create(BPF_MAP_TYPE_ARRAY, "vmperf_bank", sizeof(uint32_t), (uint32_t)row_size,
                          LAYOUT_BANK_ROWS, &options);
}

static const char *exit_program(bool is_timed)
{
    return is_timed ? "vmperf_exit" : "vmperf_count";
}

static int load(struct exits_program *program, enum exits_mode mode, struct error *error)
{
    struct ebpf *object = program->object;
    ebpf_leave_out(object, exit_program(mode < EXITS_TIME));
    if (mode < EXITS_TIME)
        ebpf_leave_out(object, "vmperf_entry");
    for (size_t i = 0; mode != EXITS_DETAIL && i < ARRAY_COUNT(detail_programs); i++)
        ebpf_leave_out(object, detail_programs[i]);
    AUTO_CLOSE int model = create_bank(program->row_size);
    if (model < 0)
        return error_errno(error, errno, "cannot create a map");
    ebpf_set_inner_map(object, "banks", model);
    if (ebpf_load(object, error) < 0)
        return -1;
    program->watched_fd = ebpf_map_fd(object, "watched");
    program->vms_fd = ebpf_map_fd(object, "vms");
    program->threads_fd = ebpf_map_fd(object, "threads");
    program->free_rows_fd = ebpf_map_fd(object, "free_rows");
    program->banks_fd = ebpf_map_fd(object, "banks");
    return 0;
}

static int attach(struct exits_program *program, enum exits_mode mode, uint64_t id, struct error *error)
{
    struct ebpf *object = program->object;
    for (size_t i = 0; mode == EXITS_DETAIL && i < ARRAY_COUNT(detail_programs); i++)
        if (ebpf_attach(object, detail_programs[i], error) < 0 && error->code != ENOENT)
            return -1;
    /* The program runs on every CPU, whichever event carries it. A disabled one adds no work of perf's. */
    struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT, .config = id, .disabled = 1};
    AUTO_CLOSE int exit_fd = perf_open(&attr, 0, -1, -1, 0);
    if (exit_fd < 0 ||
        ioctl(exit_fd, PERF_EVENT_IOC_SET_BPF, ebpf_program_fd(object, exit_program(mode >= EXITS_TIME))) < 0)
        return error_errno(error, errno, "cannot attach to kvm:kvm_exit");
    if (mode >= EXITS_TIME && ebpf_attach(object, "vmperf_entry", error) < 0)
        return -1;
    program->exit_fd = scope_take_fd(&exit_fd);
    return 0;
}

int exits_program_load(struct exits_program *program, enum exits_mode mode,
                       const struct layout_settings *settings, struct error *error)
{
    uint64_t id = 0;
    if (perf_check_first_pid_namespace(error) < 0 || perf_tracepoint_id("kvm", "kvm_exit", &id, error) < 0)
        return -1;
    *program = (struct exits_program){.exit_fd = -1, .row_size = layout_row_size(mode)};
    program->object = ebpf_open(exits_object, exits_object_size, settings, sizeof *settings, error);
    if (program->object && load(program, mode, error) == 0 && attach(program, mode, id, error) == 0)
        return 0;
    ebpf_close(program->object);
    program->object = NULL;
    return -1;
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
