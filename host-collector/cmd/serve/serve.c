/* vmperf serve: every VM of this host, for good, as Prometheus metrics and as a history. */
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>

#include "base/clock.h"
#include "base/command.h"
#include "base/log.h"
#include "base/notices.h"
#include "base/scope.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "cmd/measure_flags.h"
#include "cmd/runtime.h"
#include "cmd/serve/config.h"
#include "views/prometheus/http.h"

#define PACKAGED_CONFIG "/etc/vmperf/vmperf.ini"

enum {
    SETTLING_SECONDS = 10
};

struct serve_run {
    struct measure_options measure;
    const char *config_path; /* or NULL */
    bool only_checks;
    bool listen_given;
    struct endpoint listen;

    user_name_vec allowed_users;
    struct readers readers;
    struct config config;
    uint64_t serve_hash;  /* of the [serve] section that is in force */
    pthread_mutex_t lock; /* over these two, which the HTTP thread reads */
    struct metrics metrics;
    struct health health;
    struct notices log; /* of the session's messages, some of which guests cause */
    struct runtime runtime;
    struct session *session;
    struct watch measured; /* the last that the session asked for */
    struct history_options history_options;
    struct history_writer *history; /* or NULL */
    bool has_settled;
    const struct sample *sample; /* during a tick */
    uv_signal_t hangup;
    unsigned local_agent_absences; /* in samples */
};

enum {
    MESSAGES_PER_MINUTE = 1000
};

enum {
    OPTION_LISTEN,
    OPTION_ALLOW_USER,
    OPTION_CONFIG,
    OPTION_CHECK_CONFIG,
};

static const struct option_spec specs[] = {
    {OPTION_LISTEN, 0, "listen", "HOST:PORT", "where to serve /metrics (default " ENDPOINT_DEFAULT ")"},
    {OPTION_ALLOW_USER, 0, "allow-user", "USER,...",
     "further users who may read /metrics on a loopback address,\nbesides root, the caller and prometheus"},
    {OPTION_CONFIG, 0, "config", "FILE",
     "targets and events for each VM, read again on SIGHUP;\nthe flags hold for the VMs that it does not "
     "match"},
    {OPTION_CHECK_CONFIG, 0, "check-config", NULL,
     "check the settings and the flags, and exit without serving;\nFILE defaults to " PACKAGED_CONFIG},
    {0},
};

static const struct measure_defaults defaults = {
    .events = WATCH_DEFAULT_EVENTS, .exits = EXITS_COUNT, .selector = TARGET_KIND_COUNT};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct serve_run *server = target;
    if (id == OPTION_CHECK_CONFIG) {
        server->only_checks = true;
        server->config_path = server->config_path ? server->config_path : PACKAGED_CONFIG;
        return 0;
    }
    if (id == OPTION_ALLOW_USER)
        return user_names_parse(&server->allowed_users, value, error);
    if (id == OPTION_CONFIG) {
        server->config_path = value;
        return 0;
    }
    server->listen_given = true;
    return endpoint_parse(value, &server->listen, error);
}

static bool parse_arguments(struct serve_run *server, int argc, char **argv, int *status)
{
    struct measure_options *measure = &server->measure;
    const struct option_group groups[] = {
        {"Service", specs, apply_option, server}, history_option_group(&server->history_options),
        vm_filter_options(&measure->filter),      measure_target_options(measure),
        measure_event_options(measure),           measure_host_options(measure),
        measure_detail_options(measure),          measure_interval_options(measure),
    };
    struct options options = {
        .usage = "vmperf serve [WHERE] [WHAT] [-I MS] [--listen HOST:PORT] [--allow-user USER,...] [--config "
                 "FILE]\n                    [--history DIR]",
        .about =
            "Serves Prometheus metrics for the VMs of this host as they come and go. Here the defaults are\n"
            "no target, --host-events none and --exits count. It refuses --top, --per-process and "
            "--per-thread.",
        .examples = "  vmperf serve                           every VM from outside\n"
                    "  vmperf serve -n nginx -n postgres      and these processes in each guest\n"
                    "  vmperf serve --config /etc/vmperf/vmperf.ini",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
        .hints = measure_hints,
    };
    return options_parse(&options, argc, argv, status);
}

static const struct watch *watch_for(void *context, const struct vm_identity *vm)
{
    struct serve_run *server = context;
    config_default_overhead(&server->config, server->measure.watch.overhead_ppm);
    const struct watch *watch = config_watch_for(&server->config, vm);
    return watch ? watch : &server->measure.watch;
}

/* It has more than /metrics shows. */
static const struct watch *measured_watch_for(void *context, const struct vm_identity *vm)
{
    struct serve_run *server = context;
    watch_deinit(&server->measured);
    (server->history_options.folder.path ? history_extend_watch : watch_copy)(&server->measured,
                                                                              watch_for(server, vm));
    server->measured.waits = WAITS_ON;
    return &server->measured;
}

/* Joins the flags, the file and the defaults, in that order. Returns the exit status. */
static int settle(struct serve_run *server)
{
    struct measure_options *measure = &server->measure;
    struct error error;
    if (!server->listen_given)
        endpoint_parse(ENDPOINT_DEFAULT, &server->listen, NULL);
    if (measure->watch.events.count == 0)
        event_specs_parse(&measure->watch.events, defaults.events, NULL);
    if (config_check_events(&measure->watch.events, &error) < 0)
        return command_fail(STATUS_USAGE, &error);
    if (server->config_path) {
        if (config_read(&server->config, server->config_path, &measure->watch.events, &error) < 0)
            return command_fail(error.code ? STATUS_FAILED : STATUS_USAGE, &error);
        config_complete_measure(&server->config, measure);
        if (server->config.has_listen && !server->listen_given)
            server->listen = server->config.listen;
        server->serve_hash = server->config.serve_hash;
        VEC_EACH(user, &server->config.allowed_users)
            VEC_PUSH(&server->allowed_users, *user);
    }
    history_options_complete(&server->history_options, &server->config.history);
    measure->attribute_steal |= server->history_options.folder.path && !measure->filter.local;
    if (user_names_check(&server->allowed_users, &error) < 0 ||
        measure_finish(measure, &defaults, NULL, &error) < 0 ||
        metrics_check_watch(&measure->watch, &error) < 0)
        return command_fail(STATUS_USAGE, &error);
    return STATUS_OK;
}

static void count_dropped(struct serve_run *server, uint64_t messages)
{
    pthread_mutex_lock(&server->lock);
    server->health.messages_dropped += messages;
    pthread_mutex_unlock(&server->lock);
}

/* A service must never wait for stderr. O_NONBLOCK would affect all who share it, but a writable pipe takes a
 * page. */
static void log_without_waiting(void *context, const char *text)
{
    struct serve_run *server = context;
    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&output, 1, 0) == 1 && output.revents == POLLOUT)
        log_message("%.*s", text_fit(text, NOTICE_TEXT_SIZE), text);
    else
        count_dropped(server, 1);
}

/* An answer to the operator is not subject to the rate limit. */
static void answer(struct serve_run *server, const char *format, ...) PRINTF_LIKE(2);

static void answer(struct serve_run *server, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_without_waiting(server, text);
}

static void on_config(void *context, struct broker_message *reply, const struct error *failure)
{
    struct serve_run *server = context;
    const char *path = server->config_path;
    struct config config = {0};
    struct error error;
    if (reply && config_parse(&config, path, reply->data.count ? (const char *)reply->data.items : "",
                              reply->data.count, &server->measure.watch.events, &error) < 0)
        failure = &error;
    pthread_mutex_lock(&server->lock);
    server->health.reloads++;
    server->health.reload_failed = failure != NULL;
    if (!failure) {
        config_deinit(&server->config);
        server->config = config;
        metrics_rewatch(&server->metrics);
    }
    pthread_mutex_unlock(&server->lock);
    if (failure) {
        answer(server, "%s\n  The old settings stay in force.", failure->text);
        return;
    }
    session_rewatch(server->session);
    answer(server, "reloaded %s, with %zu [vm] section%s%s", path, config.sections.count,
           config.sections.count == 1 ? "" : "s",
           config.serve_hash == server->serve_hash ? "" : "; the changes under [serve] take a restart");
}

static void on_hangup(uv_signal_t *handle, int signal)
{
    (void)signal;
    struct serve_run *server = CONTAINER_OF(handle, struct serve_run, hangup);
    if (server->config_path)
        broker_send(server->runtime.broker, (struct broker_request){.kind = REQUEST_READ_CONFIG}, on_config,
                    server);
    else
        answer(server, "SIGHUP: there is no --config file to reload");
}

static int on_sample(void *context, const struct sample *sample, struct error *error)
{
    struct serve_run *server = context;
    pthread_mutex_lock(&server->lock);
    metrics_take_sample(&server->metrics, sample);
    pthread_mutex_unlock(&server->lock);
    server->sample = sample;
    VEC_EACH(vm, &sample->vms)
        server->local_agent_absences += server->measure.filter.local && vm->agent == AGENT_LOST;
    /* Not at the first, since a signal that ends the whole service may reach the agent first. */
    if (server->local_agent_absences > 2)
        return error_set(error,
                         "the agent of --local has ended, and cannot be started again without privileges");
    return 0;
}

static int on_interval(void *context, const struct snapshot *interval, struct error *error)
{
    (void)error;
    struct serve_run *server = context;
    pthread_mutex_lock(&server->lock);
    metrics_take_interval(&server->metrics, interval);
    pthread_mutex_unlock(&server->lock);
    /* All agents set up at once at the start, and a VM must not be blamed for that work of ours. */
    server->has_settled |= server->history && (!session_is_attaching(server->session) ||
                                               server->sample->elapsed_ns > SETTLING_SECONDS * NS_PER_SECOND);
    if (server->has_settled)
        history_writer_add(server->history, server->sample, interval, session_is_ending(server->session));
    return 0;
}

static void on_message(void *context, const char *text)
{
    struct serve_run *server = context;
    server->log.dropped = 0;
    notices_say(&server->log, "%s", text);
    count_dropped(server, server->log.dropped);
}

static int run_session(struct serve_run *server, int listener, const char *address)
{
    uv_loop_t *loop = &server->runtime.loop;
    struct error error;
    server->readers.broker = server->runtime.broker;
    const struct http_options options = {&server->metrics, &server->health, &server->lock,
                                         endpoint_is_loopback(listener) ? readers_admit : NULL,
                                         &server->readers};
    struct http *http = http_create(listener, &options, &error);
    if (!http)
        return command_fail(STATUS_FAILED, &error);
    struct history_link link = {server->runtime.broker, log_without_waiting, server};
    if (server->runtime.plan.history && !(server->history = history_start(&link, &error))) {
        http_destroy(http);
        return command_fail(STATUS_FAILED, &error);
    }
    uv_signal_init(loop, &server->hangup);
    uv_signal_start(&server->hangup, on_hangup, SIGHUP);
    answer(server, "serving http://%s/metrics", address);

    int status;
    session_run(server->session, &status);
    uv_close((uv_handle_t *)&server->hangup, NULL);
    signal(SIGHUP, SIG_IGN);
    broker_forget(server->runtime.broker, server);
    broker_close_lane(server->runtime.broker, LANE_CLIENTS);
    http_destroy(http);
    history_writer_stop(server->history);
    return status;
}

static int serve(struct serve_run *server)
{
    struct error error;
    char address[ENDPOINT_TEXT_SIZE];
    AUTO_CLOSE int listener = endpoint_listen(&server->listen, address, &error);
    if (listener < 0)
        return command_fail(STATUS_FAILED, &error);
    if (server->allowed_users.count && !endpoint_is_loopback(listener)) {
        error_format(&error, 0, "allow-user needs a loopback address: on %s, anybody can read /metrics",
                     address);
        return command_fail(STATUS_USAGE, &error);
    }
    bool keeps_history = server->history_options.folder.path != NULL;
    if (readers_init(&server->readers, &server->allowed_users, &server->runtime.plan, &error) < 0 ||
        (keeps_history && history_plan(&server->history_options, &server->runtime.plan, &error) < 0))
        return command_fail(STATUS_FAILED, &error);

    server->metrics = (struct metrics){.watch_for = watch_for, .context = server};
    server->health = (struct health){.started_wall_ns = clock_wall_ns(),
                                     .interval_ns = server->measure.interval_ns,
                                     .has_config = server->config_path != NULL};
    server->log = (struct notices){.deliver = log_without_waiting,
                                   .context = server,
                                   .burst = MESSAGES_PER_MINUTE,
                                   .period_ns = 60 * NS_PER_SECOND / MESSAGES_PER_MINUTE};
    server->runtime.plan.config_path = server->config_path;
    server->runtime.plan.config_size_max = CONFIG_SIZE_MAX;
    server->runtime.plan.allows[REQUEST_READ_CONFIG] = server->config_path != NULL;
    struct session_options options = {
        .measure = &server->measure,
        .hooks = {server, .sample = on_sample, .interval = on_interval, .message = on_message,
                  .watch_for = measured_watch_for},
        .endless = true,
        .keeps_samples = keeps_history,
        .checks_settings = true,
    };
    /* The helper processes inherit this, and so outlive a reload that is sent to all of the service. */
    signal(SIGHUP, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    int status;
    server->session = runtime_start_session(&server->runtime, options, &status);
    if (server->session)
        status = run_session(server, scope_take_fd(&listener), address);
    session_destroy(server->session);
    runtime_deinit(&server->runtime);
    return status;
}

/* The host's events are encoded only when the session is planned. */
static int finish_check(const struct serve_run *server)
{
    struct broker_plan plan = {0};
    struct error error;
    int result = session_plan(&plan, &server->measure, &error);
    broker_plan_deinit(&plan);
    if (result < 0)
        return command_fail(STATUS_USAGE, &error);
    size_t sections = server->config.sections.count;
    printf("%s is valid, with %zu [vm] section%s\n", server->config_path, sections, sections == 1 ? "" : "s");
    return STATUS_OK;
}

int serve_command(int argc, char **argv)
{
    struct serve_run server = {.lock = PTHREAD_MUTEX_INITIALIZER, .readers.sockets = -1};
    int status;
    if (parse_arguments(&server, argc, argv, &status) && (status = settle(&server)) == STATUS_OK)
        status = server.only_checks ? finish_check(&server) : serve(&server);
    readers_deinit(&server.readers);
    VEC_FREE(&server.allowed_users);
    metrics_deinit(&server.metrics);
    config_deinit(&server.config);
    history_options_deinit(&server.history_options);
    watch_deinit(&server.measured);
    measure_options_deinit(&server.measure);
    return status;
}
