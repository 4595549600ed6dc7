#include "cmd/runtime.h"

#include "base/command.h"
#include "base/log.h"
#include "io/loop.h"
#include "privileged/broker_main.h"
#include "privileges/confine.h"

void runtime_plan_output(struct runtime *runtime, struct output_file *output)
{
    runtime->plan.output = output;
    runtime->plan.allows[REQUEST_OUTPUT_STEP] = true;
}

int runtime_drop_privileges(struct error *error)
{
    const char *kept;
    int result = confine_user(&kept, error);
    if (kept)
        log_message("cannot become the user nobody without CAP_SETUID and CAP_SETGID; "
                    "going on with no capabilities, but with root's %s",
                    kept);
    return result;
}

int runtime_start(struct runtime *runtime, char **command, bool with_local_agent, struct error *error)
{
    if (command && child_prepare(&runtime->command, command, error) < 0)
        return -1;
    runtime->plan.command = runtime->command.pid;
    runtime->plan.allows[REQUEST_STOP_COMMAND] = command != NULL;
    if (with_local_agent && local_agent_start(&runtime->local_agent, error) < 0)
        return -1;
    runtime->broker = broker_create(&runtime->plan, broker_main, error);
    if (!runtime->broker)
        return -1;
    if (runtime->plan.output)
        output_file_hand_over(runtime->plan.output);
    if (runtime_drop_privileges(error) < 0)
        return -1;

    int result = uv_loop_init(&runtime->loop);
    if (result < 0)
        return error_errno(error, -result, "cannot create an event loop");
    runtime->has_loop = true;
    return broker_attach(runtime->broker, &runtime->loop, error);
}

void runtime_deinit(struct runtime *runtime)
{
    if (runtime->has_loop) {
        broker_detach(runtime->broker);
        loop_finish(&runtime->loop);
    }
    broker_destroy(runtime->broker);
    local_agent_stop(&runtime->local_agent);
    child_deinit(&runtime->command);
    broker_plan_deinit(&runtime->plan);
}

static struct session *create_session(struct runtime *runtime, struct session_options options,
                                      struct child *command)
{
    options.loop = &runtime->loop;
    options.broker = runtime->broker;
    options.command = command;
    options.local_agent = &runtime->local_agent.fd;
    return session_create(&options);
}

struct session *runtime_start_session(struct runtime *runtime, struct session_options options, int *status)
{
    const struct measure_options *measure = options.measure;
    struct error error;
    if (session_plan(&runtime->plan, measure, &error) < 0) {
        *status = command_fail(STATUS_USAGE, &error);
        return NULL;
    }
    if (runtime_start(runtime, measure->command, measure->filter.local, &error) < 0) {
        *status = command_fail(STATUS_FAILED, &error);
        return NULL;
    }
    *status = STATUS_OK;
    return create_session(runtime, options, &runtime->command);
}

struct session *runtime_next_session(struct runtime *runtime, struct session_options options)
{
    return create_session(runtime, options, &runtime->no_command);
}

struct fleet *runtime_create_fleet(struct runtime *runtime, struct fleet_options options)
{
    options.loop = &runtime->loop;
    options.broker = runtime->broker;
    options.local_agent = &runtime->local_agent.fd;
    return fleet_create(&options);
}

void runtime_publish(struct runtime *runtime, broker_reply_fn *done, void *context)
{
    broker_send(runtime->broker, (struct broker_request){REQUEST_OUTPUT_STEP, .index = OUTPUT_PUBLISH}, done,
                context);
}

int runtime_output_step(struct runtime *runtime, enum output_step step, struct error *error)
{
    return broker_call(runtime->broker, (struct broker_request){REQUEST_OUTPUT_STEP, .index = step}, NULL,
                       error);
}
