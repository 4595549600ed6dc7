/* Starting the broker drops the caller's privileges for good, so each case that does it runs in a child
 * process. */
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"
#include "cmd/runtime.h"
#include "privileged/discover/vmm_root.h"
#include "privileged/least_privilege.h"
#include "privileged/vsock_guard.h"
#include "privileges/capability.h"
#include "support/scratch.h"
#include "support/unit.h"

#define CHECK(condition) check(condition, #condition, __LINE__)

enum {
    SERVICE_USER = 54321,
    MANY_FDS = 700,
};

static char folder[] = "/tmp/vmperf-broker-XXXXXX";

static void check(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: %s\n", line, condition);
    _exit(1);
}

/* The child ends with exit, so that the leak check runs without privileges too. */
static void in_child(void (*body)(void))
{
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        body();
        exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void need_root(void)
{
    if (geteuid() != 0) {
        print_message("only root can change user and root directory\n");
        skip();
    }
}

static uint64_t status_field(pid_t pid, const char *name)
{
    char text[4096];
    file_read(text, sizeof text, "/proc/%d/status", pid);
    const char *line = strstr(text, name);
    return line ? strtoull(line + strlen(name), NULL, 16) : UINT64_MAX;
}

static struct runtime runtime;

static void start(void)
{
    CHECK(runtime_start(&runtime, NULL, false, NULL) == 0);
}

static pid_t newest_child(pid_t parent)
{
    char text[256];
    file_read(text, sizeof text, "/proc/%d/task/%d/children", parent, parent);
    long pid = 0;
    for (char *next = text; *next > ' '; next += strspn(next, " "))
        pid = strtol(next, &next, 10);
    return (pid_t)pid;
}

static pid_t broker_pid(void)
{
    return newest_child(getpid());
}

/* Returns the error's code, or 0. */
static int ask(enum request_kind kind, uint32_t index)
{
    struct error error = {0};
    broker_call(runtime.broker, (struct broker_request){kind, .index = index}, NULL, &error);
    return error.code;
}

static void on_reply(void *code, struct broker_message *reply, const struct error *failure)
{
    *(int *)code = reply ? 0 : failure->code;
}

static int ask_slowly(struct broker_request request)
{
    int code = -1;
    broker_send(runtime.broker, request, on_reply, &code);
    uv_run(&runtime.loop, UV_RUN_DEFAULT);
    return code;
}

static void split_privileges(void)
{
    uint64_t had = status_field(getpid(), "CapPrm:");
    bool was_root = geteuid() == 0;
    runtime.plan.allows[REQUEST_SCAN] = true;
    start();
    const uint64_t for_scans =
        CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_DAC_READ_SEARCH) | CAPABILITY(CAP_SYS_PTRACE);
    CHECK(status_field(broker_pid(), "CapPrm:") == (had & for_scans));
    pid_t parser = newest_child(broker_pid());
    CHECK(status_field(broker_pid(), "Seccomp:") == 2 && status_field(parser, "CapPrm:") == 0);
    uint64_t filters = status_field(getpid(), "Seccomp_filters:");
    CHECK(status_field(broker_pid(), "Seccomp_filters:") > filters &&
          status_field(parser, "Seccomp_filters:") > filters);
    CHECK(!was_root || status_field(parser, "Uid:") == 0x65534);
    static const char *const sets[] = {"CapPrm:", "CapEff:", "CapInh:", "CapAmb:"};
    for (size_t i = 0; i < ARRAY_COUNT(sets); i++)
        CHECK(status_field(getpid(), sets[i]) == 0);
    CHECK(status_field(getpid(), "NoNewPrivs:") == 1);
    CHECK(setuid(0) < 0);
    if (was_root)
        CHECK(getuid() == 65534 && getgid() == 65534 && getgroups(0, NULL) == 0 &&
              status_field(getpid(), "CapBnd:") == 0);
    runtime_deinit(&runtime);
}

static void the_caller_loses_its_privileges(void **state)
{
    (void)state;
    in_child(split_privileges);
}

static void split_as_plain_user(void)
{
    CHECK(setgroups(0, NULL) == 0 && setgid(SERVICE_USER) == 0 && setuid(SERVICE_USER) == 0);
    split_privileges();
    CHECK(getuid() == SERVICE_USER);
}

static void split_as_service_user(void)
{
    CHECK(prctl(PR_SET_KEEPCAPS, 1UL) == 0 && setgid(SERVICE_USER) == 0 && setuid(SERVICE_USER) == 0);
    uint32_t granted = CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_CHOWN);
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{granted, granted, granted}};
    CHECK(syscall(SYS_capset, &header, sets) == 0);
    CHECK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE, 0UL, 0UL) == 0);
    split_privileges();
}

static void other_users_can_split_too(void **state)
{
    (void)state;
    need_root();
    in_child(split_as_plain_user);
    in_child(split_as_service_user);
}

static size_t open_fds(pid_t pid)
{
    int_vec fds = {0};
    file_list_numbers(&fds, "/proc/%d/fd", pid);
    size_t count = fds.count;
    VEC_FREE(&fds);
    return count;
}

static void pass_messages(void)
{
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    size_t before = open_fds(getpid());
    static uint8_t large[900000];
    memset(large, 7, sizeof large);
    if (fork() == 0) {
        for (int round = 0; round < 3; round++) {
            struct broker_message reply = {0};
            byte_vec_append(&reply.data, large, sizeof large);
            for (int i = 0; i < MANY_FDS; i++)
                VEC_PUSH(&reply.fds, open("/dev/null", O_RDONLY));
            channel_reply(ends[1], &reply, round == 1 ? &(struct error){.code = EDOM} : NULL);
        }
        _exit(0);
    }

    struct broker_message reply = {0};
    bool fds_lost;
    CHECK(channel_receive(ends[0], sizeof large, &reply, &fds_lost) == 0 && !fds_lost && !reply.is_error);
    CHECK(reply.data.count == sizeof large && memcmp(reply.data.items, large, sizeof large) == 0);
    CHECK(reply.fds.count == MANY_FDS && fcntl(reply.fds.items[0], F_GETFD) == FD_CLOEXEC);
    broker_message_deinit(&reply);
    CHECK(channel_receive(ends[0], sizeof large, &reply, &fds_lost) == 0 && reply.is_error &&
          !reply.fds.count);
    CHECK(((struct error *)reply.data.items)->code == EDOM);
    broker_message_deinit(&reply);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) == 0);
    CHECK(channel_receive(ends[0], sizeof large, &reply, &fds_lost) == 0 && fds_lost);
    broker_message_deinit(&reply);
    CHECK(open_fds(getpid()) == before);
}

static void data_descriptors_and_errors_pass(void **state)
{
    (void)state;
    in_child(pass_messages);
}

static void ask_for_the_unplanned(void)
{
    bool *allows = runtime.plan.allows;
    allows[REQUEST_DIAL_ADDRESS] = allows[REQUEST_OPEN_TAP] = allows[REQUEST_GROW_EXIT_BANKS] = true;
    allows[REQUEST_SCAN] = allows[REQUEST_SURVEY_THREADS] = true;
    start();
    for (enum request_kind kind = 0; kind < REQUEST_KIND_COUNT; kind++)
        if (kind != REQUEST_SCAN && kind != REQUEST_SURVEY_THREADS)
            CHECK(ask(kind, 0) == EPERM && ask(kind, UINT32_MAX) == EPERM);
    /* A process that is no VMM. */
    struct proc_stat stat;
    struct error error;
    CHECK(ask_slowly((struct broker_request){.kind = REQUEST_SCAN}) == 0 && proc_read_stat(getpid(), &stat));
    const struct broker_request own = {REQUEST_SURVEY_THREADS, .pid = (uint32_t)getpid(),
                                       .start_ticks = stat.start_ticks};
    CHECK(broker_call(runtime.broker, own, NULL, &error) < 0 && error.code == ESRCH);
    runtime_deinit(&runtime);
}

static void only_the_plan_is_done(void **state)
{
    (void)state;
    in_child(ask_for_the_unplanned);
}

static void use_files_and_command(void)
{
    static struct output_file output;
    CHECK(output_file_open(&output, "final", NULL, NULL) == 0);
    runtime_plan_output(&runtime, &output);
    runtime.plan.config_path = "final";
    runtime.plan.allows[REQUEST_READ_CONFIG] = true;
    CHECK(runtime_start(&runtime, (char *[]){"sleep", "60", NULL}, false, NULL) == 0);

    CHECK(ask(REQUEST_READ_CONFIG, 0) == ENOENT && ask(REQUEST_OUTPUT_STEP, OUTPUT_STEP_COUNT) == EPERM);
    CHECK(ask(REQUEST_OUTPUT_STEP, OUTPUT_PUBLISH) == 0 && ask(REQUEST_OUTPUT_STEP, OUTPUT_DISCARD) == 0);
    CHECK(ask(REQUEST_READ_CONFIG, 0) == 0);
    int status;
    CHECK(child_launch(&runtime.command, NULL) == 0 && ask(REQUEST_STOP_COMMAND, 0) == 0);
    CHECK(waitpid(runtime.command.pid, &status, 0) > 0 && WTERMSIG(status) == SIGTERM);
    CHECK(ask(REQUEST_STOP_COMMAND, 0) == ESRCH);
    runtime_deinit(&runtime);
}

static void planned_files_and_signals_work(void **state)
{
    (void)state;
    in_child(use_files_and_command);
}

static void signal_the_privileged_part(void)
{
    if (geteuid() == 0) /* or we could not signal it afterwards */
        CHECK(setuid(SERVICE_USER) == 0);
    int ends[2];
    char byte;
    CHECK(pipe2(ends, O_NONBLOCK) == 0);
    start();
    CHECK(close(ends[1]) == 0 && read(ends[0], &byte, 1) == 0);
    pid_t privileged = broker_pid();
    static const int harmless[] = {SIGINT, SIGQUIT, SIGHUP, SIGTERM, SIGTSTP};
    for (size_t i = 0; i < ARRAY_COUNT(harmless); i++)
        CHECK(kill(privileged, harmless[i]) == 0 && ask(REQUEST_READ_CONFIG, 0) == EPERM);
    CHECK(kill(privileged, SIGKILL) == 0 && waitpid(privileged, NULL, 0) == privileged);
    CHECK(ask(REQUEST_READ_CONFIG, 0) == EPIPE &&
          ask_slowly((struct broker_request){.kind = REQUEST_SCAN}) == EPIPE);
    runtime_deinit(&runtime);
}

static void the_privileged_part_ignores_signals_and_holds_no_pipe(void **state)
{
    (void)state;
    in_child(signal_the_privileged_part);
}

static void try_what_the_filter_forbids(void)
{
    const struct broker_plan plan = {.allows[REQUEST_SCAN] = true};
    CHECK(least_privilege_apply(&plan, NULL) == 0);
    CHECK(execl("/bin/false", "false", NULL) < 0 && errno == EPERM);
    CHECK(ptrace(PTRACE_ATTACH, getppid(), 0, 0) < 0 && errno == EPERM);
    CHECK(kill(getppid(), 0) < 0 && errno == EPERM);
    CHECK(unlinkat(AT_FDCWD, "none", 0) < 0 && errno == EPERM);
    _exit(0);
}

static void the_broker_starts_no_program_and_does_only_what_its_plan_needs(void **state)
{
    (void)state;
    in_child(try_what_the_filter_forbids);
}

static void vsock_is_guarded(void **state)
{
    (void)state;
    static const uint32_t no_guests[] = {0, 1, 2, UINT32_MAX};
    for (size_t i = 0; i < ARRAY_COUNT(no_guests); i++)
        assert_int_equal(vsock_guard_check(&(struct vsock_facts){no_guests[i], true, true, false}, NULL), -1);
    static const struct {
        struct vsock_facts facts;
        int result;
    } cases[] = {
        {{3, false, false, false}, -1}, {{3, false, false, true}, -1}, {{3, true, false, false}, 0},
        {{3, true, false, true}, -1},   {{3, true, true, false}, 0},   {{3, true, true, true}, 0},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        assert_int_equal(vsock_guard_check(&cases[i].facts, NULL), cases[i].result);
}

static int listen_at(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    TEXT_COPY(address.sun_path, path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 8) == 0);
    return fd;
}

/* A process that listens on "v.sock", as a VMM does, and stops. With `jail` it does so in jail/run. */
static pid_t start_stand_in(bool jail)
{
    pid_t child = fork();
    if (child == 0) {
        CHECK(!jail || (chroot("jail") == 0 && chdir("/run") == 0 && setuid(SERVICE_USER) == 0));
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        listen_at("v.sock");
        _exit(raise(SIGSTOP));
    }
    int status;
    assert_true(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    return child;
}

static void stop_stand_in(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static bool can_dial(pid_t vmm, const char *path, struct error *error)
{
    AUTO_CLOSE int fd = vmm_root_connect(vmm, path, error);
    return fd >= 0;
}

static void a_hybrid_socket_must_be_the_vmms(void **state)
{
    (void)state;
    pid_t vmm = start_stand_in(false);
    int other = listen_at("other.sock");
    struct error error;
    assert_true(can_dial(vmm, "v.sock", NULL));
    assert_false(can_dial(vmm, "other.sock", &error));
    assert_non_null(strstr(error.text, "not to the VMM"));
    assert_false(can_dial(vmm, "/dev/null", NULL));
    close(other);
    stop_stand_in(vmm);
}

static void paths_stay_in_the_vmms_root(void **state)
{
    (void)state;
    need_root();
    char outside[64];
    TEXT_FORMAT(outside, "%s/outside.sock", folder);
    assert_true(mkdir("jail", 0755) == 0 && mkdir("jail/run", 0755) == 0 &&
                chown("jail/run", SERVICE_USER, 0) == 0);
    assert_true(symlink("/run/v.sock", "jail/in") == 0 && symlink(outside, "jail/out") == 0);
    int listeners[] = {listen_at(outside), listen_at("jail/roots.sock")};
    pid_t vmm = start_stand_in(true);

    assert_true(can_dial(vmm, "v.sock", NULL) && can_dial(vmm, "/run/v.sock", NULL));
    assert_true(can_dial(vmm, "/in", NULL) && can_dial(vmm, "../../../run/v.sock", NULL));
    const char *refused[] = {outside, "/out", "../../outside.sock", "/roots.sock"};
    for (size_t i = 0; i < ARRAY_COUNT(refused); i++)
        assert_false(can_dial(vmm, refused[i], NULL));
    for (size_t i = 0; i < ARRAY_COUNT(listeners); i++) {
        assert_int_equal(accept(listeners[i], NULL, NULL), -1);
        close(listeners[i]);
    }
    stop_stand_in(vmm);
}

static void only_regular_files_are_read(void **state)
{
    (void)state;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    AUTO_CLOSE int config = vmm_root_open(getpid(), FIXTURES "/vmm/firecracker.json", "", NULL);
    assert_true(config >= 0);
    const char *refused[] = {"pipe", "/dev/zero", "/proc/version", "."};
    for (size_t i = 0; i < ARRAY_COUNT(refused); i++)
        assert_int_equal(vmm_root_open(getpid(), refused[i], "", NULL), -1);
}

static int enter_folder(void **state)
{
    (void)state;
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_folder(void **state)
{
    (void)state;
    return scratch_remove(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_caller_loses_its_privileges),
        cmocka_unit_test(other_users_can_split_too),
        cmocka_unit_test(data_descriptors_and_errors_pass),
        cmocka_unit_test(only_the_plan_is_done),
        cmocka_unit_test(planned_files_and_signals_work),
        cmocka_unit_test(the_privileged_part_ignores_signals_and_holds_no_pipe),
        cmocka_unit_test(the_broker_starts_no_program_and_does_only_what_its_plan_needs),
        cmocka_unit_test(vsock_is_guarded),
        cmocka_unit_test(a_hybrid_socket_must_be_the_vmms),
        cmocka_unit_test(paths_stay_in_the_vmms_root),
        cmocka_unit_test(only_regular_files_are_read),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
