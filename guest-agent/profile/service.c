#include "profile/service.h"

#include <errno.h>

#include "profile/profiler.h"
#include "wire/profile_codec.h"

enum {
    /* Each profile uses ring buffers, a child process, and at times one of libuv's four pool threads. */
    PROFILES_MAX = 3
};

struct profile_service_state {
    size_t running;
};

struct profile_peer {
    struct profile_service_state *profiles;
    struct profiler *profiler;
    struct call call;
    bool waiting; /* `call` is not answered yet */
};

static void end_profile(struct profile_peer *client)
{
    client->profiles->running -= client->profiler != NULL;
    profiler_destroy(client->profiler);
    client->profiler = NULL;
}

static void reply(struct profile_peer *client, byte_vec *body)
{
    client->waiting = false;
    call_reply(client->call, body);
    VEC_FREE(body);
}

static void on_started(void *context, const struct profile_setup *setup, const struct error *failure)
{
    struct profile_peer *client = context;
    if (!setup) {
        client->waiting = false;
        call_decline(client->call, failure->text);
        end_profile(client);
        return;
    }
    byte_vec body = {0};
    profile_encode_started(setup, &body);
    reply(client, &body);
}

static void on_page(void *context, const struct profile_page *page, bool last)
{
    struct profile_peer *client = context;
    byte_vec body = {0};
    profile_encode_page(page, &body);
    reply(client, &body);
    if (last)
        end_profile(client);
}

static void begin_profile(struct profile_peer *client, struct call call, const struct watch *watch,
                          const struct profile_options *options)
{
    struct profiler_hooks hooks = {client, on_started, on_page};
    struct error error;
    if (client->profiler) {
        call_decline(call, "this connection has a profile running already");
    } else if (client->profiles->running >= PROFILES_MAX) {
        call_decline(call,
                     "the agent is already running its maximum number of profiles: wait for one to end");
    } else if (!(client->profiler = profiler_create(peer_loop(call.peer), watch, options, &hooks, &error))) {
        call_decline(call, error.text);
    } else {
        client->profiles->running++;
        client->call = call;
        client->waiting = true;
    }
}

static void handle_start(void *state, struct call call, struct wire_bytes request)
{
    struct watch watch = {0};
    struct profile_options options;
    struct error error;
    if (profile_decode_start(request, &watch, &options, &error) == 0)
        begin_profile(state, call, &watch, &options);
    else if (error.code == ENOTSUP)
        call_decline(call, error.text);
    else
        call_reject(call, &error);
    watch_deinit(&watch);
}

static void handle_fetch(void *state, struct call call, struct wire_bytes request)
{
    struct profile_peer *client = state;
    struct error error;
    bool stop;
    if (profile_decode_fetch(request, &stop, &error) < 0) {
        call_reject(call, &error);
    } else if (!client->profiler || client->waiting) {
        call_decline(call,
                     client->profiler ? "an earlier call is not answered yet" : "no profile is running");
    } else {
        client->call = call;
        client->waiting = true;
        profiler_fetch(client->profiler, stop);
    }
}

static void *create_profiles(uv_loop_t *loop)
{
    (void)loop;
    return NEW(struct profile_service_state);
}

static void *open_client(void *shared, struct peer *peer)
{
    (void)peer;
    struct profile_peer *client = NEW(struct profile_peer);
    client->profiles = shared;
    return client;
}

static void close_client(void *state)
{
    end_profile(state);
    free(state);
}

static const struct method methods[] = {
    {METHOD_PROFILE_START, handle_start},
    {METHOD_PROFILE_START_2, handle_start},
    {METHOD_PROFILE_FETCH, handle_fetch},
    {0},
};

const struct service profile_service = {
    .methods = methods,
    .create = create_profiles,
    .destroy = free,
    .peer_open = open_client,
    .peer_close = close_client,
};
