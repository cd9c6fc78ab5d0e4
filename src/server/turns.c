#include "server/turns.h"

/* Users whose numbers collide share a count, which costs them no more than a longer wait. */
static size_t *turns_of(const Request *request) {
    return &request->server->turns_by_user[request->user % USER_SLOTS];
}

static bool may_run(const Request *request) {
    const Server *server = request->server;
    size_t all = server->settings->max_queries;
    return all - server->turns > MIN(*turns_of(request), all / 4);
}

static bool give_turn(Request *request) {
    if (!pool_submit(request->server->queries, &request->job)) return false;
    request->turn = TURN_HELD;
    request->server->turns++;
    ++*turns_of(request);
    return true;
}

bool turns_ask(Request *request) {
    request->turn = TURN_AWAITED;
    return !may_run(request) || give_turn(request);
}

void turns_skip(Request *request) {
    if (request->turn == TURN_AWAITED && pool_submit(request->server->chores, &request->job))
        request->turn = TURN_NONE;
}

/* The oldest query of the user who has the fewest turns. The list begins with the newest. */
static Request *next_in_line(const Server *server) {
    Request *next = NULL;
    for (Request *other = server->handled; other; other = other->next)
        if (other->turn == TURN_AWAITED && (!next || *turns_of(other) <= *turns_of(next)))
            next = other;
    return next;
}

void turns_release(Request *request) {
    if (request->turn != TURN_HELD) return;
    request->turn = TURN_NONE;
    request->server->turns--;
    --*turns_of(request);
    for (Request *next; (next = next_in_line(request->server)) && may_run(next) && give_turn(next);)
        continue;
}
