#include "count/bpf/offsets.h"

#include "base/macros.h"
#include "perf/kernel_types.h"

enum member {
    TID,
    PID,
    STATE,
    OLD_STATE,
    IN_IOWAIT,
    ENTITY,
    RUNTIME,
    GROUP_LEADER,
    THREAD_PID,
    PID_LEVEL,
    PID_NUMBERS,
    UPID_NAMESPACE,
    NAMESPACE_COMMON,
    NAMESPACE_INODE,
    MM,
    ARG_START,
    ARG_END,
    EXE_FILE,
    FILE_PATH,
    PATH_DENTRY,
    DENTRY_NAME,
    NAME_TEXT,
    MEMBER_COUNT,
};

static struct kernel_member members[MEMBER_COUNT] = {
#define MEMBER(id, type_name, member_name) [id] = {.type = (type_name), .name = (member_name)}
    MEMBER(TID, "task_struct", "pid"),
    MEMBER(PID, "task_struct", "tgid"),
    MEMBER(STATE, "task_struct", "__state"),
    MEMBER(OLD_STATE, "task_struct", "state"), /* before Linux 5.14 */
    MEMBER(IN_IOWAIT, "task_struct", "in_iowait"),
    MEMBER(ENTITY, "task_struct", "se"),
    MEMBER(RUNTIME, "sched_entity", "sum_exec_runtime"),
    MEMBER(GROUP_LEADER, "task_struct", "group_leader"),
    MEMBER(THREAD_PID, "task_struct", "thread_pid"),
    MEMBER(PID_LEVEL, "pid", "level"),
    MEMBER(PID_NUMBERS, "pid", "numbers"),
    MEMBER(UPID_NAMESPACE, "upid", "ns"),
    MEMBER(NAMESPACE_COMMON, "pid_namespace", "ns"),
    MEMBER(NAMESPACE_INODE, "ns_common", "inum"),
    MEMBER(MM, "task_struct", "mm"),
    MEMBER(ARG_START, "mm_struct", "arg_start"),
    MEMBER(ARG_END, "mm_struct", "arg_end"),
    MEMBER(EXE_FILE, "mm_struct", "exe_file"),
    MEMBER(FILE_PATH, "file", "f_path"),
    MEMBER(PATH_DENTRY, "path", "dentry"),
    MEMBER(DENTRY_NAME, "dentry", "d_name"),
    MEMBER(NAME_TEXT, "qstr", "name"),
};

static bool all_found(enum member first, enum member last)
{
    while (first <= last && members[first].found)
        first++;
    return first > last;
}

static uint32_t at(enum member member)
{
    return members[member].bit_offset / 8;
}

static void fill(struct kernel_layout *layout)
{
    struct shared_offsets *offsets = &layout->offsets;
    if (!all_found(TID, PID))
        return;
    layout->tid_offset = at(TID);
    layout->pid_offset = at(PID);
    if ((members[STATE].found || members[OLD_STATE].found) && members[IN_IOWAIT].found) {
        offsets->state = at(members[STATE].found ? STATE : OLD_STATE);
        offsets->in_iowait = at(IN_IOWAIT);
        offsets->in_iowait_mask = 1U << members[IN_IOWAIT].bit_offset % 8;
    }
    if (all_found(ENTITY, RUNTIME))
        offsets->runtime = at(ENTITY) + at(RUNTIME);
    if (all_found(GROUP_LEADER, NAMESPACE_INODE)) {
        offsets->group_leader = at(GROUP_LEADER);
        offsets->thread_pid = at(THREAD_PID);
        offsets->pid_level = at(PID_LEVEL);
        offsets->pid_numbers = at(PID_NUMBERS);
        offsets->upid_namespace = at(UPID_NAMESPACE);
        offsets->upid_size = at(UPID_NAMESPACE) + sizeof(void *);
        offsets->namespace_inode = at(NAMESPACE_COMMON) + at(NAMESPACE_INODE);
    }
    if (all_found(MM, NAME_TEXT)) {
        offsets->mm = at(MM);
        offsets->arg_start = at(ARG_START);
        offsets->arg_end = at(ARG_END);
        offsets->exe_file = at(EXE_FILE);
        offsets->file_dentry = at(FILE_PATH) + at(PATH_DENTRY);
        offsets->dentry_name = at(DENTRY_NAME) + at(NAME_TEXT);
    }
}

const struct kernel_layout *offsets_find(void)
{
    static struct kernel_layout layout;
    if (!layout.pid_offset) {
        kernel_types_find(KERNEL_TYPES_PATH, members, ARRAY_COUNT(members));
        fill(&layout);
    }
    return &layout;
}
