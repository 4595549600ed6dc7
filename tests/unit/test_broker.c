/* A broker takes its caller's rights for good, so each case that makes one runs in a child process. */
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "privileged/dial.h"
#include "privileged/discover/vmm_root.h"
#include "privileged/vsock_guard.h"
#include "privileges/capability.h"
#include "privsep/privileges.h"
#include "support/scratch.h"
#include "support/unit.h"

#define CHECK(condition) check(condition, #condition, __LINE__)

enum {
    SERVICE_USER = 54321,
};

static char folder[] = "/tmp/vmperf-broker-XXXXXX";

static void check(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: %s\n", line, condition);
    _exit(1);
}

/* The child ends with exit, so that the leak check runs without rights too. */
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

struct inside {
    pid_t pid;
    uint64_t capabilities;
};

static int look_inside(void *state, const vm_process_vec *vms, const struct broker_message *request,
                       struct broker_message *reply, struct error *error)
{
    (void)state, (void)vms, (void)request, (void)error;
    struct inside inside = {getpid(), status_field(getpid(), "CapPrm:")};
    byte_vec_append(&reply->data, &inside, sizeof inside);
    return 0;
}

static int echo_with_fds(void *state, const vm_process_vec *vms, const struct broker_message *request,
                         struct broker_message *reply, struct error *error)
{
    (void)state, (void)vms;
    for (int i = 0; i < BROKER_FDS_MAX; i++)
        VEC_PUSH(&reply->fds, open("/dev/null", O_RDONLY));
    if (!request->data.count)
        return error_errno(error, EDOM, "empty");
    byte_vec_append(&reply->data, request->data.items, request->data.count);
    return 0;
}

static const struct broker_service inspector = {.handle = look_inside}, echo = {.handle = echo_with_fds};
static struct broker_plan plan;

static struct broker *start(void)
{
    VEC_PUSH(&plan.services, &inspector);
    VEC_PUSH(&plan.services, &echo);
    struct broker *broker = broker_create(&plan, NULL);
    CHECK(broker);
    return broker;
}

static struct inside inspect(struct broker *broker)
{
    struct broker_message reply = {0};
    struct inside inside;
    CHECK(broker_call(broker, &inspector, NULL, 0, &reply, NULL) == 0);
    memcpy(&inside, reply.data.items, sizeof inside);
    broker_message_deinit(&reply);
    return inside;
}

static void split_rights(void)
{
    uint64_t had = status_field(getpid(), "CapPrm:");
    bool was_root = geteuid() == 0;
    struct broker *broker = start();
    CHECK(inspect(broker).capabilities == (had & rights_needed(&plan)));
    CHECK(!(rights_needed(&plan) &
            (CAPABILITY(CAP_SETUID) | CAPABILITY(CAP_SYS_MODULE) | CAPABILITY(CAP_KILL))));
    static const char *const sets[] = {"CapPrm:", "CapEff:", "CapInh:", "CapAmb:"};
    for (size_t i = 0; i < ARRAY_COUNT(sets); i++)
        CHECK(status_field(getpid(), sets[i]) == 0);
    CHECK(status_field(getpid(), "NoNewPrivs:") == 1);
    CHECK(setuid(0) < 0);
    if (was_root)
        CHECK(getuid() == 65534 && getgid() == 65534 && getgroups(0, NULL) == 0 &&
              status_field(getpid(), "CapBnd:") == 0);
    broker_destroy(broker);
}

static void the_caller_loses_its_rights(void **state)
{
    (void)state;
    in_child(split_rights);
}

static void split_as_plain_user(void)
{
    CHECK(setgroups(0, NULL) == 0 && setgid(SERVICE_USER) == 0 && setuid(SERVICE_USER) == 0);
    split_rights();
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
    split_rights();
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
    struct broker *broker = start();
    size_t before = open_fds(getpid());
    static uint8_t large[900000];
    memset(large, 7, sizeof large);
    struct broker_message reply = {0};
    struct error error;
    CHECK(broker_call(broker, &echo, large, sizeof large, &reply, NULL) == 0);
    CHECK(reply.data.count == sizeof large && memcmp(reply.data.items, large, sizeof large) == 0);
    CHECK(reply.fds.count == BROKER_FDS_MAX && fcntl(reply.fds.items[0], F_GETFD) == FD_CLOEXEC);
    broker_message_deinit(&reply);
    CHECK(broker_call(broker, &echo, NULL, 0, &reply, &error) < 0 && error.code == EDOM && !reply.fds.count);
    CHECK(open_fds(getpid()) == before);

    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) == 0);
    CHECK(broker_call(broker, &echo, "x", 1, &reply, &error) < 0 && error.code == EMFILE);
    CHECK(open_fds(getpid()) == before && inspect(broker).pid > 0);
    broker_destroy(broker);
}

static void data_descriptors_and_errors_pass(void **state)
{
    (void)state;
    in_child(pass_messages);
}

static void ask_for_the_unplanned(void)
{
    static const struct broker_service stranger = {.handle = look_inside};
    struct broker *broker = start();
    struct broker_message reply = {0};
    struct error error;
    CHECK(broker_call(broker, &stranger, NULL, 0, &reply, &error) < 0 && error.code == EPERM);
    CHECK(broker_file(broker, 0, &error) < 0 && error.code == EPERM);
    CHECK(broker_dial_address(broker, 0, &error) < 0 && error.code == EPERM);
    CHECK(broker_signal_command(broker, SIGTERM, &error) < 0 && error.code == EPERM);
    CHECK(broker_dial_vm(broker, (uint32_t)getpid(), &error) < 0 && error.code == ESRCH);
    broker_destroy(broker);
}

static void only_the_plan_is_done(void **state)
{
    (void)state;
    in_child(ask_for_the_unplanned);
}

static void use_files_and_command(void)
{
    plan.command = fork();
    if (plan.command == 0)
        _exit(pause());
    CHECK(close(open("draft", O_CREAT | O_WRONLY, 0600)) == 0);
    VEC_PUSH(&plan.files, ((struct broker_file){BROKER_FILE_RENAME, "draft", "final"}));
    VEC_PUSH(&plan.files, ((struct broker_file){BROKER_FILE_READ, "final", NULL}));
    VEC_PUSH(&plan.files, ((struct broker_file){BROKER_FILE_REMOVE, "final", NULL}));
    struct broker *broker = start();
    struct error error;
    CHECK(broker_file(broker, 0, NULL) == 0 && broker_file(broker, 1, NULL) > 0);
    CHECK(broker_file(broker, 2, NULL) == 0 && broker_file(broker, 2, NULL) == 0);
    CHECK(broker_file(broker, 1, &error) < 0 && error.code == ENOENT);

    int status;
    CHECK(broker_signal_command(broker, SIGKILL, &error) < 0 && error.code == EPERM);
    CHECK(broker_signal_command(broker, SIGTERM, NULL) == 0);
    CHECK(waitpid(plan.command, &status, 0) > 0 && WTERMSIG(status) == SIGTERM);
    CHECK(broker_signal_command(broker, SIGTERM, &error) < 0 && error.code == ESRCH);
    broker_destroy(broker);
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
    struct broker *broker = start();
    CHECK(close(ends[1]) == 0 && read(ends[0], &byte, 1) == 0);

    pid_t privileged = inspect(broker).pid;
    static const int harmless[] = {SIGINT, SIGQUIT, SIGHUP, SIGTERM, SIGTSTP};
    for (size_t i = 0; i < ARRAY_COUNT(harmless); i++)
        CHECK(kill(privileged, harmless[i]) == 0 && inspect(broker).pid == privileged);
    struct error error;
    CHECK(kill(privileged, SIGKILL) == 0 && waitpid(privileged, NULL, 0) == privileged);
    CHECK(broker_file(broker, 0, &error) < 0 && error.code == EPIPE);
    broker_destroy(broker);
}

static void the_privileged_part_ignores_signals_and_holds_no_pipe(void **state)
{
    (void)state;
    in_child(signal_the_privileged_part);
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
    AUTO_CLOSE int fd = dial_hybrid(vmm, path, error);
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
    byte_vec bytes = {0};
    assert_int_equal(mkfifo("pipe", 0600), 0);
    const char *config = FIXTURES "/vmm/firecracker.json";
    assert_int_equal(vmm_root_read(getpid(), config, 4096, &bytes, NULL), 0);
    assert_int_equal(vmm_root_read(getpid(), config, 16, &bytes, NULL), -1);
    const char *refused[] = {"pipe", "/dev/zero", "/proc/version", "."};
    for (size_t i = 0; i < ARRAY_COUNT(refused); i++)
        assert_int_equal(vmm_root_read(getpid(), refused[i], 4096, &bytes, NULL), -1);
    VEC_FREE(&bytes);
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
        cmocka_unit_test(the_caller_loses_its_rights),
        cmocka_unit_test(other_users_can_split_too),
        cmocka_unit_test(data_descriptors_and_errors_pass),
        cmocka_unit_test(only_the_plan_is_done),
        cmocka_unit_test(planned_files_and_signals_work),
        cmocka_unit_test(the_privileged_part_ignores_signals_and_holds_no_pipe),
        cmocka_unit_test(vsock_is_guarded),
        cmocka_unit_test(a_hybrid_socket_must_be_the_vmms),
        cmocka_unit_test(paths_stay_in_the_vmms_root),
        cmocka_unit_test(only_regular_files_are_read),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
